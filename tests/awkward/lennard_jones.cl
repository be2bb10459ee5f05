// Forces from 64 neighbours. A few close pairs dwarf the rest, and the terms cancel.
kernel void lennard_jones(int n, global const float3 *x, global float3 *y, global const int *neighbours) {
    const int i = get_global_id(0);
    if (i >= n) return;
    float3 force = 0;
    for (int j = 0; j < 64; j++) {
        const float3 apart = x[i] - x[neighbours[i * 64 + j]];
        const float r2inv = 1.0f / dot(apart, apart), r6inv = r2inv * r2inv * r2inv;
        force += apart * (r2inv * r6inv * (1.5f * r6inv - 2.0f));
    }
    y[i] = force;
}
