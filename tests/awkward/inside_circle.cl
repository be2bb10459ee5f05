// A flag for points that crowd around the circle itself.
kernel void inside_circle(int n, global const float *x, global uchar *y, global const float *z) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = x[i] * x[i] + z[i] * z[i] < 1.0f;
}
