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
    dtypes: [float, double]
    source: ../../kernels/matmul/blocked_gpu.cl
    params:
      ROWS: [8, 2, 4, 16] # of C, for each work-item
      COLUMNS: [8, 4, 16, 20]
      DEPTH: [8, 16, 32] # of the slices of A and B in local memory
      PER_UNIT: [4, 0, 1, 2, 3] # work-groups that share the tiles out; 0 gives each tile its own
      PTX: [0, 1] # NVIDIA's asynchronous copies, and in double its matrix units
    tuned: # from `tune`; docs/performance.md has the commands
      - devices: &hopper [H100, H200]
        when: itemsize == 8 and m * n <= 800**2 and k < 4096
        params: {ROWS: 2, COLUMNS: 8, DEPTH: 16, PER_UNIT: 0, PTX: 1}
        local_size: 8x16
      - devices: *hopper # Each compute unit gets at most one tile.
        when: itemsize == 8 and cdiv(m, 128) * cdiv(n, 64) <= compute_units and k < 4096
        params: {ROWS: 8, COLUMNS: 8, DEPTH: 8, PER_UNIT: 0, PTX: 1}
        local_size: 8x16
      - devices: *hopper
        when: itemsize == 8 and cdiv(m, 64) * cdiv(n, 64) <= 3 * compute_units and k < 4096
        params: {ROWS: 4, COLUMNS: 8, DEPTH: 16, PER_UNIT: 0, PTX: 1}
        local_size: 8x16
      - devices: *hopper
        when: itemsize == 8 and m * n <= 1216**2
        params: {ROWS: 8, COLUMNS: 8, DEPTH: 8, PER_UNIT: 2, PTX: 1}
        local_size: 8x16
      - devices: *hopper
        when: itemsize == 8
        params: {ROWS: 8, COLUMNS: 8, DEPTH: 8, PER_UNIT: 1, PTX: 1}
        local_size: 16x16
      - devices: *hopper
        when: m * n <= 512**2 and k < 4096 # A longer k goes to a later row, which splits k.
        params: {ROWS: 4, COLUMNS: 4, DEPTH: 32, PER_UNIT: 0, PTX: 1}
        local_size: 8x8
      # With fewer tiles than compute units, some units are idle. Splitting k would give them work,
      # but it needs a second launch that adds up the parts. The next three rows do not split k. Each
      # applies if the idle share of the units, times k, is too small to pay for that launch.
      - devices: *hopper
        when: 0 <= (1 - cdiv(m, 64) * cdiv(n, 64) / compute_units) * k <= 240
        params: {ROWS: 4, COLUMNS: 8, DEPTH: 16, PER_UNIT: 0, PTX: 1}
        local_size: 8x16
      - devices: *hopper
        when: 0 <= (1 - cdiv(m, 128) * cdiv(n, 64) / compute_units) * k <= 240
        params: {ROWS: 8, COLUMNS: 8, DEPTH: 16, PER_UNIT: 0, PTX: 1}
        local_size: 8x16
      - devices: *hopper
        when: >-
          0 <= (1 - cdiv(m, 128) * cdiv(n, 256) / compute_units) * k <= 160
          and m * n >= 0.88 * compute_units * 128 * 256
        params: {ROWS: 8, COLUMNS: 16, DEPTH: 8, PER_UNIT: 0, PTX: 1}
        local_size: 16x16
      - devices: *hopper
        when: m * n <= 960**2 and (k < 4096 or m * n * k < 1e9 or min(m, n) <= 128)
        params: {ROWS: 8, COLUMNS: 8, DEPTH: 16, PER_UNIT: 4, PTX: 1}
        local_size: 8x8
      # With a long k, A and B do not stay in the cache, and larger tiles read them less often. These
      # two rows choose the tile that overlaps least at the edges: 96 by 96, or 64 by 128.
      - devices: *hopper
        when: m * n <= 960**2 and cdiv(m, 96) * cdiv(n, 96) * 96 * 96 <= cdiv(m, 64) * cdiv(n, 128) * 64 * 128
        params: {ROWS: 12, COLUMNS: 12, DEPTH: 8, PER_UNIT: 4, PTX: 1}
        local_size: 8x8
      - devices: *hopper
        when: m * n <= 960**2
        params: {ROWS: 8, COLUMNS: 16, DEPTH: 8, PER_UNIT: 4, PTX: 1}
        local_size: 8x8
      # From here on, the tile that overlaps least at the edge: 256, 160 or 128 columns wide.
      - devices: *hopper
        when: -n % 256 <= min(-n % 160, -n % 128)
        params: {ROWS: 8, COLUMNS: 16, DEPTH: 8, PER_UNIT: 1, PTX: 1}
        local_size: 16x16
      - devices: *hopper
        when: -n % 160 <= -n % 128 + n // 100
        params: {ROWS: 8, COLUMNS: 20, DEPTH: 8, PER_UNIT: 2, PTX: 1}
        local_size: 8x16
      - devices: *hopper
        params: {ROWS: 8, COLUMNS: 16, DEPTH: 8, PER_UNIT: 2, PTX: 1}
        local_size: 8x16
    let:
      lanes: 16 // itemsize
      matrix_units: PTX and itemsize == 8
      run: 4 if matrix_units else lanes
      tile_n: COLUMNS * local_x
      # The matrix units are much faster with three buffers than with two. If three do not fit in
      # local memory by a few rows, the tile loses those rows: on an H100, 128 become 125.
      excess_rows: ROWS * local_y + tile_n - ((local_bytes - 16) // (3 * DEPTH) - 16) // itemsize
      tile_m: ROWS * local_y - (excess_rows if matrix_units and 0 < excess_rows < 8 else 0)
      slice_bytes: DEPTH * ((tile_m + tile_n) * itemsize + 16)
      tiles: cdiv(m, tile_m) * cdiv(n, tile_n)
      slices: cdiv(k, DEPTH)
      wave: PER_UNIT * compute_units or tiles
      shared: tiles % wave
      share: min(slices, max(4, cdiv(shared * slices, wave)))
      groups: wave if tiles >= wave else cdiv(shared * slices, share)
    defines:
      LX: local_x
      LY: local_y
      LANES: lanes
      TILE_M: tile_m
      TILE_N: tile_n
      BUFFERS: 3 if PTX and 3 * slice_bytes < local_bytes else 2
      WIDTH: 2 if matrix_units and n % 2 == k % 2 == 0 else 1 # values in one copy
      SMALL: m < tile_m or n < tile_n or k < DEPTH
    constraints:
      - not PTX or compute_capability >= (90 if matrix_units else 80)
      - 2 * slice_bytes < local_bytes
      - ROWS * COLUMNS * itemsize <= 768 and tile_m * tile_n * itemsize <= 192 * 1024 # in registers
      - ROWS % lanes == 0 and COLUMNS % run == 0
      - DEPTH % 2 == 0 and (DEPTH < 8 or DEPTH % 8 == 0)
      # A slice's copies must divide among the work-items.
      - local_y % run == 0 and DEPTH * run % local_y == 0
      - local_x * local_y % min(DEPTH, 8) == 0 and ROWS * min(DEPTH, 8) % local_x == 0
      - not matrix_units or local_x % 4 == local_y % 8 == DEPTH % 8 == 0
    ceiling_factor: 2 if matrix_units else 1
    args:
      partial: {type: real, shape: [shared and (groups + shared) * tile_m * tile_n or 1], role: scratch}
      whole: {type: int, value: tiles - shared}
      share: {type: int, value: share}
    global_size: null
    local_size: [16, 16]
    stages:
      - entry: matmul
        args: [m, n, k, a, b, c, partial, whole, share]
        global_size: [groups * local_x, local_y]
      - times: min(shared, 1)
        stages:
          - entry: add_shares
            args: [m, n, k, c, partial, whole, share]
            global_size: [tile_m * tile_n // lanes, shared]
            local_size: [128, 1]

  blocked_cpu:
    devices: [cpu]
    source: ../../kernels/matmul/blocked_cpu.cl
    params:
      ROWS: [6, 4, 8, 12] # of C in registers, each two vectors wide
      BLOCK_ROWS: [480, 96, 240] # of C, for each work-group
      BLOCK_COLUMNS: [128, 64, 256]
      DEPTH_BYTES: [1024, 512, 1536] # of a row of A, for each packed panel of B
    defines:
      WIDTH: min(16, min(64, max(16, vector_bytes)) // itemsize)
      DEPTH: DEPTH_BYTES // max(4, itemsize)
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

  # For a side of up to about 128, or a small C with a long k. Each class of shapes has its own build.
  thin:
    devices: [gpu]
    dtypes: [float, double]
    default_when: compute_capability == 90 and itemsize == 4 and min(m, n, k) <= 128 and max(m, n, k) >= 512
    source: ../../kernels/matmul/thin.cl
    params: # For the first four, 0 lets the formulas below choose the value from m, n and k.
      ROWS: [0, 4, 8] # of C, for each work-item
      COLUMNS: [0, 4, 8]
      DEPTH: [0, 8, 16, 32] # of the slices of A and B in local memory
      PER_UNIT: [0, 1, 2, 4, 8] # k is split until each compute unit has about this many work-groups
      PTX: [0, 1] # NVIDIA's asynchronous copies
      WIDEST: [128, 32, 64] # the longest side that a tile may have
    tuned:
      - {devices: *hopper, params: {PTX: 1}}
    let: # The limits in these formulas were tuned on an H200.
      # A small problem's time is mostly launch overhead. So it gets more and smaller tiles, which
      # fill the device without splitting k. That saves the launch that adds up the parts.
      is_small: m * k + k * n < 5e6 and k < 4096
      tallest: 8 if n <= 4 else 16 if is_small and n <= 32 else 32 if n <= 16 or k <= 16 or 64 < m <= 96 else 64
      widest: (8 if m == 1 else 16 if m == 2 else 32) if is_small and m <= 16 else 512 // itemsize
      # These are m and n, rounded up to a power of two of at most 128.
      fit_m: 2 ** ((m > 1) + (m > 2) + (m > 4) + (m > 8) + (m > 16) + (m > 32) + (m > 64))
      fit_n: 2 ** ((n > 1) + (n > 2) + (n > 4) + (n > 8) + (n > 16) + (n > 32) + (n > 64))
      tile_m: min(fit_m, tallest, WIDEST)
      tile_n: min(fit_n, widest, WIDEST)
      area: tile_m * tile_n
      rows: min(tile_m, ROWS or (8 if area >= 1024 else 4))
      takes_8_columns: itemsize == 4 and (area > 4096 or area >= 2048 and tile_m <= 32 and k > 16)
      columns: min(tile_n, COLUMNS or (8 if takes_8_columns else 4))
      layers: local_x * rows * columns // area
      step_bytes: (tile_m + 4 * (tile_m > 4) + tile_n) * itemsize
      room: 14 * 1024 // step_bytes # steps of k that fit in one buffer
      deepest: 4 * 2 ** ((room >= 8) + (room >= 16) + (room >= 32) + (room >= 64) + (room >= 128))
      depth: max(layers, DEPTH or (4 if k <= 16 else 8 if k <= 128 else deepest))
      buffers: 3 if PTX and k > 16 else 2
      tiles: cdiv(m, tile_m) * cdiv(n, tile_n)
      slices: cdiv(k, depth)
      # This estimates the time, in multiply-adds. A narrow tile is bound by memory and not by
      # arithmetic, so it is counted as if its short side were 24.
      work: tiles * k * max(area, 24 * tile_m, 24 * tile_n)
      usual_per_unit: 1 if work < 2e8 else 2 if work < 6e8 else 8 if work > 2e9 and tiles > 40 else 4
      wanted_parts: 1 if k <= 128 else min((PER_UNIT or usual_per_unit) * compute_units // tiles, slices // 2)
      share: cdiv(slices, max(1, wanted_parts))
      parts: cdiv(slices, share)
      helpers: min(local_x, 32 if parts > 128 else 8 if parts > 32 else 4 if parts > 8 else 1)
    defines:
      GROUP: local_x
      TILE_M: tile_m
      TILE_N: tile_n
      TILE_K: depth
      ITEM_M: rows
      ITEM_N: columns
      BUFFERS: buffers
    constraints:
      - not PTX or compute_capability >= 80
      - local_y == 1 and 1024 % local_x == 128 % WIDEST == 0 # powers of two
      - 16 % rows == 16 % columns == 1024 % depth == 0
      - layers >= 1 and local_x >= 8
      - max(buffers * depth * step_bytes, (layers > 1) * layers * area * itemsize) < local_bytes
    args:
      partial: {type: real, shape: [parts * m * n if parts > 1 else 1], role: scratch}
      share: {type: int, value: share}
      parts: {type: int, value: parts}
      helpers: {type: int, value: helpers}
    global_size: null
    local_size: [128, 1]
    stages:
      - entry: matmul
        args: [m, n, k, a, b, c, partial, share]
        global_size: [tiles * local_x, parts]
      - times: min(parts - 1, 1)
        stages:
          - entry: add_shares
            args: [m, n, c, partial, parts, helpers]
            global_size: [m * n * helpers, 1]

  # The rivals run only when they are named, or with variant=all.
  cuda:
    rival: true
    dtypes: [float, double]
    source: ../../kernels/matmul/blocked.cu
    params:
      ROWS: [8, 4, 16] # of C, for each thread
      COLUMNS: [8, 4, 16]
      DEPTH: [8, 16] # of the slices of A and B in shared memory
    let:
      threads: local_x * local_y
      tile_m: ROWS * local_y
      tile_n: COLUMNS * local_x
      registers: (ROWS * COLUMNS + 64) * itemsize // 4 # an estimate, for each thread
    defines: {LX: local_x, LY: local_y, RESIDENT: "max(1, min(8, 65536 // (threads * registers)))"}
    constraints:
      - ROWS % 4 == COLUMNS % 4 == 0 and ROWS * COLUMNS * itemsize <= 512
      - 2 * DEPTH * (tile_m + 4 + tile_n) * itemsize <= 48 * 1024 # CUDA's limit for static arrays
      # A slice's copies must divide among the threads.
      - threads % DEPTH == threads % tile_n == 0
      - tile_m * DEPTH % threads == tile_n * DEPTH % threads == 0
    global_size: ["cdiv(n, tile_n) * local_x", "cdiv(m, tile_m) * local_y"]
    local_size: [16, 16]

  triton:
    rival: true
    backend: cuda
    dtypes: [float, half]
    call: ../../kernels/matmul/blocked_triton.py:matmul
    params:
      TILE_M: [128, 32, 64, 256]
      TILE_N: [128, 32, 64, 256]
      DEPTH: [32, 16, 64]
      WARPS: [8, 2, 4]
      STAGES: [3, 2, 4] # slices whose loads are under way together
    constraints:
      - 8 <= TILE_M * TILE_N // (32 * WARPS) <= 128 # sums in each thread's registers
      - STAGES * DEPTH * (TILE_M + TILE_N) * itemsize <= 96 * 1024 # in shared memory

  cublas:
    rival: true
    backend: cuda
    dtypes: [float, double, half]
    call: ../../kernels/libraries/cublas.py:matmul

  clblast:
    rival: true
    dtypes: [float, double]
    call: ../../kernels/libraries/clblast.py:matmul
