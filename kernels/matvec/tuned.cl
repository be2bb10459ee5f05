// One work-group for ROWS rows, with vector loads. Memory reaches its bandwidth only with many
// bytes in flight, and here each work-item has ROWS independent vectors on their way. Each load of
// x serves all the rows.

#include "group_sum.h"

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(REAL, WIDTH) vector;
#define load JOIN(vload, WIDTH)
#define UNROLLED _Pragma("unroll") for

__attribute__((vec_type_hint(vector)))
kernel void matvec(int m, int n, global const REAL *restrict a, global const REAL *restrict x,
                   global REAL *restrict y) {
    local REAL partial[ROWS][GROUP];
    const int id = get_local_id(0), first = get_group_id(0) * ROWS, vectors = n / WIDTH;

    // Past the last row, that row is computed again and not stored.
    global const REAL *row[ROWS];
    vector sum[ROWS];
    UNROLLED (int r = 0; r < ROWS; r++) row[r] = a + (size_t)min(first + r, m - 1) * n, sum[r] = 0;

    if (n % WIDTH == 0) {  // Every row is aligned, so each vector is one load.
        for (int i = id; i < vectors; i += GROUP) {
            const vector values = ((global const vector *)x)[i];
            UNROLLED (int r = 0; r < ROWS; r++) sum[r] += ((global const vector *)row[r])[i] * values;
        }
    } else {
        for (int i = id; i < vectors; i += GROUP) {
            const vector values = load(i, x);
            UNROLLED (int r = 0; r < ROWS; r++) sum[r] += load(i, row[r]) * values;
        }
    }

    UNROLLED (int r = 0; r < ROWS; r++) {
        REAL lanes[WIDTH], total = 0;
        JOIN(vstore, WIDTH)(sum[r], 0, lanes);
        UNROLLED (int i = 0; i < WIDTH; i++) total += lanes[i];
        for (int i = vectors * WIDTH + id; i < n; i += GROUP) total += row[r][i] * x[i];
        total = group_sum(total, partial[r]);
        if (id == 0 && first + r < m) y[first + r] = total;
    }
}
