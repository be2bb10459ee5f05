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

// A work-item keeps ROWS by COLUMNS sums in registers, and a layer has DOWN by ACROSS work-items.
#define DOWN (TILE_M / ROWS)
#define ACROSS (TILE_N / COLUMNS)
#define LAYERS (GROUP / (DOWN * ACROSS))

// The work-group visits `count` places together. Neighbouring work-items get neighbouring places.
#define TURNS(count) (((count) + GROUP - 1) / GROUP)
#define EACH_PLACE(count)                                                  \
    UNROLLED (int turn = 0; turn < TURNS(count); turn++)                   \
        if ((count) % GROUP == 0 || PLACE < (count))
#define PLACE (turn * GROUP + id)

// Where a work-item's i-th row or column, of `count`, lies in the tile. They come in runs of four,
// so that one instruction can read a run from local memory.
uint spread(uint i, uint count, uint item, uint items) {
    const uint run = min(count, 4u);
    return (i / run * items + item) * run + i % run;
}

// Past its edges, and past the end of this part of k, a matrix reads as zeros, which add nothing.
REAL element(global const REAL *matrix, uint rows, uint columns, uint stride, uint row, uint column) {
    return row < rows && column < columns ? matrix[(size_t)row * stride + column] : 0;
}

#define FETCH(start)                                                                      \
    EACH_PLACE(TILE_M * DEPTH)                                                            \
        next_a[turn] = element(a, m, end, k, top + PLACE / DEPTH, start + PLACE % DEPTH); \
    EACH_PLACE(DEPTH * TILE_N)                                                            \
        next_b[turn] = element(b, end, n, n, start + PLACE / TILE_N, left + PLACE % TILE_N);

__attribute__((reqd_work_group_size(GROUP, 1, 1)))
kernel void multiply(int m, int n, int k, global const REAL *restrict a, global const REAL *restrict b,
                     global REAL *restrict c, global REAL *restrict partial, int share) {
    // A's slice is stored transposed. Its padding spreads those stores over the banks.
    local REAL slice_a[DEPTH][TILE_M + PAD] __attribute__((aligned(16)));
    local REAL slice_b[DEPTH][TILE_N] __attribute__((aligned(16)));
    local REAL layered[LAYERS][DOWN][TILE_N];
    const uint id = get_local_id(0), x = id % ACROSS, y = id / ACROSS % DOWN, layer = id / (ACROSS * DOWN);
    const uint tile = get_group_id(0), part = get_group_id(1), tiles_across = (n - 1) / TILE_N + 1;
    const uint top = tile / tiles_across * TILE_M, left = tile % tiles_across * TILE_N;
    const uint begin = part * share * DEPTH, end = min((uint)k, begin + share * DEPTH);

    REAL sums[ROWS][COLUMNS], next_a[TURNS(TILE_M * DEPTH)], next_b[TURNS(DEPTH * TILE_N)];
    UNROLLED (int i = 0; i < ROWS; i++)
        UNROLLED (int j = 0; j < COLUMNS; j++) sums[i][j] = 0;

    FETCH(begin)
    for (uint start = begin; start < end; start += DEPTH) {
        EACH_PLACE(TILE_M * DEPTH) slice_a[PLACE % DEPTH][PLACE / DEPTH] = next_a[turn];
        EACH_PLACE(DEPTH * TILE_N) slice_b[PLACE / TILE_N][PLACE % TILE_N] = next_b[turn];
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH(start + DEPTH)  // These loads are under way while this slice is multiplied.

        for (uint step = layer; step < DEPTH; step += LAYERS) {
            REAL from_a[ROWS], from_b[COLUMNS];
            UNROLLED (int i = 0; i < ROWS; i++) from_a[i] = slice_a[step][spread(i, ROWS, y, DOWN)];
            UNROLLED (int j = 0; j < COLUMNS; j++) from_b[j] = slice_b[step][spread(j, COLUMNS, x, ACROSS)];
            UNROLLED (int i = 0; i < ROWS; i++)
                UNROLLED (int j = 0; j < COLUMNS; j++) sums[i][j] += from_a[i] * from_b[j];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // The layers are added up in local memory, for one of each work-item's rows at a time.
    global REAL *to = get_num_groups(1) == 1 ? c : partial + (size_t)part * m * n;
    UNROLLED (int i = 0; i < ROWS; i++) {
        UNROLLED (int j = 0; j < COLUMNS; j++) layered[layer][y][spread(j, COLUMNS, x, ACROSS)] = sums[i][j];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint place = id; place < DOWN * TILE_N; place += GROUP) {
            REAL sum = 0;
            for (int one = 0; one < LAYERS; one++) sum += layered[one][place / TILE_N][place % TILE_N];
            const uint row = top + spread(i, ROWS, place / TILE_N, DOWN), column = left + place % TILE_N;
            if (row < m && column < n) to[(size_t)row * n + column] = sum;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

// A tiny C can have hundreds of parts, so `helpers` work-items share the sum of each element.
__attribute__((reqd_work_group_size(GROUP, 1, 1)))
kernel void add_parts(int m, int n, global REAL *restrict c, global const REAL *restrict partial,
                      int parts, int helpers) {
    local REAL sums[GROUP];
    const uint id = get_local_id(0), width = GROUP / helpers;
    const size_t elements = (size_t)m * n, place = get_group_id(0) * width + id % width;
    REAL sum = 0;
    if (place < elements)
        for (uint part = id / width; part < parts; part += helpers) sum += partial[part * elements + place];
    sums[id] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (id < width && place < elements) {
        for (int helper = 1; helper < helpers; helper++) sum += sums[helper * width + id];
        c[place] = sum;
    }
}
