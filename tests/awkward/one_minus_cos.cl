// Near zero, the cosine's own rounding is all that is left of the result.
kernel void one_minus_cos(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = 1.0f - cos(x[i]);
}
