# y = A x, row-major. Each element of A is used once, so memory sets the ceiling.
dims: [m, n]
size: 4096
args:
  m: {type: int, value: m}
  n: {type: int, value: n}
  a: {type: real, shape: [m, n], role: in}
  x: {type: real, shape: [n], role: in}
  y: {type: real, shape: [m], role: out}
defines: {GROUP: local_x}
flops: 2 * m * n
reference: {y: a @ x}

variants:
  tuned:
    source: ../../kernels/matvec/tuned.cl
    params:
      ROWS: [4, 1, 2, 8] # for each work-group
    defines:
      WIDTH: min(16, min(64, max(16, vector_bytes)) // itemsize)
    global_size: ["cdiv(m, ROWS) * local_x"]
    local_size: [1 if device_kind == 'cpu' else 128] # a CPU's lanes are in its vectors

  item_per_row:
    source: ../../kernels/matvec/item_per_row.cl
    global_size: [m]
    local_size: [64]

  group_per_row:
    source: ../../kernels/matvec/group_per_row.cl
    global_size: [m * local_x]
    local_size: [64]

  cublas:
    rival: true
    backend: cuda
    dtypes: [float, double]
    call: ../../kernels/libraries/cublas.py:matvec

  clblast:
    rival: true
    dtypes: [float, double]
    call: ../../kernels/libraries/clblast.py:matvec
    args: {y: {role: inout, init: zeros}} # It adds 0 × y, so y must not start as NaN
