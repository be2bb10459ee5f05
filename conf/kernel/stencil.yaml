# Heat spreading over a plate, for 2 * PAIRS steps. Shows: stages in a time loop, and 2-D images.
source: ../../kernels/stencil/stencil.cl
dims: [width, height]
size: 1024
params:
  PAIRS: [4, 1, 16, 64] # of steps: one into the spare grid, and one back
args:
  width: {type: int, value: width}
  height: {type: int, value: height}
  grid: {type: float, shape: [height, width], role: inout}
  spare: {type: float, shape: [height, width], role: scratch}
local_size: [32, 8]
flops: 2 * PAIRS * 5 * width * height
bytes: 2 * PAIRS * 8 * width * height
reference: ../../kernels/stencil/reference.py:diffuse

variants:
  buffers:
    stages:
      - times: PAIRS
        stages:
          - {entry: on_buffers, args: [width, height, grid, spare], global_size: [width, height]}
          - {entry: on_buffers, args: [width, height, spare, grid], global_size: [width, height]}
  images:
    defines: [IMAGES]
    args:
      grid: {type: image2d_t, pixel: float}
      spare: {type: image2d_t, pixel: float}
    stages:
      - times: PAIRS
        stages:
          - {entry: on_images, args: [width, height, grid, spare], global_size: [width, height]}
          - {entry: on_images, args: [width, height, spare, grid], global_size: [width, height]}
