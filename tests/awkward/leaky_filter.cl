// A recurrence that remembers about a thousand terms.
kernel void leaky_filter(int n, global const float *x, global float *y) {
    float state = 0;
    for (int j = 0; j < n; j++) {
        state = 0.999f * state + x[j];
        y[j] = state;
    }
}
