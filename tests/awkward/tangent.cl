// Next to a pole, the rounding of the argument changes the first digits.
kernel void tangent(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = tan(1.7f * x[i] + 0.3f);
}
