// A breadth-first search with a frontier: the list of the vertices that the last level found. Each
// launch visits only those, so the whole search follows each edge once. A kernel that tested every
// vertex at every level would need no list, but would read the whole graph's depths each time.

#define UNREACHED (-1)

// The search starts at vertex 0.
kernel void start(int n, global int *depths, global int *frontier, global int *found) {
    const size_t vertex = get_global_id(0);
    if (vertex < n) depths[vertex] = vertex == 0 ? 0 : UNREACHED;
    if (vertex == 0) {
        frontier[0] = 0;
        *found = 1;
    }
}

// One work-item follows one edge. `frontier[first]` to `frontier[end - 1]` are the last level's
// vertices, and this level's are appended behind them.
kernel void expand(int first, int end, int depth, global const int *neighbours, global int *depths,
                   global int *frontier, global int *found) {
    const size_t place = first + get_global_id(0) / DEGREE;
    if (place >= end) return;
    const int target = neighbours[(size_t)frontier[place] * DEGREE + get_global_id(0) % DEGREE];
    // Several edges can lead to one vertex. Only the work-item that wins the exchange lists it.
    if (atomic_cmpxchg(depths + target, UNREACHED, depth) == UNREACHED)
        frontier[atomic_inc(found)] = target;
}
