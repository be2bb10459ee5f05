// Integers whose products are summed in float, and cancel.
kernel void integer_dot(int n, global const short *x, global float *y, global const short *z,
                        global const int *order) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float sum = 0;
    for (int j = 0; j < 256; j++) sum += 0.1f * x[i * 256 + j] * z[order[j]];
    y[i] = sum;
}
