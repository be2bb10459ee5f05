# Independent MT19937 streams, bit for bit as NumPy's. There are no FLOPs: the rate is numbers.
source: ../../kernels/mersenne_twister/mersenne_twister.cl
dims: [streams, length]
size: 256x16k
args:
  length: {type: int, value: length}
  seeds: {type: uint, shape: [streams], role: in, init: {integers: [0, 4294967296]}}
  numbers: {type: uint, shape: [streams, length], role: out}
global_size: [streams * local_x]
local_size: [224]
items: streams * length
reference:
  numbers: "[np.random.RandomState(s).randint(2**32, size=length, dtype='u4') for s in seeds]"
