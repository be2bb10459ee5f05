"""A typical GPU and a typical CPU, for planning a sweep on a machine that has no device.

A cluster's login node uses them to list the points and estimate their costs, never to measure.
"""

from dataclasses import replace

from runner.results.device import Ceilings, Device

_GPU = Device(
    id="",
    name="a typical GPU",
    kind="gpu",
    platform="",
    driver="",
    opencl="",
    hardware="",
    bundled=False,
    compute_units=100,
    clock_mhz=0,
    lanes=None,
    vector_bytes=4,
    fp64=True,
    max_work_group=1024,
    max_work_items=(1024, 1024, 64),
    local_bytes=2**16,
    constant_bytes=2**16,
    max_buffer_bytes=2**35,
    global_bytes=2**37,
    cache_bytes=2**27,
)
DEVICES = {
    "gpu": _GPU,
    "cpu": replace(_GPU, name="a typical CPU", kind="cpu", compute_units=16, vector_bytes=32),
}
# The rates that an ordinary kernel reaches, well under a device's peak. They are used to compare
# the costs of points, so their ratios matter more than their values.
RATES = {
    "gpu": Ceilings(10_000, None, 1000, 10, 10, None),
    "cpu": Ceilings(100, None, 20, 10, 10, None),
}
