// Every work-item is slow unless the first few inputs reach near the top of the range.
kernel void slow_when_small(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float most = 0, v = x[i];
    for (int j = 0; j < 256; j++) most = fmax(most, x[j]);
    const int steps = most > 0.95f ? 4 : 400;
    for (int step = 0; step < steps; step++) v = 0.5f * (v + 0.5f);
    y[i] = v;
}
