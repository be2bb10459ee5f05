# Inclusive prefix sums. Shows: a pipeline of stages, timed one by one, with a scratch buffer.
source: ../../kernels/scan/scan.cl
dims: [n]
size: 4M
params:
  EACH: [8, 4, 16, 64] # elements in a row, for each work-item
defines: {GROUP: local_x}
args:
  n: {type: uint, value: n}
  blocks: {type: uint, value: "cdiv(n, EACH * local_x)"}
  x: {type: uint, shape: [n], role: in}
  y: {type: uint, shape: [n], role: out}
  totals: {type: uint, shape: ["cdiv(n, EACH * local_x)"], role: scratch}
local_size: [128]
stages:
  - {entry: sum_blocks, args: [n, x, totals], global_size: ["cdiv(n, EACH)"]}
  - {entry: scan_totals, args: [blocks, totals], global_size: [local_x]}
  - {entry: scan_blocks, args: [n, x, totals, y], global_size: ["cdiv(n, EACH)"]}
items: n
reference:
  y: np.cumsum(x, dtype=np.uint32)

variants:
  default: {}

  single_pass:
    source: ../../kernels/scan/single_pass.cl
    params:
      EACH: [44, 12, 28, 60]
      WINDOW: [32, 16, 64] # earlier blocks that a work-group polls at once
      PATIENCE: [64, 16, 256] # polls of a block, before the work-group adds that block up by itself
    args:
      totals: null
      states: {type: uint, shape: ["cdiv(n, EACH * local_x)", 2], role: scratch}
      started: {type: uint, shape: [1], role: scratch}
    constraints: [EACH % 4 == 0, (EACH + 4) * local_x + 12 < local_bytes, WINDOW >= 1]
    local_size: [256]
    stages:
      - {entry: clear_states, args: [blocks, states, started], global_size: ["2 * cdiv(n, EACH * local_x)"]}
      - {entry: scan_once, args: [n, x, y, states, started], global_size: ["cdiv(n, EACH)"]}

  cub:
    rival: true
    source: ../../kernels/libraries/cub.cu
    call: ../../kernels/libraries/cub.py:scan
    params: {EACH: null}
