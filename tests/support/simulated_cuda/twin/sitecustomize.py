"""With this folder on PYTHONPATH, a worker lists OpenCL's first device as the simulated card.

A real card is reached like that: OpenCL lists it, and CUDA finds it by its PCI address.
"""

import sys
from dataclasses import replace

if "-P" in sys.orig_argv:  # Only the runner's child processes start with this option.
    from runner.backends import load_backend

    load_backend()
    from runner.backends.opencl import devices

    describe = devices._describe

    def describe_twin(*arguments):
        device = describe(*arguments)
        if device.id != "0:0":
            return device
        card = {"kind": "gpu", "hardware": "pci 0000:3b:00.0", "compute_capability": 90}
        return replace(device, **card, local_bytes=48 * 1024, cache_bytes=2**20)

    devices._describe = describe_twin
