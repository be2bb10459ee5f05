// A product with a short side, or with a small C and a long k. One large square tile would mostly
// multiply zeros there, and a few tiles would leave most compute units idle. This kernel does two things.
//
// - Narrow tiles. The manifest cuts the tile down to C's shape, and makes its slices of A and B deeper
//   instead, so that as many bytes stay in flight. A small tile needs few work-items. So the
//   work-group has several LAYERS of them, and each layer takes other steps of k.
// - Split-k. If there are too few tiles to fill the device, each is computed in several parts, over
//   `share` slices each. A second launch adds the parts up. Atomic additions would save that launch,
//   but their order varies, and so would the bits of the result.

#define UNROLLED _Pragma("unroll") for
#define LEAST(a, b) ((a) < (b) ? (a) : (b))

// A tile of C is TILE_M by TILE_N, and its slices of A and B are TILE_K deep.
// A work-item keeps ITEM_M by ITEM_N sums in registers, and a layer has DOWN by ACROSS work-items.
#define DOWN (TILE_M / ITEM_M)
#define ACROSS (TILE_N / ITEM_N)
#define LAYERS (GROUP / (DOWN * ACROSS))

// Reads of local memory are fastest if two neighbouring work-items have the same columns (PAIR = 2).
// With a very short k, the stores to C take most of the time. Those are fastest if all neighbouring
// work-items are in one row (PAIR = 1).
#define PAIR (DOWN > 1 && TILE_K > 4 ? 2 : 1)

// Where a work-item's i-th row or column, of `count`, lies in a slice. They come in runs of four,
// so that one instruction can read a run.
uint spread(uint i, uint count, uint item, uint items) {
    const uint run = LEAST(count, 4);
    return (i / run * items + item) * run + i % run;
}

// Where a column of B lies in its slice. A single layer stores its sums straight to C, so
// neighbouring work-items must then get neighbouring columns.
uint place_of(uint column) {
    return LAYERS > 1 ? column : spread(column / ACROSS, ITEM_N, column % ACROSS, ACROSS);
}

typedef struct {
    REAL a[TILE_K][TILE_M + (TILE_M > 4 ? 4 : 0)];  // It is transposed, and padded against bank conflicts.
    REAL b[TILE_K][TILE_N];
} Slices;

typedef union {
    Slices slices[BUFFERS];
    REAL sums[LAYERS][LAYERS > 1 ? TILE_M * TILE_N : 1];
} Shared;

#if PTX  // NVIDIA's asynchronous copies need no registers, so several slices can be under way.
#define COPY(to, from, inside)                                                                   \
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" :: "r"((uint)(size_t)(to)), "l"(from), \
                 "n"(sizeof(REAL)), "r"((inside) ? (uint)sizeof(REAL) : 0))
#define COMMIT asm volatile("cp.async.commit_group;")
#define AWAIT(pending) asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory")
#else
#define COPY(to, from, inside) *(to) = (inside) ? *(from) : 0
#define COMMIT
#define AWAIT(pending)
#endif

// The work-group copies `height` by `width` values, with `lanes` work-items side by side in each row.
// A work-item's values lie `down` and `across` from its first one.
#define EACH_COPY(height, width, lanes)                                    \
    UNROLLED (int down = 0; down < (height); down += GROUP / (lanes))      \
        UNROLLED (int across = 0; across < (width); across += (lanes))     \
            if (GROUP / (lanes) <= (height) || id / (lanes) < (height))
// With eight work-items in each row of A, the stores that transpose it have no bank conflicts.
#define A_LANES LEAST(TILE_K, GROUP / LEAST(TILE_M, GROUP / 8))
#define B_LANES LEAST(TILE_N, GROUP)

// Copies the slices that start at `a` and `b`. Past the edges they hold zeros, which add nothing.
void fetch(local Slices *to, global const REAL *a, global const REAL *b, int n, int k,
           int rows_left, int columns_left, int steps_left) {
    const uint id = get_local_id(0);
    const int row = id / A_LANES, a_step = id % A_LANES, b_step = id / B_LANES, column = id % B_LANES;
    a += (long)row * k + a_step, b += (long)b_step * n + column;
    EACH_COPY(TILE_M, TILE_K, A_LANES)
        COPY(&to->a[a_step + across][row + down], a + (long)down * k + across,
             down < rows_left - row && across < steps_left - a_step);
    EACH_COPY(TILE_K, TILE_N, B_LANES)
        COPY(&to->b[b_step + down][place_of(column + across)], b + (long)down * n + across,
             down < steps_left - b_step && across < columns_left - column);
}

