// At the rim, rounding decides between a small number and NaN.
kernel void hemisphere(int n, global const float *x, global float *y, global const float *z) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = sqrt(1.0f - x[i] * x[i] - z[i] * z[i]);
}
