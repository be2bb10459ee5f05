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
