"""Devices, builds, buffers and launches. Importing this package prepares the OpenCL loader."""

import os
import sys
from pathlib import Path

BUNDLED_RUNTIME = Path(sys.prefix, "lib", "libintelocl.so")  # from the `cpu` extra

# pyopencl's cache of binaries loses argument info, and a killed worker would leave it locked.
os.environ["PYOPENCL_NO_CACHE"] = "1"

_named = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
if BUNDLED_RUNTIME.is_file() and str(BUNDLED_RUNTIME) not in _named:
    # Appended here because OCL_ICD_VENDORS would hide the system's drivers.
    os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*_named, str(BUNDLED_RUNTIME)])
