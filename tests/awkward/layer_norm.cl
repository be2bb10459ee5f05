// An element near its row's mean loses its digits to the subtraction.
kernel void layer_norm(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float mean = 0, variance = 0;
    for (int j = 0; j < 512; j++) mean += x[i * 512 + j];
    mean /= 512;
    for (int j = 0; j < 512; j++) variance += pown(x[i * 512 + j] - mean, 2);
    const float scale = rsqrt(variance / 512 + 1e-5f);
    for (int j = 0; j < 512; j++) y[i * 512 + j] = (x[i * 512 + j] - mean) * scale;
}
