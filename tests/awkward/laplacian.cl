// A second difference of a smooth field is far smaller than the field.
kernel void laplacian(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = 0.7f * x[i] - 1.4f * x[i + 1] + 0.7f * x[i + 2];
}
