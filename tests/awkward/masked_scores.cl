// Three in four scores have a large mask added.
kernel void masked_scores(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = 0.125f * x[i] + (i % 4 > 0 ? -10000.0f : 0.0f);
}
