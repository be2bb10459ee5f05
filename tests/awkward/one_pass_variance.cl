// The mean of the squares, less the square of the mean.
kernel void one_pass_variance(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float sum = 0, squares = 0;
    for (int j = 0; j < 64; j++) {
        const float value = x[i * 64 + j];
        sum += value;
        squares += value * value;
    }
    y[i] = squares / 64 - (sum / 64) * (sum / 64);
}
