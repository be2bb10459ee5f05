// A product of 256 factors.
kernel void long_product(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float product = 1;
    for (int j = 0; j < 256; j++) product *= x[i * 256 + j];
    y[i] = product;
}
