// Cancellation in double, where no wider type can settle it.
kernel void double_difference(int n, global const double *x, global double *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = (x[i] + 1e-4) * (x[i] + 1e-4) - x[i] * x[i];
}
