# Each of OUTPUTS images is the sum of INPUTS images, each under its own FILTER x FILTER weights.
source: ../../kernels/conv2d/conv2d.cl
dims: [width, height] # of an output image; an input has a border for the filter
size: 256
params:
  INPUTS: [16, 1, 32, 64]
  OUTPUTS: [32, 1, 16, 64]
  FILTER: [5, 3, 7, 9]
args:
  width: {type: int, value: width}
  height: {type: int, value: height}
  images: {type: real, shape: [INPUTS, height + FILTER - 1, width + FILTER - 1], role: in}
  weights: {type: real, shape: [INPUTS, FILTER, FILTER, OUTPUTS], role: in}
  result: {type: real, shape: [OUTPUTS, height, width], role: out}
global_size: [width, "cdiv(height, ROWS)", "cdiv(OUTPUTS, MAPS)"]
local_size: [32, 4, 1]
flops: 2 * OUTPUTS * INPUTS * FILTER**2 * width * height
reference: ../../kernels/conv2d/reference.py:convolve

variants:
  blocked:
    params:
      ROWS: [4, 2, 8] # of pixels, for each work-item
      MAPS: [8, 4, 16] # output images, for each work-item
  direct:
    params: {ROWS: 1, MAPS: 1}
  staged:
    devices: [gpu]
    source: ../../kernels/conv2d/staged.cl
    params:
      ROWS: [4, 2, 8]
      MAPS: [8, 4, 16]
    defines:
      CHUNK: max(1, min(INPUTS, 16384 // (FILTER**2 * MAPS * itemsize))) # inputs whose weights are staged together
      LX: local_x
      LY: local_y
    constraints: [local_z == 1]
  cudnn:
    rival: true
    backend: cuda
    dtypes: [float, double, half]
    call: ../../kernels/libraries/pytorch.py:conv2d
