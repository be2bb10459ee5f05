// The schoolbook formula for the small root of t² + 4 t + x.
kernel void quadratic_root(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = (sqrt(16.0f - 4.0f * x[i]) - 4.0f) / 2.0f;
}
