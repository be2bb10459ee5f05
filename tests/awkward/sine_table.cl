// It has no input, so no noise can show the rounding of its argument.
kernel void sine_table(int n, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = sin(0.01f * i);
}
