"""The OpenCL back end.

Importing this package sets environment variables that pyopencl and the OpenCL loader read when they
start, so it must be imported before pyopencl.
"""

import os
import sys
from pathlib import Path

BUNDLED_RUNTIME = Path(sys.prefix, "lib", "libintelocl.so")  # The `cpu` extra installs this.

# pyopencl's cache of binaries is turned off. A cached program has no argument info, and a killed
# worker would leave the cache locked.
os.environ["PYOPENCL_NO_CACHE"] = "1"

_named = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
if BUNDLED_RUNTIME.is_file() and str(BUNDLED_RUNTIME) not in _named:
    # The bundled runtime is appended to OCL_ICD_FILENAMES. Setting OCL_ICD_VENDORS instead would
    # hide the drivers that are installed on the system.
    os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*_named, str(BUNDLED_RUNTIME)])
