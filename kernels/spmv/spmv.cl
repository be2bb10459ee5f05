// A sparse product with LANES work-items for each row. With one, neighbouring work-items read
// entries a row apart, which suits a CPU. With several, they read neighbouring entries, and a GPU
// merges the loads.

kernel void spmv(int n, global const int *starts, global const int *columns,
                 global const REAL *values, global const REAL *x, global REAL *y) {
    const size_t row = get_global_id(0) / LANES;
    const int lane = get_local_id(0) % LANES;

    REAL sum = 0;
    if (row < n)
        for (int i = starts[row] + lane; i < starts[row + 1]; i += LANES)
            sum += values[i] * x[columns[i]];

#if LANES > 1
    local REAL partial[GROUP];
    partial[get_local_id(0)] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane == 0)
        for (int other = 1; other < LANES; other++) sum += partial[get_local_id(0) + other];
#endif
    if (lane == 0 && row < n) y[row] = sum;
}
