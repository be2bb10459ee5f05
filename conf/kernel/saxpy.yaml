source: ../../kernels/saxpy/saxpy.cl
dims: [n]
size: 16M
args:
  n: {type: int, value: n}
  a: {type: real, value: 2.5}
  x: {type: real, shape: [n], role: in}
  y: {type: real, shape: [n], role: inout}
global_size: [n]
local_size: [256]
flops: 2 * n
reference: {y: a * x + y}

variants:
  default: {}

  cublas:
    rival: true
    backend: cuda
    dtypes: [float, double]
    call: ../../kernels/libraries/cublas.py:saxpy

  clblast:
    rival: true
    dtypes: [float, double]
    call: ../../kernels/libraries/clblast.py:saxpy
