// The price of a call. Far out of the money, 1 + erf cancels.
float normal(float d) { return 0.5f * (1.0f + erf(d * M_SQRT1_2_F)); }

kernel void black_scholes(int n, global const float *x, global float *y, global const float *z) {
    const int i = get_global_id(0);
    if (i >= n) return;
    const float spread = 0.3f * sqrt(2.0f);
    const float d1 = (log(x[i] / z[i]) + 0.13f) / spread, d2 = d1 - spread;
    y[i] = x[i] * normal(d1) - z[i] * exp(-0.04f) * normal(d2);
}
