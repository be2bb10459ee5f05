// NVIDIA's matrix units, in IEEE double. One instruction of a warp multiplies 16 by 8 values with
// 8 by 8. It is given B's transpose and then A's. Each work-item's operands then lie in pairs, in the
// same order as in global memory, so the slices need no transposing and every read is one vector.
//
// A warp has 8 * ROWS rows and 4 * COLUMNS columns of the tile. Its work-items form 8 quads of 4.
// A step of the main loop takes eight values of k, for one half of the rows.

#define STEPS (DEPTH / 4)
#define RUN 4
#define RIGHT_VECTORS (COLUMNS / 2)

typedef struct {
    vector a[DEPTH / 8][TILE_M][4];
    vector b[DEPTH][TILE_N / 2 + 1];  // The padding puts a quad's four rows into different banks.
} Slices;

#define A_PLACE(slices, step, row) ((local REAL *)(slices).a[(uint)(step) / 8][row] + (uint)(step) % 8)
#define B_SOURCE(place) (place)
// A slice has only 64 bytes of each row of A. With this hint, the L2 cache fetches 256 bytes at a
// time, so it already holds the next slices.
#define CACHE_HINT ".L2::256B"

#define QUAD (id / 4 % 8)
#define IN_QUAD (id % 4)
#define ITEM_X(id) (id / 32 % (LX / 4) * 2 * COLUMNS + QUAD)  // its first pair of columns
#define ITEM_Y(id) (id / (8 * LX) * 8 * ROWS)                 // its warp's first row

// TILE_M may be up to 7 rows less than ROWS * LY, so that a third buffer fits in local memory. A
// work-item whose row is missing reads the tile's last row instead, and its sums are not stored.
#define ROW_READ(r) \
    (TILE_M < ROWS * LY && (r) == ROWS - 1 ? min(y + QUAD + 8 * (ROWS - 1), TILE_M - 1) : y + QUAD + 8 * (r))

#define READ(from, step, side)                                                                      \
    UNROLLED (int i = 0; i < ROWS / 2; i++)                                                         \
        left[side][i] = (from).a[(step) / 2][ROW_READ(i + (side) * ROWS / 2)][IN_QUAD];             \
    UNROLLED (int i = 0; i < RIGHT_VECTORS; i++)                                                    \
        right[side][i] = (from).b[(step) / 2 * 8 + 2 * IN_QUAD + i % 2][x + i / 2 * 8];

#define MULTIPLY(side)                                                                              \
    UNROLLED (int j = 0; j < COLUMNS; j += 4)                                                       \
        UNROLLED (int i = 0; i < ROWS / 2; i++) {                                                   \
            const int r = i + (side) * ROWS / 2;                                                    \
            asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "                        \
                "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                   \
                : "+d"(sum[r][j]), "+d"(sum[r][j + 1]), "+d"(sum[r][j + 2]), "+d"(sum[r][j + 3])    \
                : "d"(right[side][j / 2].x), "d"(right[side][j / 2].y),                             \
                  "d"(right[side][j / 2 + 1].x), "d"(right[side][j / 2 + 1].y),                     \
                  "d"(left[side][i].x), "d"(left[side][i].y));                                      \
        }

// Each instruction leaves a work-item with 2 by 2 elements of C.
#define ROW_OF(r, j) (y + 8 * r + 2 * IN_QUAD + j % 2)
#define FIRST_COLUMN (2 * x)
#define COLUMN_OFFSET(j) (j / 4 * 16 + j / 2 % 2)
