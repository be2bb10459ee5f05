// A matrix times a vector, with rows whose scales differ by twenty powers of ten.
kernel void scaled_rows(int n, global const float *x, global float *y, global const float *z) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float sum = 0;
    for (int j = 0; j < 256; j++) sum += x[i * 256 + j] * z[j];
    y[i] = sum;
}
