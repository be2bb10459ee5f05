# python -m runner experiment=opencl_vs_cuda
# One kernel through both APIs: is a difference in the code, in the launch or in the copies?
kernel: kernels/same_kernel.yaml
variant: [opencl, cuda]
timing: [kernel, wall, system, amortized]
grids:
  - {only_on: gpu, size: [32, 2048]} # One is all launch, and the other all kernel.
  - {only_on: cpu, size: [32, 128]}
answer: answers/opencl_vs_cuda.py:answer
