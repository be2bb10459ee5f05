// Either the logarithm or the linear part is all of the result.
kernel void softplus(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = fmax(x[i], 0.0f) + log1p(exp(-fabs(x[i])));
}
