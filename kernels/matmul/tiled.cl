// Tiling. A work-group of LX by LY copies a tile of A and one of B into local memory, and all its
// work-items read them there. Each value is then loaded from global memory once for a whole row or
// column of the group, not once for each work-item.

kernel void matmul(int m, int n, int k, global const REAL *a, global const REAL *b, global REAL *c) {
    local REAL tile_a[LY][TILE], tile_b[TILE][LX];
    const int x = get_local_id(0), y = get_local_id(1);
    const size_t column = get_global_id(0), row = get_global_id(1);

    REAL sum = 0;
    for (size_t start = 0; start < k; start += TILE) {
        // Past an edge the tile holds zeros. No work-item may leave early: all must reach the barriers.
        for (int i = x; i < TILE; i += LX)
            tile_a[y][i] = row < m && start + i < k ? a[row * k + start + i] : 0;
        for (int i = y; i < TILE; i += LY)
            tile_b[i][x] = column < n && start + i < k ? b[(start + i) * n + column] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int i = 0; i < TILE; i++) sum += tile_a[y][i] * tile_b[i][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < m && column < n) c[row * n + column] = sum;
}
