# python -m runner experiment=matvec_crossover
# From which size does the device beat the host, with and without the copies?
baseline: numpy
kernel: matvec
grids:
  - {only_on: gpu, size: "pow2:32:16k"}
  - {only_on: cpu, size: "pow2:32:8k"}
  - {variant: [item_per_row, group_per_row], size: [8192, 8193]}
  - {size: [8193, 1M]} # 1M x 1M is 4 TiB, past any device's limit
  - {only_on: gpu, kernel: matmul, size: "pow2:32:4k"}
  - {only_on: cpu, kernel: matmul, size: "pow2:32:2k"}
answer: answers/matvec_crossover.py:answer
