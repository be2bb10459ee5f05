// Sorts rows in place, and would be quick on its own output.
kernel void insertion_sort(int n, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    for (int j = 1; j < 32; j++) {
        const float value = y[i * 32 + j];
        int at = j;
        for (; at > 0 && y[i * 32 + at - 1] > value; at--) y[i * 32 + at] = y[i * 32 + at - 1];
        y[i * 32 + at] = value;
    }
}
