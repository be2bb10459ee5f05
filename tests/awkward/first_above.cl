// A search that ends early on the whole range, and never on a part of it.
kernel void first_above(int n, global const float *x, global int *y) {
    int j = 0;
    while (j < n && x[j] <= 0.9999f) j++;
    y[0] = j;
}
