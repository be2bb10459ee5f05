// This aligns every local array to 16 bytes. NVIDIA's OpenCL driver keeps the first bytes of local
// memory for itself, so an array of floats otherwise starts at byte 4. Its compiler then cannot read
// four neighbouring floats with one instruction, as it does in CUDA.

#define local __attribute__((aligned(16))) __local
