// The runner's own kernels: they prepare a launch, and inspect what it left behind.
// WORDS is the vector width, and GUARD is the number of bytes in a guard zone.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(uint, WORDS) words;
#define load_words JOIN(vload, WORDS)
#define store_words JOIN(vstore, WORDS)

// This hash is one-to-one, so a changed word always changes the checksum that it is added to.
#define SCRAMBLE(x, factor) (x *= factor, x ^= x >> 15, x *= 0x846CA68Bu, x ^= x >> 16)

kernel void empty(void) {}

// Keeps the device busy, without touching memory, while the host enqueues the next launch.
kernel void spin(global uint *sink, uint iterations) {
    uint x = get_global_id(0) + 1;
    for (uint i = 0; i < iterations; i++) x = (x ^ (x >> 7)) * 0x9E3779B1u;
    if (x == 0) *sink = x;  // Never true, but it keeps the compiler from removing the loop.
}

// Evicts the caches by reading a large buffer. Writing would leave dirty cache lines, and the timed
// launch would pay for writing them back.
kernel void flush(global const words *data, global uint *sink) {
    if (any(data[get_global_id(0)] == (words)(0))) *sink = 1;
}

// Each word of a guard zone is a float between 1 and 2 that differs by place and by buffer. So a
// stray copy, sum or product changes it. A constant or a NaN would often survive such a write.
uchar guard_byte(uint i, uint salt) {
    uint x = i / 4 + salt * GUARD;
    SCRAMBLE(x, 0x7FEB352Du);
    return (0x3F800000u | x >> 9) >> (8 * (i % 4));
}

// Returns the offset of guard byte i. The first GUARD bytes lie before the data, the rest after it.
ulong guard_place(uint i, ulong start, ulong nbytes) {
    return start - GUARD + i + (i < GUARD ? 0 : nbytes);
}

// Writes both guard zones of one buffer.
kernel void arm(global uchar *whole, ulong start, ulong nbytes, uint salt) {
    const uint i = get_global_id(0);
    whole[guard_place(i, start, nbytes)] = guard_byte(i, salt);
}

// Each work-group reports two checksums of its part of the data, how many of those words could
// be part of a NaN, and the first damaged guard byte.
kernel void inspect(global const uchar *whole, ulong start, ulong nbytes, uint salt,
                    global uint4 *reports, uint first_report) {
    local uint total[4];
    if (get_local_id(0) == 0) total[0] = total[1] = total[2] = 0, total[3] = UINT_MAX;
    barrier(CLK_LOCAL_MEM_FENCE);

    uint damaged = UINT_MAX;
    for (uint i = get_global_id(0); i < 2 * GUARD; i += get_global_size(0))
        if (whole[guard_place(i, start, nbytes)] != guard_byte(i, salt)) damaged = min(damaged, i);

    uint lane[WORDS];
    for (int i = 0; i < WORDS; i++) lane[i] = i;
    const words lanes = load_words(0, lane);

    const ulong vectors = nbytes / sizeof(words);
    const ulong share = (vectors + get_num_groups(0) - 1) / get_num_groups(0);
    const ulong end = min(vectors, share * (get_group_id(0) + 1));
    global const words *data = (global const words *)(whole + start);
    words first = 0, second = 0, nans = 0;
    for (ulong i = share * get_group_id(0) + get_local_id(0); i < end; i += get_local_size(0)) {
        const words value = data[i];
        words x = value + ((uint)i * WORDS + lanes) * 0x9E3779B1u;
        first += SCRAMBLE(x, 0x7FEB352Du);
        second += x * x;
        nans -= JOIN(as_uint, WORDS)((value & 0x7F800000u) == 0x7F800000u);
    }

    uint sums[3] = {0, 0, 0};
    const words parts[3] = {first, second, nans};
    for (int part = 0; part < 3; part++) {
        store_words(parts[part], 0, lane);
        for (int i = 0; i < WORDS; i++) sums[part] += lane[i];
    }
    if (get_global_id(0) == 0) {  // One work-item adds the bytes after the last whole vector.
        for (ulong i = vectors * sizeof(words); i < nbytes; i++) {
            uint x = whole[start + i] + (uint)i * 0x9E3779B1u;
            sums[0] += SCRAMBLE(x, 0x7FEB352Du);
            sums[2] += (whole[start + i] & 0x7F) == 0x7F;
        }
    }

    for (int part = 0; part < 3; part++) atomic_add(&total[part], sums[part]);
    atomic_min(&total[3], damaged);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) reports[first_report + get_group_id(0)] = vload4(0, total);
}
