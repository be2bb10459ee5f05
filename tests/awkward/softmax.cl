// Most of a row's probabilities are tiny, and each must still be right.
kernel void softmax(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float most = -INFINITY, sum = 0;
    for (int j = 0; j < 256; j++) most = fmax(most, x[i * 256 + j]);
    for (int j = 0; j < 256; j++) sum += exp(x[i * 256 + j] - most);
    for (int j = 0; j < 256; j++) y[i * 256 + j] = exp(x[i * 256 + j] - most) / sum;
}
