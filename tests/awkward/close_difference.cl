// Two large products that nearly cancel.
kernel void close_difference(int n, global const float *x, global float *y, global const float *z) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = 1.1f * x[i] - 1.1f * z[i];
}
