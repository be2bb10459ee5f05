// One total on the device, in one launch. Each work-group publishes its own sum and takes a ticket.
// The one that gets the last ticket knows that all the sums are there, and adds them up. No work-group
// waits for another, and the order of the additions is fixed, so every launch gives the same bits.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define UNROLLED _Pragma("unroll") for
typedef JOIN(REAL, 4) real4;

// Only atomics pass values between running work-groups, and only those of 32 bits are portable.
typedef union {
    REAL value;
    uint words[WORDS];
} Message;

// Makes this work-item's earlier writes visible to other work-groups before its later ones.
// On NVIDIA's cards, `mem_fence` may order them only within the work-group.
void device_fence(void) {
#if PTX
    asm volatile("membar.gl;" ::: "memory");
#else
    mem_fence(CLK_GLOBAL_MEM_FENCE);
#endif
}

// Returns the sum of `value` over the work-group to work-item 0. First 32 work-items each add up a
// part, and then work-item 0 adds up those 32 sums. That needs fewer barriers than a tree.
REAL group_sum(REAL value, local REAL *partial) {
    const uint id = get_local_id(0);
    partial[id] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (id < 32) {
        UNROLLED (uint i = 32; i < GROUP; i += 32)
            if (GROUP % 32 == 0 || id + i < GROUP) value += partial[id + i];
        partial[id] = value;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (id == 0)
        UNROLLED (int i = 1; i < min(GROUP, 32); i++) value += partial[i];
    return value;
}

__attribute__((reqd_work_group_size(GROUP, 1, 1)))
kernel void reduce(uint n, global const REAL *restrict x, global uint *sums, global uint *tickets,
                   global REAL *total) {
    local REAL partial[GROUP];
    local uint ticket;
    const uint id = get_local_id(0), group = get_group_id(0), groups = get_num_groups(0), vectors = n / 4;
    global const real4 *x4 = (global const real4 *)x;

    // A work-item issues LOADS loads before it uses the first, so that many bytes are in flight.
    real4 lanes = 0;
    uint at = group * GROUP * LOADS + id;
    for (; at + (LOADS - 1) * GROUP < vectors; at += groups * GROUP * LOADS) {
        real4 loaded[LOADS];
        UNROLLED (int i = 0; i < LOADS; i++) loaded[i] = x4[at + i * GROUP];
        UNROLLED (int i = 0; i < LOADS; i++) lanes += loaded[i];
    }
    UNROLLED (int i = 0; i < LOADS - 1; i++)
        if (at + i * GROUP < vectors) lanes += x4[at + i * GROUP];
    for (uint i = get_global_id(0); i < n % 4; i += groups * GROUP) lanes.x += x[4 * vectors + i];

    Message message = {.words = {0}};
    message.value = group_sum(lanes.x + lanes.y + lanes.z + lanes.w, partial);
    if (id == 0) {
        UNROLLED (int i = 0; i < WORDS; i++) atomic_xchg(sums + WORDS * group + i, message.words[i]);
        device_fence();
        ticket = atomic_inc(tickets);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (ticket != groups - 1) return;

    device_fence();
    REAL sum = 0;
    for (uint other = id; other < groups; other += GROUP) {
        UNROLLED (int i = 0; i < WORDS; i++) message.words[i] = atomic_or(sums + WORDS * other + i, 0);
        sum += message.value;
    }
    sum = group_sum(sum, partial);
    if (id == 0) {
        *total = sum;
        atomic_xchg(tickets, 0);  // The next launch starts from zero again.
    }
}
