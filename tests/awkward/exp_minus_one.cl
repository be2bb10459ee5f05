// Small results are the difference of two numbers near one.
kernel void exp_minus_one(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = exp(x[i]) - 1.0f;
}
