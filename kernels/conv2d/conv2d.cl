// A convolution layer. With ROWS = MAPS = 1, each multiply-add needs two loads, and the loads set
// the speed. A work-item that computes ROWS pixels of MAPS output images uses each weight ROWS
// times and each pixel up to MAPS * FILTER times.

#define UNROLLED _Pragma("unroll") for

kernel void conv2d(int width, int height, global const REAL *restrict images,
                   global const REAL *restrict weights, global REAL *restrict result) {
    const size_t x = get_global_id(0);
    const int top = get_global_id(1) * ROWS, first = get_global_id(2) * MAPS;
    if (x >= width || top >= height || first >= OUTPUTS) return;
    const long pitch = width + FILTER - 1, lines = height + FILTER - 1;

    REAL sum[MAPS][ROWS];
    UNROLLED (int map = 0; map < MAPS; map++)
        UNROLLED (int r = 0; r < ROWS; r++) sum[map][r] = 0;

    // Past an edge, the last row or map is read again and the result is not stored.
    for (int input = 0; input < INPUTS; input++) {
        for (int dx = 0; dx < FILTER; dx++) {
            REAL column[ROWS + FILTER - 1];
            UNROLLED (int r = 0; r < ROWS + FILTER - 1; r++)
                column[r] = images[(input * lines + min(top + r, (int)lines - 1)) * pitch + x + dx];
            UNROLLED (int dy = 0; dy < FILTER; dy++) {
                global const REAL *taps = weights + ((input * FILTER + dy) * FILTER + dx) * OUTPUTS;
                UNROLLED (int map = 0; map < MAPS; map++) {
                    const REAL weight = taps[OUTPUTS % MAPS ? min(first + map, OUTPUTS - 1) : first + map];
                    UNROLLED (int r = 0; r < ROWS; r++) sum[map][r] += weight * column[r + dy];
                }
            }
        }
    }

    UNROLLED (int map = 0; map < MAPS; map++)
        UNROLLED (int r = 0; r < ROWS; r++)
            if (first + map < OUTPUTS && top + r < height)
                result[((long)(first + map) * height + top + r) * width + x] = sum[map][r];
}
