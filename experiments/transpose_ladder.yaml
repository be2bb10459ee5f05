# python -m runner experiment=transpose_ladder
# From a copy to a transpose, one change at a time: do bank conflicts and partition camping matter?
kernel: transpose
variant: [wide, padded, copy, copy_tiled, naive, tiled, diagonal, diagonal_unpadded, coarse, fine]
grids:
  # Multiples of 256, 384 and 512; of 256 only; of 384 only; of none; and a power of two.
  - {only_on: gpu, size: [7680, 7936, 8064, 8160, 8192]}
  - {only_on: cpu, size: [1536, 1792, 1920, 2016, 2048]}
  # Repeated by launches, with nothing flushed between them, and inside the kernel.
  - {only_on: gpu, size: 8192, variant: [copy, naive, tiled, padded], cache: warm, iterations: 16}
  - {only_on: gpu, size: 8192, variant: [copy, naive, tiled, padded], params: {REPEATS: 16}}
  - {only_on: cpu, size: 2048, variant: [copy, naive, tiled, padded], cache: warm, iterations: 16}
  - {only_on: cpu, size: 2048, variant: [copy, naive, tiled, padded], params: {REPEATS: 16}}
answer: answers/transpose_ladder.py:answer
