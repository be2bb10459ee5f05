// The angle is rounded, and comes from no input.
kernel void modulation(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = x[i] * sin(0.01f * i);
}
