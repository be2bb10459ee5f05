// A logarithm with both a pole and a zero in its range.
kernel void log_distance(int n, global const float *x, global float *y, global const float *z) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = log(fabs(3.0f * x[i] * z[i] - 0.1f));
}
