// A million positive terms, one after another, in float.
kernel void serial_mean(int n, global const float *x, global float *y) {
    float sum = 0;
    for (int j = 0; j < n; j++) sum += x[j];
    y[0] = sum / n;
}
