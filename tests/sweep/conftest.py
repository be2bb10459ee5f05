"""A kernel that holds a sweep at one point, for the tests that interrupt or suspend it."""

import pytest
from kit import RIGHT, write_kernel

# This `init` function creates a file for each size, such as `began8`.
# For n = 16, it then waits for the file `go`.
GATED = """
import os, pathlib, time, numpy
def data(n):
    pathlib.Path(f"began{n}").touch()
    while n == 16 and not os.path.exists("go"):
        time.sleep(0.05)
    return numpy.ones(n)
"""


@pytest.fixture
def gated(tmp_path):
    (tmp_path / "host.py").write_text(GATED)
    write_kernel(tmp_path, RIGHT, args={"x": {"init": "host.py:data"}})
    return "kernel=twice.yaml"
