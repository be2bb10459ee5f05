// A pole inside a narrow range, so that some inputs round onto it.
kernel void hyperbola(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = 1.0f / (3.0f * x[i] - 0.9f);
}
