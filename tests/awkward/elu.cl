// On small inputs, the negative half cancels against a constant.
kernel void elu(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = x[i] > 0 ? x[i] : exp(x[i]) - 1.0f;
}
