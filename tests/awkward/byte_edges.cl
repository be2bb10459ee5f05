// Float weights on bytes, which cancel wherever the signal is flat.
kernel void byte_edges(int n, global const uchar *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = 0.3f * x[i] + 0.4f * x[i + 1] - 0.7f * x[i + 2];
}
