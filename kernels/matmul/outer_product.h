// One step of k with ordinary multiply-adds: a column of A times a row of B.

#define STEPS DEPTH
#define RUN LANES  // of a work-item's columns that lie together in local memory
#define RIGHT_VECTORS (COLUMNS / LANES)

// A's slice is transposed, and B's columns are reordered. So a work-item reads both as vectors, and
// its neighbours store neighbouring columns of C.
typedef struct {
    vector a[DEPTH][TILE_M / LANES + 1];  // The padding spreads the transposing stores over the banks.
    vector b[DEPTH][TILE_N / LANES];
} Slices;

#define A_PLACE(slices, step, row) ((local REAL *)(slices).a[step] + row)
#define B_SOURCE(place) (place / RUN + place % RUN * LX)
#define CACHE_HINT ""

// 32 neighbouring work-items cover 8 by 4 places, in pairs, which needs the fewest local reads.
#if LX % 8 == 0 && LY % 4 == 0
#define ITEM_X(id) (id / 2 % 8 + id / 32 % (LX / 8) * 8)
#define ITEM_Y(id) (id % 2 + id / 16 % 2 * 2 + id / (4 * LX) * 4)
#else
#define ITEM_X(id) (id % LX)
#define ITEM_Y(id) (id / LX)
#endif

#define READ(from, step, side)                                                                   \
    UNROLLED (int i = 0; i < ROWS / LANES; i++) left[side][i] = (from).a[step][y + i * LY];      \
    UNROLLED (int i = 0; i < RIGHT_VECTORS; i++) right[side][i] = (from).b[step][x + i * LX];

// Down one column and up the next, so that each multiply-add shares an operand with the last.
// A GPU's register file cannot deliver three new ones in a cycle.
#define MULTIPLY(side)                                                                           \
    UNROLLED (int j = 0; j < COLUMNS; j++)                                                       \
        UNROLLED (int i = 0; i < ROWS; i++) {                                                    \
            const int r = j % 2 ? ROWS - 1 - i : i;                                              \
            sum[r][j] += lane(left[side][r / LANES], r % LANES) * lane(right[side][j / LANES], j % LANES); \
        }

#define ROW_OF(r, j) (LANES * (y + r / LANES * LY) + r % LANES)
#define FIRST_COLUMN x
#define COLUMN_OFFSET(j) (j * LX)
