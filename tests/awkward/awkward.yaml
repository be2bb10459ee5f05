# Correct kernels that are awkward to judge. Each must be verified with no tolerance given.
# benchmarks/planted_faults.py edits their sources to make wrong ones.
dims: [n]
size: 64k
args:
  n: {type: int, value: n}
  x: {type: float, shape: [n], role: in}
  y: {type: float, shape: [n], role: out}
global_size: [n]
local_size: [64]

variants:
  # Cancellation
  one_minus_cos:
    source: one_minus_cos.cl
    reference: {y: 2 * np.sin(x / 2) ** 2}
  sagitta:
    source: sagitta.cl
    args: {x: {init: {uniform: [-0.05, 0.05]}}}
    reference: {y: 6000 * (1 - np.cos(x))}
  exp_minus_one:
    source: exp_minus_one.cl
    reference: {y: np.expm1(x)}
  elu:
    source: elu.cl
    args: {x: {init: {normal: [0, 0.01]}}}
    reference: {y: "np.where(x > 0, x, np.expm1(x))"}
  close_difference:
    source: close_difference.cl
    args:
      x: {init: {uniform: [1000, 1001]}}
      z: {type: float, shape: [n], role: in, init: {uniform: [1000, 1001]}}
    reference: {y: 1.1 * (x - z)}
  one_pass_variance:
    source: one_pass_variance.cl
    size: 4k
    args: {x: {shape: [n, 64], init: {normal: [20, 1]}}}
    reference: {y: (x * x).mean(1) - x.mean(1) ** 2}
  laplacian:
    source: laplacian.cl
    size: 4k
    args: {x: {shape: [n + 2], init: "host.py:smooth_field"}}
    reference: {y: "0.7 * np.diff(x, 2)"}
  centred_sum:
    source: centred_sum.cl
    args: {x: {init: "host.py:centred"}, y: {shape: [1]}}
    global_size: [1]
    local_size: [1]
    reference: {y: x.sum()}
  quadratic_root:
    source: quadratic_root.cl
    reference: {y: -x / (2 + np.sqrt(4 - x))}
  black_scholes:
    source: black_scholes.cl
    args:
      x: {init: {uniform: [5, 30]}}
      z: {type: float, shape: [n], role: in, init: {uniform: [1, 100]}}
    reference: host.py:black_scholes
  gelu:
    source: gelu.cl
    args: {x: {init: {normal: [0, 3]}}}
    reference: {y: x / (1 + np.exp(-2 * 0.79788456 * (x + 0.044715 * x**3)))}
  layer_norm:
    source: layer_norm.cl
    size: 256
    args: {x: {shape: [n, 512], init: {normal: [5, 1]}}, y: {shape: [n, 512]}}
    reference: host.py:layer_norm
  fourier:
    source: fourier.cl
    size: 256
    args: {x: {type: float2, init: "host.py:tone"}, y: {type: float2}}
    reference: {y: "np.fft.fft(x[:, 0] + 1j * x[:, 1])"}
  cross_product:
    source: cross_product.cl
    args:
      x: {type: float3, init: {uniform: [10, 10.1]}}
      y: {type: float3}
      z: {type: float3, shape: [n], role: in, init: {uniform: [10, 10.1]}}
    reference: {y: "np.cross(x, z)"}
  triple_root:
    source: triple_root.cl
    args: {x: {init: {uniform: [0, 2]}}}
    reference: {y: (x - 1) ** 3}
  double_difference:
    source: double_difference.cl
    args: {x: {type: double}, y: {type: double}}
    reference: {y: 2e-4 * x + 1e-8}

  # Wide ranges
  wide_exp:
    source: wide_exp.cl
    args: {x: {init: {uniform: [-80, 68]}}}
    reference: {y: np.exp(1.3 * x)}
  softmax:
    source: softmax.cl
    size: 256
    args: {x: {shape: [n, 256], init: {normal: [0, 12]}}, y: {shape: [n, 256]}}
    reference: host.py:softmax
  lennard_jones:
    source: lennard_jones.cl
    size: 2k
    args:
      x: {type: float3, init: {uniform: [0, 10]}}
      y: {type: float3}
      neighbours: {type: int, shape: [n, 64], role: in, init: "host.py:others"}
    reference: host.py:lennard_jones
  masked_scores:
    source: masked_scores.cl
    reference: {y: "0.125 * x - 1e4 * (np.arange(n) % 4 > 0)"}
  scaled_rows:
    source: scaled_rows.cl
    size: 4k
    args:
      x: {shape: [n, 256], init: "host.py:scaled_rows"}
      z: {type: float, shape: [256], role: in}
    reference: {y: x @ z}
  long_product:
    source: long_product.cl
    size: 1k
    args: {x: {shape: [n, 256], init: {uniform: [0.5, 1.6]}}}
    reference: {y: x.prod(1)}
  gaussian_tail:
    source: gaussian_tail.cl
    args: {x: {init: {uniform: [-28, 28]}}}
    reference: {y: np.exp(-0.5 * x * x)}
  softplus:
    source: softplus.cl
    args: {x: {init: {uniform: [-60, 60]}}}
    reference: {y: "np.logaddexp(0, x)"}

  # Long serial sums
  serial_mean:
    source: serial_mean.cl
    size: 1M
    args: {x: {init: {uniform: [0, 1]}}, y: {shape: [1]}}
    global_size: [1]
    local_size: [1]
    reference: {y: x.mean()}
  serial_dot:
    source: serial_dot.cl
    size: 1M
    args:
      y: {shape: [1]}
      z: {type: float, shape: [n], role: in}
    global_size: [1]
    local_size: [1]
    reference: {y: x @ z}
  serial_norm:
    source: serial_norm.cl
    size: 256k
    args: {y: {shape: [1]}}
    global_size: [1]
    local_size: [1]
    reference: {y: np.linalg.norm(x)}
  random_walk:
    source: random_walk.cl
    size: 256k
    global_size: [1]
    local_size: [1]
    reference: {y: "np.cumsum(x, dtype=np.float64)"}
  running_total:
    source: running_total.cl
    size: 1M
    args: {x: {init: {uniform: [0, 1]}}}
    global_size: [1]
    local_size: [1]
    reference: {y: np.cumsum(x)}
  leaky_filter:
    source: leaky_filter.cl
    size: 32k
    global_size: [1]
    local_size: [1]
    reference: host.py:leaky_filter
  atomic_sum:
    source: atomic_sum.cl
    size: 512
    args: {x: {shape: [64 * n]}, y: {shape: [1], role: inout}}
    reference: {y: y + x.sum()}
  pendulums:
    source: pendulums.cl
    size: 1k
    structs: {Pendulum: {angle: float, speed: float, swings: int}}
    args: {x: {init: {uniform: [1, 2]}}, y: {type: Pendulum, role: inout}}
    reference: host.py:pendulums
  small_update:
    source: small_update.cl
    args: {y: {role: inout, init: {uniform: [200, 300]}}}
    reference: {y: y + 0.01 * x}

  # Poles and the edges of domains
  tangent:
    source: tangent.cl
    size: 256k
    args: {x: {init: {uniform: [-10, 10]}}}
    reference: {y: np.tan(1.7 * x + 0.3)}
  hyperbola:
    source: hyperbola.cl
    size: 256k
    args: {x: {init: {uniform: [0.29, 0.31]}}}
    reference: {y: 1 / (3 * (x - 0.3))}
  log_distance:
    source: log_distance.cl
    args: {z: {type: float, shape: [n], role: in}}
    reference: {y: np.log(abs(3 * x * z - 0.1))}
  hemisphere:
    source: hemisphere.cl
    args:
      x: {init: {uniform: [0.599, 0.601]}}
      z: {type: float, shape: [n], role: in, init: {uniform: [0.799, 0.801]}}
    reference: {y: np.sqrt(1 - (z * z + x * x))}

  # Ties
  quantize:
    source: quantize.cl
    size: 256k
    args: {y: {type: int}}
    reference: {y: np.floor(x / (1 / 2047.3) + 0.5)}
  float_histogram:
    source: float_histogram.cl
    size: 1M
    args: {x: {init: {uniform: [0.1, 1]}}, y: {type: int, shape: [300], role: inout, init: zeros}}
    reference: {y: "np.bincount((333 * x - 33.3).astype(int).clip(0, 299), minlength=300)"}
  nearest_centre:
    source: nearest_centre.cl
    args:
      x: {type: float2, init: {uniform: [0, 100]}}
      y: {type: int}
      z: {type: float2, shape: [16], role: in, init: {uniform: [50, 50.1]}}
    reference: {y: "np.linalg.norm(x[:, None] - z, axis=2).argmin(1)"}
  inside_circle:
    source: inside_circle.cl
    args:
      x: {init: {uniform: [0.599, 0.601]}}
      y: {type: uchar}
      z: {type: float, shape: [n], role: in, init: {uniform: [0.799, 0.801]}}
    reference: {y: "np.hypot(x, z) < 1"}
  wrapped_phase:
    source: wrapped_phase.cl
    size: 256k
    args: {x: {init: {uniform: [0, 100]}}}
    reference: {y: x / (1 / 37.7) % 1}

  # Integers that wrap
  murmur:
    source: murmur.cl
    args: {x: {type: uint, init: {integers: [0, 4294967296]}}, y: {type: uint}}
    reference: host.py:murmur
  splitmix:
    source: splitmix.cl
    args: {x: {type: ulong}, y: {type: ulong}}
    reference: host.py:splitmix
  checksum:
    source: checksum.cl
    args: {x: {type: int}, y: {type: int, shape: [1]}}
    global_size: [1]
    local_size: [1]
    reference: {y: "(x * x * np.arange(1, n + 1)).sum().astype(np.int32)"}

  # Other types
  byte_edges:
    source: byte_edges.cl
    args: {x: {type: uchar, shape: [n + 2], init: {integers: [240, 256]}}}
    reference: {y: "0.3 * x[:-2] + 0.4 * x[1:-1] - 0.7 * x[2:]"}
  integer_dot:
    source: integer_dot.cl
    size: 4k
    args:
      x: {type: short, shape: [n, 256], init: {integers: [-30000, 30000]}}
      z: {type: short, shape: [100], role: in}
      order: {type: int, shape: [256], role: in, init: {integers: [0, 100]}}
    reference: {y: "0.1 * x @ z[order]"}
  image_sharpen:
    source: image_sharpen.cl
    size: 4k
    args:
      x: {type: image2d_t, pixel: uchar4, normalized: true, shape: [n // 64, 64]}
      y: {type: float4, shape: [n // 64, 64]}
    constraints: [n % 64 == 0]
    reference: host.py:image_sharpen
  half_sums:
    source: half_sums.cl
    size: 1k
    args: {x: {type: half, shape: [512, n]}, y: {type: half}}
    reference: {y: x.sum(0)}
  modulation:
    source: modulation.cl
    size: 16k
    reference: {y: x * np.sin(0.01 * np.arange(n))}
  sine_table:
    source: sine_table.cl
    size: 16k
    args: {x: null}
    reference: {y: np.sin(0.01 * np.arange(n))}

  # Time that depends on the data
  collatz:
    source: collatz.cl
    size: 8k
    args: {x: {type: int, init: {integers: [1, 100000]}}, y: {type: int}}
    reference: host.py:collatz
  first_above:
    source: first_above.cl
    size: 1M
    args: {x: {init: {uniform: [0, 1]}}, y: {type: int, shape: [1]}}
    global_size: [1]
    local_size: [1]
    reference: {y: "np.append(x > 0.9999, True).argmax()"}
  slow_when_small:
    source: slow_when_small.cl
    size: 16k
    args: {x: {init: {uniform: [0, 1]}}}
    constraints: [n >= 256]
    reference: {y: "0.5 + (x - 0.5) * 0.5 ** (4 if x[:256].max() > 0.95 else 400)"}
  newton_root:
    source: newton_root.cl
    args: {x: {init: {uniform: [0.001, 1000000]}}}
    reference: {y: np.sqrt(x)}
  insertion_sort:
    source: insertion_sort.cl
    size: 2k
    args: {x: null, y: {shape: [n, 32], role: inout}}
    reference: {y: np.sort(y)}
