# The sum of n numbers, as one partial sum for each work-group.
# Shows: a grid sized from compute_units, a local buffer, and partial sums reduced in `check`.
source: ../../kernels/reduce/reduce.cl
# In half, a work-item's sum of a million terms would be mostly rounding.
dtypes: [float, double, char, uchar, short, ushort, int, uint, long, ulong]
dims: [n]
size: 16M
params:
  PER_UNIT: [8, 1, 2, 4, 16]
args:
  n: {type: uint, value: n}
  x: {type: real, shape: [n], role: in}
  sums: {type: real, shape: [compute_units * PER_UNIT], role: out}
  partial: {type: real, shape: [local_x], role: local}
global_size: [compute_units * PER_UNIT * local_x]
local_size: [1 if device_kind == 'cpu' else 256] # a CPU's lanes are in its vectors
flops: n - 1
check: ../../kernels/reduce/check.py:sums_add_up

variants:
  default: {}

  # One total on the device: the work-group that ends last adds up the partial sums.
  total:
    source: ../../kernels/reduce/total.cl
    params:
      PER_UNIT: [4, 1, 2, 8, 16]
      LOADS: [4, 1, 2, 8] # vector loads that each work-item issues together
    let: {words: "cdiv(itemsize, 4)"}
    defines: {GROUP: local_x, WORDS: words, PTX: compute_capability > 0}
    args:
      sums: {type: uint, shape: [compute_units * PER_UNIT, words], role: scratch}
      partial: null
      tickets: {type: uint, shape: [1], role: scratch, init: zeros}
      total: {type: real, shape: [1], role: out}
    local_size: [1 if device_kind == 'cpu' else 512 if compute_capability else 256]
    check: null
    reference: {total: x.sum(keepdims=True)}

  cub: &library
    rival: true
    source: ../../kernels/libraries/cub.cu
    call: ../../kernels/libraries/cub.py:reduce
    params: {PER_UNIT: null}
    args:
      sums: null
      total: {type: real, shape: [1], role: out}
    check: null
    reference: {total: x.sum(keepdims=True)}

  clblast:
    <<: *library
    dtypes: [float, double]
    source: null
    call: ../../kernels/libraries/clblast.py:reduce
