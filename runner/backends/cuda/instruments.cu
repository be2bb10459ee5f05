// The runner's own kernels: they prepare a launch, and inspect what it left behind.
// GUARD is the number of bytes in a guard zone.

typedef unsigned long long u64;

extern "C" __global__ void empty() {}

// Keeps the device busy, without touching memory, while the host enqueues the next launch.
extern "C" __global__ void spin(unsigned *sink, unsigned iterations) {
    unsigned x = blockIdx.x + 1;
    for (unsigned i = 0; i < iterations; i++) x = (x ^ (x >> 7)) * 0x9E3779B1u;
    if (x == 0) *sink = x;  // Never true, but it keeps the compiler from removing the loop.
}

__device__ u64 now_ns() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

// Holds the stream until the host has written this ticket into its own memory, or the time is up.
extern "C" __global__ void gate(const volatile u64 *opened, u64 ticket, u64 timeout_ns) {
    const u64 start = now_ns();
    while (*opened < ticket && now_ns() - start < timeout_ns) {}
}

// Evicts the caches by reading a large buffer. Writing would leave dirty cache lines, and the timed
// launch would pay for writing them back.
extern "C" __global__ void flush(const uint4 *data, unsigned *sink) {
    const uint4 words = data[(u64)blockIdx.x * blockDim.x + threadIdx.x];
    if (min(min(words.x, words.y), min(words.z, words.w)) == 0) *sink = 1;
}

// This hash is one-to-one, so a changed word always changes the checksum that it is added to.
__device__ unsigned scramble(unsigned x) {
    x *= 0x7FEB352Du;
    x ^= x >> 15;
    x *= 0x846CA68Bu;
    return x ^ x >> 16;
}

// Each word of a guard zone is a float between 1 and 2 that differs by place and by buffer. So a
// stray copy, sum or product changes it. A constant or a NaN would often survive such a write.
__device__ unsigned char guard_byte(unsigned i, unsigned salt) {
    return (0x3F800000u | scramble(i / 4 + salt * GUARD) >> 9) >> (8 * (i % 4));
}

// Returns the offset of guard byte i in the allocation, whose data follows the first GUARD bytes.
__device__ u64 guard_place(unsigned i, u64 nbytes) { return i + (i < GUARD ? 0 : nbytes); }

// Writes both guard zones of one buffer.
extern "C" __global__ void arm(unsigned char *whole, u64 nbytes, unsigned salt) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    whole[guard_place(i, nbytes)] = guard_byte(i, salt);
}

// Each block reports two checksums of its part of the data, how many of those words could be part
// of a NaN, and the first damaged guard byte.
extern "C" __global__ void inspect(const unsigned char *whole, u64 nbytes, unsigned salt,
                                   uint4 *reports) {
    __shared__ unsigned total[4];
    if (threadIdx.x == 0) total[0] = total[1] = total[2] = 0, total[3] = ~0u;
    __syncthreads();
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;

    unsigned damaged = ~0u;
    for (unsigned i = thread; i < 2 * GUARD; i += threads)
        if (whole[guard_place(i, nbytes)] != guard_byte(i, salt)) damaged = min(damaged, i);

    const unsigned char *data = whole + GUARD;
    const u64 vectors = nbytes / sizeof(uint4);
    unsigned first = 0, second = 0, nans = 0;
    for (u64 i = thread; i < vectors; i += threads) {
        const uint4 vector = ((const uint4 *)data)[i];
        const unsigned words[4] = {vector.x, vector.y, vector.z, vector.w};
        for (int lane = 0; lane < 4; lane++) {
            const unsigned x = scramble(words[lane] + ((unsigned)i * 4 + lane) * 0x9E3779B1u);
            first += x;
            second += x * x;
            nans += (words[lane] & 0x7F800000u) == 0x7F800000u;
        }
    }
    if (thread == 0) {  // One thread adds the bytes after the last whole vector.
        for (u64 i = vectors * sizeof(uint4); i < nbytes; i++) {
            first += scramble(data[i] + (unsigned)i * 0x9E3779B1u);
            nans += (data[i] & 0x7F) == 0x7F;
        }
    }

    atomicAdd(&total[0], first);
    atomicAdd(&total[1], second);
    atomicAdd(&total[2], nans);
    atomicMin(&total[3], damaged);
    __syncthreads();
    if (threadIdx.x == 0) reports[blockIdx.x] = make_uint4(total[0], total[1], total[2], total[3]);
}
