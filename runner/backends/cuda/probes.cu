// Kernels that reach a card's ceilings without its tensor cores.

__device__ size_t thread_index() { return (size_t)blockIdx.x * blockDim.x + threadIdx.x; }

// Twelve independent chains hide the latency of a multiply-add. Every chain starts from loaded
// data and ends in a store, so none can be folded away.
template <typename T>
__device__ void multiply_add(T *data, T scale, int turns) {
    T x[12], sum = 0;
#pragma unroll
    for (int i = 0; i < 12; i++) x[i] = data[thread_index()] + i;
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) {
#pragma unroll
        for (int step = 0; step < 16 * 12; step++) x[step % 12] = x[step % 12] * scale + scale;
    }
#pragma unroll
    for (int i = 0; i < 12; i++) sum += x[i];
    data[thread_index()] = sum;
}

extern "C" __global__ void multiply_add_float(float *data, float scale, int turns) {
    multiply_add<float>(data, scale, turns);
}

extern "C" __global__ void multiply_add_double(double *data, float scale, int turns) {
    multiply_add<double>(data, scale, turns);
}

__device__ uint4 add(uint4 a, uint4 b) {
    return make_uint4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

extern "C" __global__ void memory_copy(const uint4 *in, uint4 *out) {
    out[thread_index()] = in[thread_index()];
}

extern "C" __global__ void memory_read(const uint4 *in, uint4 *out) {
    const uint4 words = in[thread_index()];
    if (min(min(words.x, words.y), min(words.z, words.w)) == 0) out[0] = words;
}

extern "C" __global__ void memory_update(const uint4 *in, uint4 *out) {
    out[thread_index()] = add(out[thread_index()], make_uint4(1, 1, 1, 1));
}

extern "C" __global__ void memory_add(const uint4 *in, uint4 *out) {
    out[thread_index()] = add(out[thread_index()], in[thread_index()]);
}
