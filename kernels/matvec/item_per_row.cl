// One work-item for each row. It is the obvious way, and slow on a GPU: neighbouring work-items
// read addresses a whole row apart, and a few thousand rows are too few to fill the device.

kernel void matvec(int m, int n, global const REAL *a, global const REAL *x, global REAL *y) {
    const size_t row = get_global_id(0);
    if (row >= m) return;

    REAL sum = 0;
    for (int i = 0; i < n; i++) sum += a[row * n + i] * x[i];
    y[row] = sum;
}
