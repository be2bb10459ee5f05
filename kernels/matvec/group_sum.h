// The sum of `value` over a work-group of GROUP work-items, of any number. Work-item 0 gets it.
REAL group_sum(REAL value, local REAL *partial) {
    const int id = get_local_id(0);
    partial[id] = value;
    for (int left = GROUP; left > 1; left = (left + 1) / 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < left / 2) partial[id] += partial[id + (left + 1) / 2];
    }
    return partial[id];
}
