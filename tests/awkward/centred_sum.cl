// The terms cancel to almost nothing, so the sum is all rounding.
kernel void centred_sum(int n, global const float *x, global float *y) {
    float sum = 0;
    for (int j = 0; j < n; j++) sum += x[j];
    y[0] = sum;
}
