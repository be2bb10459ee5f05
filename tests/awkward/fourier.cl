// A tone's spectrum is rounding noise everywhere but at its own frequency.
kernel void fourier(int n, global const float2 *x, global float2 *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float2 sum = 0;
    for (int j = 0; j < n; j++) {
        const float angle = -2.0f * (i * j % n) / n;
        const float c = cospi(angle), s = sinpi(angle);
        sum += (float2)(x[j].x * c - x[j].y * s, x[j].x * s + x[j].y * c);
    }
    y[i] = sum;
}
