// Halves that are summed in float. NumPy sums them in half.
kernel void half_sums(int n, global const half *x, global half *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float sum = 0;
    for (int j = 0; j < 512; j++) sum += vload_half(j * n + i, x);
    vstore_half(sum, i, y);
}
