// A 64-bit hash, whose values no double can hold.
kernel void splitmix(int n, global const ulong *x, global ulong *y) {
    const int i = get_global_id(0);
    if (i >= n) return;
    ulong h = x[i] + 0x9E3779B97F4A7C15ul;
    h = (h ^ h >> 30) * 0xBF58476D1CE4E5B9ul;
    h = (h ^ h >> 27) * 0x94D049BB133111EBul;
    y[i] = h ^ h >> 31;
}
