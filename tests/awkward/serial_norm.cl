// The smallest squares are lost beside the sum.
kernel void serial_norm(int n, global const float *x, global float *y) {
    float sum = 0;
    for (int j = 0; j < n; j++) sum += x[j] * x[j];
    y[0] = sqrt(sum);
}
