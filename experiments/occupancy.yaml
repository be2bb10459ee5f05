# python -m runner experiment=occupancy
# A work-item for each row or for each pixel, on every device, and whether repeats really run.
kernel: fill
size: 1800x1000
device: all
grids:
  - {variant: per_row, local_size: [1, 8, 64, 256]}
  - {variant: per_pixel, local_size: [1x1, 8x8, 16x16, 64x4, 256x1, 1x64]}
  - {only_on: gpu, variant: all, params: {REPEATS: [1, 100, 200], ACCUMULATE: [0, 1]}}
  - {only_on: cpu, variant: all, params: {REPEATS: [1, 32, 64], ACCUMULATE: [0, 1]}}
answer: answers/occupancy.py:answer
