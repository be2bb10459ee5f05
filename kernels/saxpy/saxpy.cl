// y = a x + y. Two FLOPs for three memory accesses, so memory sets the speed on every device.
// Neighbouring work-items touch neighbouring elements, which is all that it takes to reach it.

kernel void saxpy(int n, REAL a, global const REAL *x, global REAL *y) {
    const size_t i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}
