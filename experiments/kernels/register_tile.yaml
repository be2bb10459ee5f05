# C = A B, row-major, with a square tile of C in each work-item's registers.
source: register_tile.cl
dims: [m, n, k]
size: 1024
params:
  TILE: [4, 1, 2, 3, 6, 8, 12, 16, 20] # the side of the tile
defines: {LX: local_x}
constraints:
  - m >= TILE and n >= TILE * local_x
args:
  m: {type: int, value: m}
  n: {type: int, value: n}
  k: {type: int, value: k}
  a: {type: float, shape: [m, k], role: in}
  b: {type: float, shape: [k, n], role: in}
  c: {type: float, shape: [m, n], role: out}
global_size: ["cdiv(n, TILE)", "cdiv(m, TILE)"]
local_size: [32, 4]
flops: 2 * m * n * k
check: ../../kernels/matmul/check.py:freivalds
