// A reduction with a fixed grid. Each work-item first sums many elements by itself, eight at a
// time and with no barrier, so the tree in local memory is paid once for a work-group, not once
// for every few hundred elements.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(REAL, 4) real4;

kernel void reduce(uint n, global const REAL *x, global REAL *sums, local REAL *partial) {
    const uint id = get_local_id(0), items = get_local_size(0), vectors = n / 4;
    const uint share = (vectors + get_num_groups(0) - 1) / get_num_groups(0);
    const uint end = min(vectors, share * (uint)(get_group_id(0) + 1));
    global const real4 *x4 = (global const real4 *)x;

    real4 even = 0, odd = 0;
    uint i = share * get_group_id(0) + id;
    for (; i + items < end; i += 2 * items) even += x4[i], odd += x4[i + items];
    if (i < end) even += x4[i];
    even += odd;
    partial[id] = even.x + even.y + even.z + even.w;
    if (get_global_id(0) == 0)
        for (i = 4 * vectors; i < n; i++) partial[0] += x[i];

    for (uint left = items; left > 1; left = (left + 1) / 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < left / 2) partial[id] += partial[id + (left + 1) / 2];
    }
    if (id == 0) sums[get_group_id(0)] = partial[0];
}
