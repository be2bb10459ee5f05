// The few words of OpenCL C that kernels/matmul/tiled.cl uses, in CUDA's terms. With this in front
// of it, CUDA compiles that file unchanged, so both APIs run the same text.

#define kernel extern "C" __attribute__((__global__))
#undef __global__  // This macro contains the word `global`, which the next line removes.
#define global
#define local __shared__
#define barrier(fence) __syncthreads()

__device__ inline size_t get_local_id(int axis) { return axis == 0 ? threadIdx.x : threadIdx.y; }

__device__ inline size_t get_global_id(int axis) {
    return (size_t)(axis == 0 ? blockIdx.x * blockDim.x : blockIdx.y * blockDim.y) + get_local_id(axis);
}