__attribute__((reqd_work_group_size(GROUP, 1, 1)))
kernel void matmul(int m, int n, int k, global const REAL *restrict a, global const REAL *restrict b,
                   global REAL *restrict c, global REAL *restrict partial, int share) {
    local Shared shared __attribute__((aligned(16)));
    const uint id = get_local_id(0), layer = LAYERS > 1 ? id / (ACROSS * DOWN) : 0;
    const uint x = id / PAIR % ACROSS, y = id / (PAIR * ACROSS) % (DOWN / PAIR) * PAIR + id % PAIR;
    // Tiles that read the same part of the largest matrix are neighbours, and find it in the cache.
    const uint tile = get_group_id(0), part = get_group_id(1);
    const uint tiles_down = (m - 1) / TILE_M + 1, tiles_across = (n - 1) / TILE_N + 1;
    const bool is_b_largest = m < n && m < k;
    const int top = (is_b_largest ? tile % tiles_down : tile / tiles_across) * TILE_M;
    const int left = (is_b_largest ? tile / tiles_down : tile % tiles_across) * TILE_N;
    const int begin = part * share * TILE_K, steps = min(k - begin, share * TILE_K);
    a += (long)top * k + begin, b += (long)begin * n + left;

    REAL sums[ITEM_M][ITEM_N];
    UNROLLED (int i = 0; i < ITEM_M; i++)
        UNROLLED (int j = 0; j < ITEM_N; j++) sums[i][j] = 0;

    // The buffers form a ring. Fetching runs BUFFERS - 1 slices ahead of multiplying.
#pragma unroll 1
    for (int ahead = 0, spare = 0; ahead - (BUFFERS - 1) * TILE_K < steps; ahead += TILE_K) {
        const bool is_filled = ahead >= (BUFFERS - 1) * TILE_K;
        if (is_filled) {
            AWAIT(BUFFERS - 2);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (ahead < steps)
            fetch(&shared.slices[spare], a + ahead, b + (long)ahead * n, n, k, m - top, n - left, steps - ahead);
        COMMIT;
        spare = spare + 1 == BUFFERS ? 0 : spare + 1;
        if (!is_filled) continue;

        local const Slices *oldest = &shared.slices[spare];
        UNROLLED (int step = 0; step < TILE_K; step += LAYERS) {
            REAL from_a[ITEM_M], from_b[ITEM_N];
            UNROLLED (int i = 0; i < ITEM_M; i++) from_a[i] = oldest->a[step + layer][spread(i, ITEM_M, y, DOWN)];
            UNROLLED (int j = 0; j < ITEM_N; j++) from_b[j] = oldest->b[step + layer][spread(j, ITEM_N, x, ACROSS)];
            // The loop goes down one column and up the next, so that each multiply-add shares an
            // operand with the one before. That saves reads of the register file.
            UNROLLED (int j = 0; j < ITEM_N; j++)
                UNROLLED (int turn = 0; turn < ITEM_M; turn++) {
                    const int i = j % 2 ? ITEM_M - 1 - turn : turn;
                    sums[i][j] += from_a[i] * from_b[j];
                }
        }
    }

    global REAL *to = (get_num_groups(1) == 1 ? c : partial + (long)part * m * n) + (long)top * n + left;
#if LAYERS == 1
    UNROLLED (int i = 0; i < ITEM_M; i++) {
        const int row = spread(i, ITEM_M, y, DOWN);
        UNROLLED (int j = 0; j < ITEM_N; j++)
            if (row < m - top && j * ACROSS < n - left - (int)x) (to + x)[(long)row * n + j * ACROSS] = sums[i][j];
    }
#else
    // The layers are added up in the local memory that held the slices. Single stores leave the
    // compiler free to spread the sums over its register banks.
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED (int i = 0; i < ITEM_M; i++)
        UNROLLED (int j = 0; j < ITEM_N; j++)
            shared.sums[layer][spread(i, ITEM_M, y, DOWN) * TILE_N + x + j * ACROSS] = sums[i][j];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint place = id; place < TILE_M * TILE_N; place += GROUP) {
        // This undoes `spread`: the column is the j-th of the work-item whose x is `owner`.
        const uint row = place / TILE_N, column = place % TILE_N, run = LEAST(ITEM_N, 4);
        const uint owner = column / run % ACROSS, j = column / (run * ACROSS) * run + column % run;
        REAL sum = 0;
        UNROLLED (int one = 0; one < LAYERS; one++) sum += shared.sums[one][row * TILE_N + owner + j * ACROSS];
        if (row < m - top && column < n - left) to[(long)row * n + column] = sum;
    }
#endif
}

// A tiny C can have hundreds of parts, so `helpers` work-items share the sum of each element.
__attribute__((reqd_work_group_size(GROUP, 1, 1)))
kernel void add_shares(int m, int n, global REAL *restrict c, global const REAL *restrict partial,
                       int parts, int helpers) {
    local REAL sums[GROUP];
    const uint id = get_local_id(0), width = GROUP / helpers;
    const size_t elements = (size_t)m * n, place = get_group_id(0) * width + id % width;
    REAL sum = 0;
    if (place < elements) {
#pragma unroll 8
        for (uint part = id / width; part < parts; part += helpers) sum += partial[part * elements + place];
    }
    sums[id] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (id < width && place < elements) {
        for (int helper = 1; helper < helpers; helper++) sum += sums[helper * width + id];
        c[place] = sum;
    }
}
