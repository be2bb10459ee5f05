// Work that depends on the data. A pixel takes from 1 to STEPS steps, and work-items that run in
// lockstep all wait for the slowest. Counting STEPS for every pixel would overstate the rate several
// times, and a counter in the timed kernel would slow it: so only the counting build has one.

kernel void mandelbrot(int width, int height, REAL dx, REAL dy, global uint *steps
#ifdef COUNT_STEPS
                       , global uint *counters
#endif
) {
    const size_t column = get_global_id(0), row = get_global_id(1);
    if (column >= width || row >= height) return;
    const REAL cx = ((int)column + (REAL)0.5f) * dx - 2, cy = ((int)row + (REAL)0.5f) * dy - (REAL)1.5f;

    REAL x = 0, y = 0;
    uint step = 0;
    for (; step < STEPS && x * x + y * y <= 4; step++) {  // 4 products and 4 sums
        const REAL next_x = x * x - y * y + cx;
        y = 2 * x * y + cy;
        x = next_x;
    }
    steps[row * width + column] = step;
#ifdef COUNT_STEPS
    atomic_add(counters + row, step);
#endif
}
