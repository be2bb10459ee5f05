# The steps that each pixel's orbit takes to escape. No formula of the size gives that work, so a
# counting build tallies it.
source: ../../kernels/mandelbrot/mandelbrot.cl
dtypes: [float, double] # half cannot tell neighbouring pixels apart
dims: [width, height]
size: 512
params:
  STEPS: [256, 64, 1024] # at most, for each pixel
tunables: [] # STEPS changes the picture
args:
  width: {type: int, value: width}
  height: {type: int, value: height}
  dx: {type: real, value: 3 / width}
  dy: {type: real, value: 3 / height}
  steps: {type: uint, shape: [height, width], role: out}
global_size: [width, height]
local_size: [16, 8]
counting: {define: COUNT_STEPS, shape: [height]} # one counter for each row, so that none overflows
flops: 8 * count
items: width * height
check: ../../kernels/mandelbrot/check.py:within_rounding
