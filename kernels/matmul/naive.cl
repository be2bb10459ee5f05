// One work-item for each element of C. Every multiply-add loads both operands from global memory,
// so the loads set the speed. The other variants are ways to load less.

kernel void matmul(int m, int n, int k, global const REAL *a, global const REAL *b, global REAL *c) {
    const size_t column = get_global_id(0), row = get_global_id(1);
    if (row >= m || column >= n) return;

    REAL sum = 0;
    for (size_t i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + column];
    c[row * n + column] = sum;
}
