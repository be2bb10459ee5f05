// One work-group for each row. Neighbouring work-items read neighbouring elements, so a GPU merges
// their loads. Their partial sums meet in local memory.

#include "group_sum.h"

kernel void matvec(int m, int n, global const REAL *a, global const REAL *x, global REAL *y) {
    local REAL partial[GROUP];
    const size_t row = get_group_id(0);

    REAL sum = 0;
    for (size_t i = get_local_id(0); i < n; i += GROUP) sum += a[row * n + i] * x[i];
    sum = group_sum(sum, partial);
    if (get_local_id(0) == 0) y[row] = sum;
}
