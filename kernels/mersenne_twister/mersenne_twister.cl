// Parallelism inside a recurrence. In MT19937, word k + 624 needs words k, k + 1 and k + 397, so
// 227 words in a row do not depend on each other. A work-group keeps one stream's last words in a
// ring in local memory, and makes a batch of them between two barriers.

#define STATE 624
#define MIDDLE 397
#define BATCH 224  // at most STATE - MIDDLE
#define RING 1024  // at least STATE + BATCH

kernel void mersenne_twister(int length, global const uint *seeds, global uint *numbers) {
    local uint ring[RING];
    const uint id = get_local_id(0);
    numbers += get_group_id(0) * length;

    if (id == 0) {
        uint word = seeds[get_group_id(0)];
        for (uint k = 0; k < STATE; k++) {
            ring[k] = word;
            word = 1812433253u * (word ^ word >> 30) + k + 1;
        }
    }

    for (uint start = 0; start < length; start += BATCH) {
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint k = start + id; k < min(start + BATCH, (uint)length); k += get_local_size(0)) {
            const uint joined = (ring[k % RING] & 0x80000000u) | (ring[(k + 1) % RING] & 0x7FFFFFFFu);
            uint word = ring[(k + MIDDLE) % RING] ^ joined >> 1 ^ (joined & 1) * 0x9908B0DFu;
            ring[(k + STATE) % RING] = word;

            word ^= word >> 11;
            word ^= word << 7 & 0x9D2C5680u;
            word ^= word << 15 & 0xEFC60000u;
            numbers[k] = word ^ word >> 18;
        }
    }
}
