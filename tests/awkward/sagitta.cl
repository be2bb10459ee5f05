// The same cancellation, on small angles and scaled up, in the reference too.
kernel void sagitta(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = 6000.0f * (1.0f - cos(x[i]));
}
