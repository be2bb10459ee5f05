// A scan that reads its input once, where scan.cl reads it twice. Each work-group publishes its
// block's total, and then looks back at what the groups before it have published to find its offset
// (Merrill and Garland's decoupled look-back).
//
// OpenCL does not promise that one work-group makes progress while another waits for it, so a wait
// without a limit could hang. Here a work-group asks at most PATIENCE times, and then adds up the
// late block by itself (Smith, Levien and Owens's decoupled fallback).

#include "scan.cl"  // for before_me

#define BLOCK (GROUP * EACH)

// What a block has published: nothing, its own total, or the total of it and all blocks before it.
enum { NOTHING, OWN_TOTAL, RUNNING_TOTAL };

// Only atomics pass values between running work-groups, and only those of 32 bits are portable. So
// a total travels as two halves. Each carries its kind, and a reader can tell if they belong together.
void publish(global uint *state, uint kind, uint total) {
    atomic_xchg(state, kind << 16 | (total & 0xffff));
    atomic_xchg(state + 1, kind << 16 | total >> 16);
}

uint poll(global uint *state, uint *total) {
    for (int tries = 0; tries < PATIENCE; tries++) {
        const uint low = atomic_or(state, 0), high = atomic_or(state + 1, 0);
        *total = high << 16 | (low & 0xffff);
        if (low >> 16 != NOTHING && low >> 16 == high >> 16) return low >> 16;
    }
    return NOTHING;
}

// Returns this work-item's share of the sum of all the blocks before `block`. In each turn, one
// work-item polls each of the WINDOW nearest blocks that are not yet counted.
uint look_back(uint block, global const uint *x, global uint *states, local uint *nearest) {
    const uint id = get_local_id(0);
    uint share = 0;
    for (uint left = block; left > 0;) {
        const uint window = min(left, (uint)min(WINDOW, GROUP));
        uint total = 0, kind = OWN_TOTAL;
        if (id == 0) *nearest = window << 2 | OWN_TOTAL;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < window) kind = poll(states + 2 * (left - 1 - id), &total);
        if (kind != OWN_TOTAL) atomic_min(nearest, id << 2 | kind);
        barrier(CLK_LOCAL_MEM_FENCE);
        // The nearest `plain` blocks gave their own totals. `ending` is what the next one gave.
        const uint plain = *nearest >> 2, ending = *nearest & 3;
        barrier(CLK_LOCAL_MEM_FENCE);

        if (id < plain || (id == plain && ending == RUNNING_TOTAL)) share += total;
        left = ending == RUNNING_TOTAL ? 0 : left - plain;
        if (ending == NOTHING) {
            left--;
            for (int i = 0; i < EACH; i++) share += x[(size_t)left * BLOCK + i * GROUP + id];
        }
    }
    return share;
}

kernel void clear_states(uint blocks, global uint *states, global uint *started) {
    if (get_global_id(0) < 2 * blocks) states[get_global_id(0)] = NOTHING;
    if (get_global_id(0) == 0) *started = 0;
}

kernel void scan_once(uint n, global const uint *restrict x, global uint *restrict y,
                      global uint *states, global uint *started) {
    local uint values[BLOCK], sums[GROUP], ticket, nearest, offset;
    const uint id = get_local_id(0);

    // Blocks are handed out in the order in which work-groups start, which need not be the order of
    // their ids. So every earlier block is at least under way.
    if (id == 0) {
        ticket = atomic_inc(started);
        offset = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint block = ticket;
    const size_t first = (size_t)block * BLOCK;
    const uint count = min((size_t)BLOCK, n - first);

    // Neighbouring work-items load neighbouring elements. Each then takes EACH in a row from local
    // memory, and with an odd EACH they do so without bank conflicts.
    #pragma unroll
    for (uint i = 0; i < BLOCK; i += GROUP) values[i + id] = i + id < count ? x[first + i + id] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint sum = 0;
    for (int i = 0; i < EACH; i++) sum += values[id * EACH + i];
    uint running = before_me(sum, sums);
    if (id == 0) publish(states + 2 * block, OWN_TOTAL, sums[GROUP - 1]);

    const uint share = look_back(block, x, states, &nearest);
    if (share) atomic_add(&offset, share);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (id == 0) publish(states + 2 * block, RUNNING_TOTAL, offset + sums[GROUP - 1]);

    running += offset;
    for (int i = 0; i < EACH; i++) values[id * EACH + i] = running += values[id * EACH + i];
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll
    for (uint i = 0; i < BLOCK; i += GROUP)
        if (i + id < count) y[first + i + id] = values[i + id];
}
