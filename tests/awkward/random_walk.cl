// A running sum that crosses zero with all the rounding of its earlier terms.
kernel void random_walk(int n, global const float *x, global float *y) {
    float sum = 0;
    for (int j = 0; j < n; j++) {
        sum += x[j];
        y[j] = sum;
    }
}
