// Kernels that reach a device's ceilings. WORDS is the vector width of the memory probes.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(uint, WORDS) words;

// Twelve independent chains hide the latency of a multiply-add. Which vector width fills the
// lanes depends on the compiler, so there is a kernel for each. Every lane starts from loaded
// data and ends in a store, so none can be folded away.
#define CHAINS(step) step(0) step(1) step(2) step(3) step(4) step(5) \
                     step(6) step(7) step(8) step(9) step(10) step(11)
#define START(i) x##i = first + i,
#define STEP(i) x##i = x##i * scale + scale;
#define SUM(i) + x##i
#define FOUR(code) code code code code
#define MULTIPLY_ADD(type, scalar)                                                      \
    kernel void multiply_add_##type(global const type *in, global type *out, float factor, \
                                    int turns) {                                        \
        const type first = in[get_global_id(0)], scale = (scalar)factor;                \
        type CHAINS(START) sum;                                                         \
        for (int turn = 0; turn < turns; turn++) { FOUR(FOUR(CHAINS(STEP))) }           \
        sum = CHAINS(SUM);                                                              \
        out[get_global_id(0)] = sum;                                                    \
    }

MULTIPLY_ADD(float, float)
#if WORDS == 16
MULTIPLY_ADD(float4, float)
MULTIPLY_ADD(float8, float)
MULTIPLY_ADD(float16, float)
#else
MULTIPLY_ADD(float2, float)
MULTIPLY_ADD(float4, float)
#endif

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
MULTIPLY_ADD(double, double)
MULTIPLY_ADD(double2, double)
#if WORDS == 16
MULTIPLY_ADD(double4, double)
MULTIPLY_ADD(double8, double)
#endif
#endif

kernel void memory_copy(global const words *in, global words *out) {
    out[get_global_id(0)] = in[get_global_id(0)];
}

kernel void memory_read(global const words *in, global words *out) {
    if (any(in[get_global_id(0)] == (words)(0))) out[0] = 0;
}

// A CPU reads a cache line before it writes to it. This kernel uses that read, so none is wasted.
kernel void memory_update(global const words *in, global words *out) {
    out[get_global_id(0)] += 1;
}

// Two streams keep more of a CPU's prefetchers busy than one.
kernel void memory_add(global const words *in, global words *out) {
    out[get_global_id(0)] += in[get_global_id(0)];
}
