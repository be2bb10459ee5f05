# The built-in tiled matmul, through OpenCL and through CUDA.
entry: matmul
dtypes: [float, double]
dims: [m, n, k]
size: 2048
params:
  TILE: [16, 8, 32]
defines: {LX: local_x, LY: local_y}
args:
  m: {type: int, value: m}
  n: {type: int, value: n}
  k: {type: int, value: k}
  a: {type: real, shape: [m, k], role: in}
  b: {type: real, shape: [k, n], role: in}
  c: {type: real, shape: [m, n], role: out}
global_size: [n, m]
local_size: [TILE, TILE]
flops: 2 * m * n * k
check: ../../kernels/matmul/check.py:freivalds

variants:
  opencl:
    source: ../../kernels/matmul/tiled.cl
  cuda:
    source: [opencl_words.cu, ../../kernels/matmul/tiled.cl]
  opencl_aligned:
    source: [aligned_local.cl, ../../kernels/matmul/tiled.cl]
