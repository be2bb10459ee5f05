// An update of a few parts in a hundred thousand, in place.
kernel void small_update(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] += 0.01f * x[i];
}
