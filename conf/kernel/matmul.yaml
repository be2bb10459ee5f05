# C = A B, row-major. Sizes are run-time arguments, so one build serves them all.
dims: [m, n, k]
size: 1024
args:
  m: {type: int, value: m}
  n: {type: int, value: n}
  k: {type: int, value: k}
  a: {type: real, shape: [m, k], role: in}
  b: {type: real, shape: [k, n], role: in}
  c: {type: real, shape: [m, n], role: out}
global_size: [n, m]
flops: 2 * m * n * k
reference: {c: a @ b} # for baseline=numpy; the cheaper check verifies
check: ../../kernels/matmul/check.py:freivalds

variants:
  blocked_gpu:
    devices: [gpu]
    source: ../../kernels/matmul/blocked_gpu.cl
    params:
      ROWS: [16, 8, 4] # of C in float, for each work-item; half as many in double
      COLUMNS: [8, 4, 16]
      DEPTH: [8, 16] # of the slices of A and B in local memory
    defines: {LX: local_x, LY: local_y, ITEM_ROWS: ROWS * 4 // itemsize}
    constraints:
      - ROWS % itemsize == 0 and COLUMNS % 4 == 0 and DEPTH % 2 == 0
      - local_x * local_y % DEPTH == 0 and COLUMNS * DEPTH % local_y == 0
      - ROWS * 4 // itemsize * DEPTH % local_x == 0
    global_size: ["cdiv(n, COLUMNS)", "cdiv(m, ROWS * 4 // itemsize)"]
    local_size: [16, 16]

  blocked_cpu:
    devices: [cpu]
    source: ../../kernels/matmul/blocked_cpu.cl
    params:
      ROWS: [6, 4, 8, 12] # of C in registers, each two vectors wide
      BLOCK_ROWS: [480, 96, 240] # of C, for each work-group
      BLOCK_COLUMNS: [128, 64, 256]
      DEPTH_BYTES: [1024, 512, 1536] # of a row of A, for each packed panel of B
    defines:
      WIDTH: min(64, max(16, vector_bytes)) // itemsize
      DEPTH: DEPTH_BYTES // itemsize
      LX: local_x
      LY: local_y
    constraints:
      - BLOCK_COLUMNS % 32 == 0
    global_size: ["cdiv(n, BLOCK_COLUMNS) * local_x", "cdiv(m, BLOCK_ROWS) * local_y"]
    local_size: [1, 1]

  naive:
    source: ../../kernels/matmul/naive.cl
    local_size: [16, 16]

  tiled:
    source: ../../kernels/matmul/tiled.cl
    params:
      TILE: [16, 8, 32] # the depth of a tile, and by default its side
    defines: {LX: local_x, LY: local_y}
    local_size: [TILE, TILE]
