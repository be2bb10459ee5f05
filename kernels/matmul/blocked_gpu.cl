// Register blocking for a GPU. Each work-item keeps ROWS by COLUMNS elements of C in registers, so
// ROWS + COLUMNS values read from local memory feed ROWS * COLUMNS multiply-adds. Later slices of
// A and B are fetched while the current ones are multiplied, with one barrier for each slice.
//
// The main loop has no bounds test at any size: `tiles.h` keeps every tile inside C, and the part
// of k that is no whole slice is done first.

#include "tiles.h"
#if PTX && LANES == 2
#include "matrix_units.h"
#else
#include "outer_product.h"
#endif
#include "slices.h"

__attribute__((reqd_work_group_size(LX, LY, 1)))
kernel void matmul(int m, int n, int k, global const REAL *restrict a, global const REAL *restrict b,
                   global REAL *restrict c, global REAL *restrict partial, int whole, int share) {
    local Slices buffers[BUFFERS];
    const int id = get_local_id(1) * LX + get_local_id(0), group = get_group_id(0);
    const int x = ITEM_X(id), y = ITEM_Y(id);
    const int slices = (k - 1) / DEPTH + 1, tiles = ((m - 1) / TILE_M + 1) * ((n - 1) / TILE_N + 1);

    long at = (long)group * share;  // among the slices of the shared tiles
    const long end = min(at + share, (long)(tiles - whole) * slices);
    for (int turn = group; turn < whole || at < end; turn += get_num_groups(0)) {
        const bool alone = turn < whole;
        int index = turn, first = 0, count = slices;
        if (!alone) {
            index = whole + at / slices, first = at % slices;
            count = min((long)(slices - first), end - at);
            at += count;
        }
        const Tile tile = tile_at(index, m, n);
        START_FETCHING(tile, slices - first)

        REAL sum[ROWS][COLUMNS];
        UNROLLED (int r = 0; r < ROWS; r++)
            UNROLLED (int j = 0; j < COLUMNS; j++) sum[r][j] = 0;
        vector left[2][ROWS / LANES], right[2][RIGHT_VECTORS];  // one side is read, one multiplied
        UNROLLED (int i = 0; i < ROWS / LANES; i++) left[1][i] = 0;
        UNROLLED (int i = 0; i < RIGHT_VECTORS; i++) right[1][i] = 0;

        // A slice's last step is multiplied after the next barrier, to hide the reads that follow it.
#pragma unroll 1
        for (int now = 0, spare = BUFFERS - 1; count > 0; count--) {
            FETCH_BEFORE_BARRIER
            barrier(CLK_LOCAL_MEM_FENCE);
            READ(buffers[now], 0, 0)
            FETCH_AFTER_BARRIER(buffers[spare])
            MULTIPLY(1)
            UNROLLED (int step = 0; step < STEPS - 1; step++) {
                READ(buffers[now], step + 1, (step + 1) % 2)
                FETCH_IN_STEP(step, buffers[spare])
                MULTIPLY(step % 2)
            }
            FETCH_AFTER_STEPS(buffers[spare])
            spare = now, now = now + 1 == BUFFERS ? 0 : now + 1;
        }
        MULTIPLY(1)
        STOP_FETCHING
        barrier(CLK_LOCAL_MEM_FENCE);

        // Single stores leave the compiler free to spread the sums over its register banks.
        const Tile own = alone ? tile : (Tile){0, 0, 0, 0, TILE_M, TILE_N};
        const long stride = alone ? n : TILE_N;
        global REAL *to = alone ? c + tile.row * stride + tile.column
                                : partial + (long)(group + index - whole) * TILE_M * TILE_N;
        UNROLLED (int r = 0; r < ROWS; r++)
            UNROLLED (int j = 0; j < COLUMNS; j++)
                if ((TILE_M == ROWS * LY || ROW_OF(r, j) < TILE_M)
                    && owns(own, ROW_OF(r, j), FIRST_COLUMN + COLUMN_OFFSET(j)))
                    (to + FIRST_COLUMN)[ROW_OF(r, j) * stride + COLUMN_OFFSET(j)] = sum[r][j];
    }
}

// Adds up the parts of each shared tile. Their order is fixed, so every launch gives the same bits.
kernel void add_shares(int m, int n, int k, global REAL *restrict c,
                       global const REAL *restrict partial, int whole, int share) {
    const int place = get_global_id(0) * LANES, shared = get_global_id(1), slices = (k - 1) / DEPTH + 1;
    if (place >= TILE_M * TILE_N) return;
    const int first = (long)shared * slices / share, last = ((long)(shared + 1) * slices - 1) / share;
    vector sum = 0;
#pragma unroll 4
    for (int group = first; group <= last; group++)
        sum += *(global const vector *)(partial + (long)(group + shared) * TILE_M * TILE_N + place);

    const Tile tile = tile_at(whole + shared, m, n);
    const int row = place / TILE_N, column = place % TILE_N;
    global REAL *to = c + (long)(tile.row + row) * n + tile.column + column;
    if (n % LANES == 0) {
        if (owns(tile, row, column)) *(global vector *)to = sum;
    } else {
        UNROLLED (int i = 0; i < LANES; i++)
            if (owns(tile, row, column + i)) to[i] = lane(sum, i);
    }
}
