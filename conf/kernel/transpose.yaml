# B = A transposed, with the copies and half-transposes that explain its speed.
source: ../../kernels/transpose/transpose.cl
entry: through_tile
dims: [rows, columns]
size: 4096
params:
  TILE: [32, 16, 64]
  REPEATS: [1, 16] # inside the kernel. They hit the cache, so they count as items, not as bytes
repeats: REPEATS
defines: {LX: local_x, LY: local_y, PAD: 1, DIAGONAL: 0, MOVE_TILES: 1, TURN_TILES: 1}
constraints: [TILE % local_x == 0 and TILE % local_y == 0]
args:
  rows: {type: int, value: rows}
  columns: {type: int, value: columns}
  a: {type: real, shape: [rows, columns], role: in}
  b: {type: real, shape: [columns, rows], role: out}
global_size: ["cdiv(columns, TILE) * local_x", "cdiv(rows, TILE) * local_y"]
local_size: [TILE, TILE // 4]
items: rows * columns * REPEATS
reference: {b: a.T.copy()}
tolerance: 0

variants:
  wide:
    devices: [gpu]
    source: ../../kernels/transpose/wide.cl
    entry: transpose
    params: {TILE: [64, 32, 16]}
    defines: {LANES: 16 // itemsize}
    constraints:
      - TILE * itemsize % 16 == 0
      - TILE * TILE * itemsize % (16 * local_x * local_y) == 0
      - TILE * (TILE + 1) * itemsize <= local_bytes
    global_size: ["cdiv(rows, TILE) * local_x", "cdiv(columns, TILE) * local_y"]
    local_size: [TILE // 4, TILE // 4]
  padded: {}
  copy:
    entry: direct
    defines: {MOVE_TILES: 0, TURN_TILES: 0}
    args: {b: {shape: [rows, columns]}}
    reference: {b: a.copy()}
  copy_tiled:
    defines: {MOVE_TILES: 0, TURN_TILES: 0}
    args: {b: {shape: [rows, columns]}}
    reference: {b: a.copy()}
  naive:
    entry: direct
  tiled:
    defines: {PAD: 0}
  diagonal:
    defines: {DIAGONAL: 1}
  diagonal_unpadded:
    defines: {DIAGONAL: 1, PAD: 0}
  # A part of a tile does not fit where these two put it, so their B is whole tiles, zero-filled.
  coarse:
    defines: {TURN_TILES: 0}
    args: {b: {shape: ["cdiv(columns, TILE) * TILE", "cdiv(rows, TILE) * TILE"]}}
    reference: ../../kernels/transpose/reference.py:coarse
  fine:
    defines: {MOVE_TILES: 0}
    args: {b: {shape: ["cdiv(rows, TILE) * TILE", "cdiv(columns, TILE) * TILE"]}}
    reference: ../../kernels/transpose/reference.py:fine
  # For sizes such as 8191, at which the rows of B do not start on a sector of memory.
  aligned:
    devices: [gpu]
    source: ../../kernels/transpose/aligned.cl
    entry: transpose
    params:
      TILE: [64, 32]
      SECTOR_BYTES: [32, 64, 128]
      PTX: [0, 1] # With 1, each load prefetches 256 bytes into NVIDIA's L2 cache.
    tuned:
      - {devices: [H100, H200], when: itemsize == 4, params: {PTX: 1}, local_size: 32x16}
    let: {sector: SECTOR_BYTES // itemsize}
    defines: {SECTOR: sector}
    constraints:
      - not PTX or compute_capability >= 80 and itemsize == 4
      - TILE % local_x == TILE % local_y == 0
      - 256 % sector == TILE % sector == 0 # a power of two
      - (sector + TILE) * (TILE + 1) * itemsize <= local_bytes
    global_size: ["cdiv(rows + sector - 1, TILE) * local_x", "cdiv(columns, TILE) * local_y"]
    local_size: ["min(TILE, 32)", 8]

  clblast: &library
    rival: true
    dtypes: [float, double]
    source: null
    call: ../../kernels/libraries/clblast.py:transpose
    params: {TILE: null, REPEATS: null}
    repeats: null
    defines: null
    items: rows * columns
  cublas:
    <<: *library
    backend: cuda
    call: ../../kernels/libraries/cublas.py:transpose
  cuda_copy:
    <<: *library
    backend: cuda
    dtypes: null
    call: ../../kernels/libraries/memcpy.py:copy
    args: {b: {shape: [rows, columns]}}
    reference: {b: a.copy()}
