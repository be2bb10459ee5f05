// A kernel that issues one tensor-core instruction as fast as the card can run it. `probes.py`
// defines these macros:
//
//   INSTRUCTION   the instruction's name, with its shape and types
//   OPERANDS      its operands, in which the accumulators are %0 and up, and INPUTS follow them
//   ACCUMULATORS  the asm constraints for one set of accumulators, which is called d
//   COUNT, WORD   how many accumulators a thread has in one set, and their C type
//   INPUTS        the asm constraints for the inputs, which are in the array `in`
//   STEPS         how many instructions a warp, or a warpgroup, issues in one turn
//
// The values do not change, so the card draws little power and keeps its clock. That makes the
// figure a ceiling for real data.

typedef unsigned long long u64;

#ifndef WARPGROUP

// mma.sync has all its operands in registers. Independent sets of accumulators hide its latency.
extern "C" __global__ void __launch_bounds__(256) tensor(WORD *data, int turns) {
    // Each input is loaded by itself. Equal values would be copied between registers in the loop.
    WORD in[12], sets[STEPS][COUNT], sum = 0;
#pragma unroll
    for (int i = 0; i < 12; i++) in[i] = data[threadIdx.x + i];
#pragma unroll
    for (int i = 0; i < STEPS * COUNT; i++) sets[i / COUNT][i % COUNT] = in[0] + i;
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            WORD *d = sets[step];
            asm volatile(INSTRUCTION " " OPERANDS ";" : ACCUMULATORS : INPUTS);
        }
    }
#pragma unroll
    for (int i = 0; i < STEPS * COUNT; i++) sum += sets[i / COUNT][i % COUNT];
    if (sum == 1) *data = 0;  // This keeps the results in use.
}

#else

// Hopper reaches its peak only with wgmma, which four warps issue together. It reads B from shared
// memory: 128 rows of 32 bytes, stored as core matrices of 8 rows by 16 bytes.
extern "C" __global__ void __launch_bounds__(256) tensor(unsigned *data, int turns) {
    __shared__ __align__(128) unsigned tile[128 * 32 / 4];
    unsigned in[4];
#pragma unroll
    for (int i = 0; i < 4; i++) in[i] = data[threadIdx.x + i];
    for (int i = threadIdx.x; i < 128 * 32 / 4; i += blockDim.x) tile[i] = in[0];
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();

    // The descriptor counts in units of 16 bytes. It has the tile's address, the distance between
    // core matrices along K, and their distance along N.
    const u64 address = __cvta_generic_to_shared(tile);
    const u64 descriptor = (address >> 4 & 0x3FFF) | u64(128 / 16) << 16 | u64(256 / 16) << 32;

    WORD d[COUNT], sum = 0;
#pragma unroll
    for (int i = 0; i < COUNT; i++) d[i] = 0;
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) {
        asm volatile("wgmma.fence.sync.aligned;" : ACCUMULATORS::"memory");
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            asm volatile(INSTRUCTION " " OPERANDS ";" : ACCUMULATORS : INPUTS);
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        // While this warpgroup waits, the others on its multiprocessor keep the tensor cores busy.
        asm volatile("wgmma.wait_group.sync.aligned 0;" : ACCUMULATORS::"memory");
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) sum += d[i];
    if (sum == 1) *data = 0;  // This keeps the results in use.
}

#endif
