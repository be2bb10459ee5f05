// A value on the edge between two levels may round to either.
kernel void quantize(int n, global const float *x, global int *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = (int)floor(x[i] * 2047.3f + 0.5f);
}
