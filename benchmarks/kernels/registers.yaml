# Kernels with few registers, with many, and with too many. registers.py measures them.
iterations: 1
warmup: 0
grids:
  - {kernel: matmul, variant: [blocked_gpu, naive, tiled], size: 1024}
  - {kernel: [saxpy, scan, reduce], size: 64k}
  - {kernel: [conv2d, mersenne_twister], size: 128}
  - {kernel: ../../experiments/kernels/register_tile.yaml, size: 576, params: {TILE: [8, 12, 16, 17, 18]}}
