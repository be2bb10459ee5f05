// Two centres can be equally near, to within rounding.
kernel void nearest_centre(int n, global const float2 *x, global int *y, global const float2 *z) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float least = INFINITY;
    int nearest = 0;
    for (int j = 0; j < 16; j++) {
        const float2 apart = x[i] - z[j];
        if (dot(apart, apart) < least) least = dot(apart, apart), nearest = j;
    }
    y[i] = nearest;
}
