// A 32-bit hash.
kernel void murmur(int n, global const uint *x, global uint *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    uint h = x[i] + 7u;
    h = (h ^ h >> 16) * 0x85EBCA6Bu;
    h = (h ^ h >> 13) * 0xC2B2AE35u;
    y[i] = h ^ h >> 16;
}
