# spin.yaml in CUDA: launched by the runner, and launched by a call.
source: spin.cu
dims: [duration_ns]
size: 2000
args:
  duration_ns: {type: ulong, value: duration_ns}

variants:
  kernel: {global_size: [1], local_size: [1]}
  call: {call: "spin.py:spin"}
