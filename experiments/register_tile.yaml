# python -m runner experiment=register_tile
# Why a larger register tile makes the matmul faster, and then much slower.
kernel: kernels/register_tile.yaml
grids:
  - {only_on: gpu, size: 4096, params: {TILE: [1, 2, 4, 6, 8, 12, 16, 20]}}
  - {only_on: cpu, size: 768, params: {TILE: [1, 2, 3, 4, 6, 8, 12]}}
answer: answers/register_tile.py:answer
