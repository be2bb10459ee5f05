// A float that jumps from 1 to 0.
kernel void wrapped_phase(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    const float turns = 37.7f * x[i];
    y[i] = turns - floor(turns);
}
