// A scan in three launches, because work-groups cannot wait for each other: sum each block, scan
// those sums, then scan each block from its own offset. It reads the input twice and writes the
// output once, where scanning first and adding the offsets later would also write it twice.

// The sum of `value` over the work-items before this one. `sums[GROUP - 1]` is then that of all.
uint before_me(uint value, local uint *sums) {
    const uint id = get_local_id(0);
    sums[id] = value;
    for (uint reach = 1; reach < GROUP; reach *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint earlier = id >= reach ? sums[id - reach] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[id] += earlier;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return sums[id] - value;
}

kernel void sum_blocks(uint n, global const uint *x, global uint *totals) {
    local uint sums[GROUP];
    const size_t first = get_group_id(0) * GROUP * EACH + get_local_id(0);
    uint sum = 0;
    for (int i = 0; i < EACH; i++) sum += first + i * GROUP < n ? x[first + i * GROUP] : 0;
    before_me(sum, sums);
    if (get_local_id(0) == 0) totals[get_group_id(0)] = sums[GROUP - 1];
}

// One work-group turns each block's total into the sum of the blocks before it.
kernel void scan_totals(uint blocks, global uint *totals) {
    local uint sums[GROUP];
    const uint each = (blocks + GROUP - 1) / GROUP;
    const uint first = get_local_id(0) * each, end = min(blocks, first + each);
    uint sum = 0;
    for (uint i = first; i < end; i++) sum += totals[i];
    sum = before_me(sum, sums);
    for (uint i = first; i < end; i++) {
        const uint total = totals[i];
        totals[i] = sum;
        sum += total;
    }
}

kernel void scan_blocks(uint n, global const uint *x, global const uint *totals, global uint *y) {
    local uint sums[GROUP];
    const size_t first = get_global_id(0) * EACH;
    uint running[EACH], sum = 0;
    for (int i = 0; i < EACH; i++) running[i] = sum += first + i < n ? x[first + i] : 0;
    const uint offset = totals[get_group_id(0)] + before_me(sum, sums);
    for (int i = 0; i < EACH; i++)
        if (first + i < n) y[first + i] = offset + running[i];
}
