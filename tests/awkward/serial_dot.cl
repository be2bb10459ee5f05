// A million terms of either sign.
kernel void serial_dot(int n, global const float *x, global float *y, global const float *z) {
    float sum = 0;
    for (int j = 0; j < n; j++) sum += x[j] * z[j];
    y[0] = sum;
}
