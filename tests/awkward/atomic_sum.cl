// The order of the terms, and so the last digits, differ from launch to launch.
kernel void atomic_sum(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float sum = 0;
    for (int j = i; j < 64 * n; j += n) sum += x[j];
    volatile global int *total = (volatile global int *)y;
    int seen;
    do seen = *total;
    while (atomic_cmpxchg(total, seen, as_int(as_float(seen) + sum)) != seen);
}
