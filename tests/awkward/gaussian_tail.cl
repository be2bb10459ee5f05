// Half of the results underflow.
kernel void gaussian_tail(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = exp(-0.5f * x[i] * x[i]);
}
