// A transpose whose stores stay aligned at any size. A GPU moves global memory in sectors, which have
// 32 bytes on NVIDIA's cards. If a row of B has an odd length, square tiles end in the middle of
// sectors. A row of stores then touches one sector more, and two work-groups each write part of it.
//
// Here the tile has ragged ends. In each row of B, it is moved back to the start of a sector, by less
// than SECTOR elements. So a work-group writes only whole sectors, except where a row of B ends. For
// that it reads from up to SECTOR more rows of A, which its neighbour also brings into the cache.

#define UNROLLED _Pragma("unroll") for
#define EACH_ELEMENT(height)                               \
    UNROLLED (int j = 0; j < ((height) + LY - 1) / LY; j++) \
        UNROLLED (int i = 0; i < TILE / LX; i++)
#define X (i * LX + (int)get_local_id(0))
#define Y (j * LY + (int)get_local_id(1))

#define HEIGHT (SECTOR + TILE)

#if PTX
// The loads are not aligned, so a row of the tile takes only a part of two blocks of 256 bytes. This
// load brings its whole block into the L2 cache, where the work-group beside this one finds the rest.
REAL load(global const REAL *from) {
    union { uint bits; REAL value; } word;
    asm volatile("ld.global.nc.L2::256B.b32 %0, [%1];" : "=r"(word.bits) : "l"(from));
    return word.value;
}
#else
REAL load(global const REAL *from) { return *from; }
#endif

// The place in the tile from which this column of A is written. It is at most SECTOR.
int first_place(uint column, uint rows) { return SECTOR - column * rows % SECTOR; }

__attribute__((reqd_work_group_size(LX, LY, 1)))
kernel void transpose(int rows, int columns, global const REAL *restrict a, global REAL *restrict b) {
    local REAL tile[HEIGHT][TILE + 1];
    // Neighbouring work-groups go down a column of A, so they run at about the same time.
    const int top = (int)get_group_id(0) * TILE - SECTOR, left = get_group_id(1) * TILE;

    for (int repeat = 0; repeat < REPEATS; repeat++) {
        // All loads are issued before the first is used, so that many bytes are in flight.
        REAL values[(HEIGHT + LY - 1) / LY][TILE / LX];
        EACH_ELEMENT(HEIGHT) {
            const int row = top + Y, column = left + X, place = Y - first_place(column, rows);
            const bool needed = place >= 0 && place < TILE && row >= 0 && row < rows && column < columns;
            values[j][i] = needed ? load(a + (long)row * columns + column) : 0;
        }
        EACH_ELEMENT(HEIGHT) if (Y < HEIGHT) tile[Y][X] = values[j][i];
        barrier(CLK_LOCAL_MEM_FENCE);

        EACH_ELEMENT(TILE) {
            const int column = left + Y, place = first_place(column, rows) + X, row = top + place;
            if (row >= 0 && row < rows && column < columns) b[(long)column * rows + row] = tile[place][Y];
        }
        if (REPEATS > 1) barrier(CLK_LOCAL_MEM_FENCE);
    }
}
