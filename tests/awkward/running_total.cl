// A running sum whose last elements are a million times its first.
kernel void running_total(int n, global const float *x, global float *y) {
    float sum = 0;
    for (int j = 0; j < n; j++) {
        sum += x[j];
        y[j] = sum;
    }
}
