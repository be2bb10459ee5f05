// Of vectors that are nearly parallel.
kernel void cross_product(int n, global const float3 *x, global float3 *y, global const float3 *z) {
    const int i = get_global_id(0);
    if (i >= n) return;
    y[i] = x[i].yzx * z[i].zxy - x[i].zxy * z[i].yzx;
}
