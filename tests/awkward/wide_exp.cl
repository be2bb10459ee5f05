// Results from the denormals to near the largest float.
kernel void wide_exp(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = exp(1.3f * x[i]);
}
