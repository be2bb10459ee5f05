// A sum that is meant to wrap.
kernel void checksum(int n, global const int *x, global int *y) {
    uint sum = 0;
    for (int j = 0; j < n; j++) sum += x[j] * x[j] * (uint)(j + 1);
    y[0] = sum;
}
