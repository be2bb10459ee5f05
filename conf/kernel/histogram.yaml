# How often each byte occurs. Shows: 8-bit data, and atomics into an `inout` that starts as zeros.
source: ../../kernels/histogram/histogram.cl
dims: [n]
size: 4M
args:
  n: {type: uint, value: n}
  data: {type: uchar, shape: [n], role: in, init: {integers: [0, 256]}}
  bins: {type: uint, shape: [256], role: inout, init: zeros}
local_size: [256]
items: n
reference:
  bins: np.bincount(data, minlength=256)

variants:
  private_bins: {entry: private_bins, global_size: [8 * compute_units * local_x]}
  shared_bins: {entry: shared_bins, global_size: [n]}
  cub:
    rival: true
    source: ../../kernels/libraries/cub.cu
    call: ../../kernels/libraries/cub.py:histogram
