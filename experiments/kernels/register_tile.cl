// A register tile, and no other optimisation. Each work-item keeps TILE by TILE sums of C in
// registers, so in each step of k, 2 * TILE loads feed TILE * TILE multiply-adds. A larger tile
// loads less for the same arithmetic, until its sums no longer fit in the registers.

#define UNROLLED _Pragma("unroll") for

kernel void matmul(int m, int n, int k, global const float *restrict a,
                   global const float *restrict b, global float *restrict c) {
    // A work-item's columns lie LX apart, so that neighbouring work-items read neighbouring values.
    // A tile that would cross an edge of C is moved back inside, and stores only its own part.
    const int top = get_global_id(1) * TILE, side = get_group_id(0) * LX * TILE;
    const int row = min(top, m - TILE), column = min(side, n - LX * TILE) + get_local_id(0);
    a += (size_t)row * k, b += column, c += (size_t)row * n + column;

    float sum[TILE][TILE];
    UNROLLED (int r = 0; r < TILE; r++)
        UNROLLED (int j = 0; j < TILE; j++) sum[r][j] = 0;

    for (int i = 0; i < k; i++, a++, b += n) {
        float right[TILE];
        UNROLLED (int j = 0; j < TILE; j++) right[j] = b[j * LX];
        UNROLLED (int r = 0; r < TILE; r++) {
            const float left = a[r * k];
            UNROLLED (int j = 0; j < TILE; j++) sum[r][j] += left * right[j];
        }
    }

    UNROLLED (int r = 0; r < TILE; r++)
        UNROLLED (int j = 0; j < TILE; j++)
            if (row + r >= top && column + j * LX >= side) c[r * n + j * LX] = sum[r][j];
}
