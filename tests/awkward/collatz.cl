// The number of steps varies from one number to the next.
kernel void collatz(int n, global const int *x, global int *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    int steps = 0;
    for (ulong v = x[i]; v > 1 && steps < 1000; steps++) v = v % 2 ? 3 * v + 1 : v / 2;
    y[i] = steps;
}
