// Each value on the edge of a bin moves one count.
kernel void float_histogram(int n, global const float *x, global int *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    atomic_inc(y + clamp((int)((x[i] - 0.1f) * 333.0f), 0, 299));
}
