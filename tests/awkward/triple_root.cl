// (x - 1)³, multiplied out. Near 1 it has neither a value nor a slope.
kernel void triple_root(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = ((x[i] - 3.0f) * x[i] + 3.0f) * x[i] - 1.0f;
}
