// Register blocking for a GPU. Each work-item keeps ROWS by COLUMNS elements of C in registers, so
// ROWS + COLUMNS values read from local memory feed ROWS * COLUMNS multiply-adds. The next slices
// of A and B are fetched while the current ones are multiplied, with one barrier for each slice.
//
// The main loop has no bounds test at any size. Rows and columns past an edge are clamped to the
// last one and never stored, and the part of k that is no whole slice is done first.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(REAL, 4) real4;

#define ITEMS (LX * LY)
#define TILE_M (LY * ITEM_ROWS)
#define TILE_N (LX * COLUMNS)
#define A_LOADS (TILE_M * DEPTH / ITEMS)  // for each work-item and slice
#define B_LOADS (TILE_N * DEPTH / ITEMS)
#define B_LANES (ITEMS / DEPTH)  // work-items that share a row of B's slice
#define BAND 8  // rows of tiles that are walked together, so that they share B in the L2 cache

#define UNROLLED _Pragma("unroll") for

// A's slice is stored transposed, so that both are read four values at a time.
// The padding spreads the transposing stores over the banks.
typedef struct {
    real4 a[DEPTH][TILE_M / 4 + 1];
    real4 b[DEPTH][TILE_N / 4];
} Slices;

#define STASH(to)                                                          \
    UNROLLED (int i = 0; i < A_LOADS; i++)                                 \
        ((local REAL *)(to)->a[a_step])[a_row + i * B_LANES] = next_a[i];  \
    UNROLLED (int i = 0; i < B_LOADS; i++)                                 \
        ((local REAL *)(to)->b[b_step])[b_column + i * B_LANES] = next_b[i];

#define READ(from, step, side)                                                         \
    UNROLLED (int i = 0; i < ITEM_ROWS / 4; i++)                                       \
        unpack((from)->a[step][y + i * LY], left[side] + 4 * i);                       \
    UNROLLED (int i = 0; i < COLUMNS / 4; i++)                                         \
        unpack((from)->b[step][x + i * LX], right[side] + 4 * i);

#define MULTIPLY(side)                                 \
    UNROLLED (int r = 0; r < ITEM_ROWS; r++)           \
        UNROLLED (int j = 0; j < COLUMNS; j++)         \
            sum[r][j] += left[side][r] * right[side][j];

void unpack(real4 four, REAL *to) { to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w; }

__attribute__((reqd_work_group_size(LX, LY, 1)))
kernel void matmul(int m, int n, int k, global const REAL *restrict a,
                   global const REAL *restrict b, global REAL *restrict c) {
    local Slices slices[2];
    const int id = get_local_id(1) * LX + get_local_id(0);

    // 32 neighbouring work-items cover 8 by 4 places, which needs the fewest distinct local reads.
#if LX % 8 == 0 && LY % 4 == 0
    const int x = id % 8 + id / 32 % (LX / 8) * 8, y = id / 8 % 4 + id / (4 * LX) * 4;
#else
    const int x = id % LX, y = id / LX;
#endif

    const int across = get_num_groups(0), down = get_num_groups(1);
    const int group = get_group_id(1) * across + get_group_id(0);
    const int band = group / (BAND * across) * BAND, in_band = group - band * across;
    const int height = min(BAND, down - band);
    const int first_row = (band + in_band % height) * TILE_M;
    const int first_column = in_band / height * TILE_N;

    // What this work-item fetches. The first slice starts before 0, and holds zeros there.
    const int a_step = id % DEPTH, a_row = id / DEPTH;
    const int b_step = id / B_LANES, b_column = id % B_LANES;
    const int start = (k - 1) % DEPTH + 1 - DEPTH;
    global const REAL *from_a[A_LOADS], *from_b[B_LOADS];
    REAL next_a[A_LOADS], next_b[B_LOADS];
    UNROLLED (int i = 0; i < A_LOADS; i++) {
        from_a[i] = a + (long)min(first_row + a_row + i * B_LANES, m - 1) * k + start + a_step;
        next_a[i] = start + a_step >= 0 ? *from_a[i] : 0;
    }
    UNROLLED (int i = 0; i < B_LOADS; i++) {
        from_b[i] = b + (long)(start + b_step) * n + min(first_column + b_column + i * B_LANES, n - 1);
        next_b[i] = start + b_step >= 0 ? *from_b[i] : 0;
    }

    REAL sum[ITEM_ROWS][COLUMNS], left[2][ITEM_ROWS], right[2][COLUMNS];
    UNROLLED (int r = 0; r < ITEM_ROWS; r++)
        UNROLLED (int j = 0; j < COLUMNS; j++) sum[r][j] = 0;

    local Slices *now = slices, *spare = slices + 1;
    STASH(now)
    barrier(CLK_LOCAL_MEM_FENCE);
    READ(now, 0, 0)

    for (int remaining = (k - 1) / DEPTH; remaining > 0; remaining--) {
        UNROLLED (int i = 0; i < A_LOADS; i++) next_a[i] = *(from_a[i] += DEPTH);
        UNROLLED (int i = 0; i < B_LOADS; i++) next_b[i] = *(from_b[i] += (long)DEPTH * n);
        UNROLLED (int step = 0; step < DEPTH - 1; step++) {
            READ(now, step + 1, (step + 1) % 2)
            MULTIPLY(step % 2)
        }
        STASH(spare)
        barrier(CLK_LOCAL_MEM_FENCE);
        local Slices *const used = now;
        now = spare, spare = used;
        READ(now, 0, 0)
        MULTIPLY(1)
    }
    UNROLLED (int step = 0; step < DEPTH; step++) {
        if (step + 1 < DEPTH) { READ(now, step + 1, (step + 1) % 2) }
        MULTIPLY(step % 2)
    }

    UNROLLED (int r = 0; r < ITEM_ROWS; r++) {
        const int row = first_row + 4 * (y + r / 4 * LY) + r % 4;
        UNROLLED (int j = 0; j < COLUMNS; j += 4) {
            const int column = first_column + 4 * (x + j / 4 * LX);
            if (row >= m || column >= n) continue;
            global REAL *to = c + (long)row * n + column;
            if (n % 4 == 0) {
                *(global real4 *)to = (real4)(sum[r][j], sum[r][j + 1], sum[r][j + 2], sum[r][j + 3]);
            } else {
                UNROLLED (int i = 0; i < 4; i++)
                    if (column + i < n) to[i] = sum[r][j + i];
            }
        }
    }
}
