// A scan that reads its input once, where scan.cl reads it twice. Each work-group publishes its
// block's total, and then looks back at what the groups before it have published to find its offset
// (Merrill and Garland's decoupled look-back).
//
// OpenCL does not promise that one work-group makes progress while another waits for it, so a wait
// without a limit could hang. Here a work-group asks at most PATIENCE times, and then adds up the
// late block by itself (Smith, Levien and Owens's decoupled fallback).

#include "scan.cl"  // for before_me

#define UNROLLED _Pragma("unroll") for
#define BLOCK (GROUP * EACH)
#define VECTORS (EACH / 4)  // for each work-item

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

// The last block may have only `count` elements. These two functions stay within them.
uint4 load_part(global const uint *x, uint at, uint count) {
    return (uint4)(at < count ? x[at] : 0, at + 1 < count ? x[at + 1] : 0,
                   at + 2 < count ? x[at + 2] : 0, at + 3 < count ? x[at + 3] : 0);
}

void store_part(global uint *y, uint at, uint count, uint4 values) {
    if (at < count) y[at] = values.x;
    if (at + 1 < count) y[at + 1] = values.y;
    if (at + 2 < count) y[at + 2] = values.z;
}

__attribute__((reqd_work_group_size(GROUP, 1, 1)))
kernel void scan_once(uint n, global const uint *restrict x, global uint *restrict y,
                      global uint *states, global uint *started) {
    local uint totals[BLOCK / 4], sums[GROUP], ticket, nearest, offset;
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

    // Neighbouring work-items load neighbouring vectors, and scan each one in registers. Only the
    // vectors' totals go through local memory.
    uint4 values[VECTORS];
    if (count == BLOCK) {
        UNROLLED (int i = 0; i < VECTORS; i++) values[i] = ((global const uint4 *)(x + first))[i * GROUP + id];
    } else {
        UNROLLED (int i = 0; i < VECTORS; i++) values[i] = load_part(x + first, 4 * (i * GROUP + id), count);
    }
    UNROLLED (int i = 0; i < VECTORS; i++) {
        values[i].y += values[i].x, values[i].z += values[i].y, values[i].w += values[i].z;
        totals[i * GROUP + id] = values[i].w;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // Each work-item takes VECTORS totals in a row, and replaces each with the sum of those before it
    // in the block. If VECTORS is odd, these accesses have no bank conflicts.
    local uint *mine = totals + id * VECTORS;
    uint sum = 0;
    UNROLLED (int i = 0; i < VECTORS; i++) sum += mine[i];
    uint running = before_me(sum, sums);
    if (id == 0) publish(states + 2 * block, OWN_TOTAL, sums[GROUP - 1]);
    UNROLLED (int i = 0; i < VECTORS; i++) {
        const uint total = mine[i];
        mine[i] = running;
        running += total;
    }

    const uint share = look_back(block, x, states, &nearest);
    if (share) atomic_add(&offset, share);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (id == 0) publish(states + 2 * block, RUNNING_TOTAL, offset + sums[GROUP - 1]);

    UNROLLED (int i = 0; i < VECTORS; i++) {
        const uint at = 4 * (i * GROUP + id);
        const uint4 scanned = values[i] + (offset + totals[i * GROUP + id]);
        if (at + 3 < count) *(global uint4 *)(y + first + at) = scanned;
        else store_part(y + first, at, count, scanned);
    }
}
