# python -m runner experiment=timer_scopes
# One matmul has many GFLOPS figures. They differ in what the timer covers.
kernel: matmul
timing: [kernel, wall, system, amortized]
iterations: [1, 16, 256]
host_memory: [pinned, pageable]
grids:
  - {only_on: gpu, size: 2048}
  - {only_on: cpu, size: 512}
answer: answers/timer_scopes.py:answer
