"""CUDA's own copy from the device to the device, as a rival to a kernel that copies."""

from typing import Any

from cuda.bindings import driver


def copy(stream: Any, a: Any, b: Any) -> None:
    (status,) = driver.cuMemcpyDtoDAsync(b.data_ptr(), a.data_ptr(), a.nbytes, int(stream))
    if status:
        raise RuntimeError(f"cuMemcpyDtoDAsync: {status.name}")
