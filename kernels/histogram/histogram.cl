// Privatisation. With one set of bins, every work-item of the device queues for the same 256
// counters. With a set for each work-group in local memory, only 256 global atomics are left for
// each group.

kernel void shared_bins(uint n, global const uchar *data, global uint *bins) {
    if (get_global_id(0) < n) atomic_inc(bins + data[get_global_id(0)]);
}

kernel void private_bins(uint n, global const uchar *data, global uint *bins) {
    local uint own[256];
    for (uint bin = get_local_id(0); bin < 256; bin += get_local_size(0)) own[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (size_t i = get_global_id(0); i < n / 4; i += get_global_size(0)) {
        const uchar4 four = ((global const uchar4 *)data)[i];
        atomic_inc(own + four.x), atomic_inc(own + four.y);
        atomic_inc(own + four.z), atomic_inc(own + four.w);
    }
    if (get_global_id(0) == 0)
        for (uint i = n / 4 * 4; i < n; i++) atomic_inc(own + data[i]);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint bin = get_local_id(0); bin < 256; bin += get_local_size(0))
        if (own[bin]) atomic_add(bins + bin, own[bin]);
}
