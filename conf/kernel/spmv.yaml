# y = A x for a sparse A in CSR form. Shows: inputs that depend on each other, from one function.
source: ../../kernels/spmv/spmv.cl
dims: [n]
size: 256k
params:
  ENTRIES: [32, 4, 128] # in a row, on average
args:
  n: {type: int, value: n}
  starts: {type: int, shape: [n + 1], role: in, init: "../../kernels/spmv/matrix.py:pattern"}
  columns: {type: int, shape: [n * ENTRIES], role: in, init: "../../kernels/spmv/matrix.py:pattern"}
  values: {type: real, shape: [n * ENTRIES], role: in}
  x: {type: real, shape: [n], role: in}
  y: {type: real, shape: [n], role: out}
defines: {GROUP: local_x}
constraints: [local_x % LANES == 0, n * ENTRIES < 2**31]
global_size: [n * LANES]
local_size: [128]
flops: 2 * n * ENTRIES
reference: ../../kernels/spmv/matrix.py:product

variants:
  vector: {devices: [gpu], params: {LANES: [8, 2, 4, 16, 32]}} # work-items for each row
  scalar: {params: {LANES: 1}}
  cusparse:
    rival: true
    backend: cuda
    dtypes: [float, double]
    call: ../../kernels/libraries/pytorch.py:spmv
    constraints: [ENTRIES <= n, n * ENTRIES < 2**31] # cuSPARSE takes at most n * n entries
