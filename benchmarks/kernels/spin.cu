// Spins for a known time, by the GPU's nanosecond timer, and touches no memory.

__device__ unsigned long long now_ns() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

extern "C" __global__ void spin(unsigned long long duration_ns) {
    const unsigned long long start = now_ns();
    while (now_ns() - start < duration_ns) {}
}
