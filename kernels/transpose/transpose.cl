// A transpose is two moves: each tile goes to the mirrored place (MOVE_TILES), and is turned over
// within itself (TURN_TILES). With neither it is a copy, the fastest that a transpose can be.
//
// - `direct` writes columns straight to global memory, so a GPU cannot merge the stores.
// - `through_tile` turns the tile in local memory, so that loads and stores both run along rows.
// - PAD lengthens the tile's rows by one, so that a column falls into all the banks, not into one.
// - DIAGONAL hands out tiles along diagonals, so that groups which run together write to different
//   memory partitions.

#define UNROLLED _Pragma("unroll") for
#define EACH_ELEMENT                                          \
    UNROLLED (int j = 0; j < TILE / LY; j++)                  \
        UNROLLED (int i = 0; i < TILE / LX; i++)
#define X (i * LX + (int)get_local_id(0))
#define Y (j * LY + (int)get_local_id(1))

// The first column and row of this work-group's tile of A.
int2 corner(void) {
    const uint across = get_num_groups(0), down = get_num_groups(1);
    if (!DIAGONAL) return (int2)(get_group_id(0), get_group_id(1)) * TILE;
    const uint group = get_group_id(1) * across + get_group_id(0), row = group % down;
    return (int2)((group / down + row) % across, row) * TILE;
}

kernel void direct(int rows, int columns, global const REAL *restrict a, global REAL *restrict b) {
    const int2 from = corner();
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        REAL values[TILE / LY][TILE / LX];
        EACH_ELEMENT {
            const long x = from.x + X, y = from.y + Y;
            values[j][i] = x < columns && y < rows ? a[y * columns + x] : 0;
        }
        EACH_ELEMENT {
            const long x = from.x + X, y = from.y + Y;
            if (x < columns && y < rows) b[MOVE_TILES ? x * rows + y : y * columns + x] = values[j][i];
        }
    }
}

kernel void through_tile(int rows, int columns, global const REAL *restrict a, global REAL *restrict b) {
    local REAL tile[TILE][TILE + PAD];
    const int2 from = corner(), to = MOVE_TILES ? from.yx : from;
    int2 extent = MOVE_TILES ? (int2)(rows, columns) : (int2)(columns, rows);  // of B
    if (MOVE_TILES != TURN_TILES) extent = (extent + TILE - 1) / TILE * TILE;

    for (int repeat = 0; repeat < REPEATS; repeat++) {
        EACH_ELEMENT {
            const int x = from.x + X, y = from.y + Y;
            tile[Y][X] = x < columns && y < rows ? a[(long)y * columns + x] : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ELEMENT {
            const int x = to.x + X, y = to.y + Y;
            if (x < extent.x && y < extent.y)
                b[(long)y * extent.x + x] = TURN_TILES ? tile[X][Y] : tile[Y][X];
        }
        if (REPEATS > 1) barrier(CLK_LOCAL_MEM_FENCE);
    }
}
