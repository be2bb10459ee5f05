// CUB's algorithms for a whole device, behind one C function that cub.py calls. They are host code,
// so nvcc builds this file, once for each ALGORITHM and type of ELEMENT.

#include <cub/device/device_histogram.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>

template <class T>
cudaError_t sum(void *space, size_t &bytes, const T *in, void *out, unsigned n, cudaStream_t stream) {
    return cub::DeviceReduce::Sum(space, bytes, in, (T *)out, n, stream);
}

template <class T>
cudaError_t scan(void *space, size_t &bytes, const T *in, void *out, unsigned n, cudaStream_t stream) {
    return cub::DeviceScan::InclusiveSum(space, bytes, in, (T *)out, n, stream);
}

// The 257 levels from 0 to 256 are the edges of 256 bins.
template <class T>
cudaError_t histogram(void *space, size_t &bytes, const T *in, void *out, long long n,
                      cudaStream_t stream) {
    return cub::DeviceHistogram::HistogramEven(space, bytes, in, (unsigned *)out, 257, 0, 256, n, stream);
}

// Returns null, or what went wrong. CUB says how much workspace it needs when it is given none. The
// workspace is kept, so only a call that needs more than all before it allocates.
extern "C" __attribute__((visibility("default")))
const char *run(const ELEMENT *in, void *out, unsigned n, cudaStream_t stream) {
    static void *space = nullptr;
    static size_t allocated = 0;
    size_t bytes = 0;
    cudaError_t status = ALGORITHM(nullptr, bytes, in, out, n, stream);
    if (!status && bytes > allocated) {
        cudaFree(space);
        space = nullptr;
        status = cudaMalloc(&space, bytes);
        allocated = status ? 0 : bytes;
    }
    if (!status) status = ALGORITHM(space, bytes, in, out, n, stream);
    return status ? cudaGetErrorString(status) : nullptr;
}
