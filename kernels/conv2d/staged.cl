// A convolution layer that keeps its weights in local memory. In conv2d.cl, each weight is a load
// from global memory, and the next multiply-adds must wait for it. Here, the work-group first copies
// the weights of CHUNK input images to local memory, where one instruction reads four weights.

#define UNROLLED _Pragma("unroll") for
#define TAPS (FILTER * FILTER)

__attribute__((reqd_work_group_size(LX, LY, 1)))
kernel void conv2d(int width, int height, global const REAL *restrict images,
                   global const REAL *restrict weights, global REAL *restrict result) {
    local REAL staged[CHUNK * TAPS][MAPS] __attribute__((aligned(16)));
    const int id = get_local_id(1) * LX + get_local_id(0);
    const int top = get_global_id(1) * ROWS, first = get_global_id(2) * MAPS;
    const size_t x = get_global_id(0);
    const long pitch = width + FILTER - 1, lines = height + FILTER - 1;
    // No work-item may leave early: all must reach the barriers.
    const bool is_inside = x < width && top < height;

    REAL sum[MAPS][ROWS];
    UNROLLED (int map = 0; map < MAPS; map++)
        UNROLLED (int r = 0; r < ROWS; r++) sum[map][r] = 0;

    // Past an edge, the last row or map is read again and the result is not stored.
    for (int start = 0; start < INPUTS; start += CHUNK) {
        const int inputs = min(CHUNK, INPUTS - start);
        if (start) barrier(CLK_LOCAL_MEM_FENCE);
        for (uint i = id; i < inputs * TAPS * MAPS; i += LX * LY) {
            const int map = min(first + (int)(i % MAPS), OUTPUTS - 1);
            staged[i / MAPS][i % MAPS] = weights[(start * TAPS + i / MAPS) * OUTPUTS + map];
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int input = 0; is_inside && input < inputs; input++) {
            UNROLLED (int dx = 0; dx < FILTER; dx++) {
                REAL column[ROWS + FILTER - 1];
                UNROLLED (int r = 0; r < ROWS + FILTER - 1; r++)
                    column[r] = images[((start + input) * lines + min(top + r, (int)lines - 1)) * pitch + x + dx];
                UNROLLED (int dy = 0; dy < FILTER; dy++)
                    UNROLLED (int map = 0; map < MAPS; map++) {
                        const REAL weight = staged[input * TAPS + dy * FILTER + dx][map];
                        UNROLLED (int r = 0; r < ROWS; r++) sum[map][r] += weight * column[r + dy];
                    }
            }
        }
    }

    UNROLLED (int map = 0; map < MAPS; map++)
        UNROLLED (int r = 0; r < ROWS; r++)
            if (is_inside && first + map < OUTPUTS && top + r < height)
                result[((long)(first + map) * height + top + r) * width + x] = sum[map][r];
}
