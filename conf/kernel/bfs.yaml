# Each vertex's distance from vertex 0, in a random directed graph.
# Shows: a `call`, whose Python function launches kernels until the search ends.
source: ../../kernels/bfs/bfs.cl
call: ../../kernels/bfs/search.py:search
dims: [n]
size: 1M
params:
  DEGREE: [8, 16, 32] # edges that leave each vertex
  GROUP: [128, 64, 256] # the work-group size, which a call chooses for itself
args:
  neighbours: {type: int, shape: [n, DEGREE], role: in, init: {integers: [0, n]}}
  depths: {type: int, shape: [n], role: out}
  frontier: {type: int, shape: [n], role: scratch}
  found: {type: int, shape: [1], role: scratch}
items: n * DEGREE # edges. The search misses a share of about exp(-DEGREE) of them: 0.03% for 8
reference: ../../kernels/bfs/reference.py:depths_from_zero
