// With nvcc, a kernel gets these names from the host's C library. NVRTC has no such library.
#include <cuda/std/cfloat>
#include <cuda/std/climits>
#include <cuda/std/cstdint>

typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef long ssize_t;

#ifndef INFINITY
#define INFINITY __builtin_bit_cast(float, 0x7F800000)
#endif
#ifndef NAN
#define NAN __builtin_bit_cast(float, 0x7FC00000)
#endif
#ifndef offsetof
#define offsetof(type, field) ((size_t)__INTADDR__(&((type *)0)->field))
#endif
#ifndef CUDART_VERSION
#define CUDART_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#endif
#ifndef CUDA_VERSION
#define CUDA_VERSION CUDART_VERSION
#endif
#ifndef M_PI
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#endif

namespace std {
template <class Runner_T>
__device__ constexpr const Runner_T &min(const Runner_T &runner_a, const Runner_T &runner_b) {
    return runner_b < runner_a ? runner_b : runner_a;
}
template <class Runner_T>
__device__ constexpr const Runner_T &max(const Runner_T &runner_a, const Runner_T &runner_b) {
    return runner_a < runner_b ? runner_b : runner_a;
}
}
