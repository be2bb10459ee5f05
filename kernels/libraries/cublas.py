"""Rivals from cuBLAS, through its C interface, which needs neither PyTorch nor the toolkit.

cuBLAS stores a matrix by columns, so it sees each of our row-major matrices transposed. Its default
math mode, which is used here, computes floats in IEEE fp32 and not in TF32.
"""

import ctypes
from ctypes import byref, c_char_p, c_double, c_float, c_void_p
from functools import cache
from typing import Any

from cuda import pathfinder

AS_STORED, TRANSPOSED = 0, 1
PREFIXES = {"float32": "S", "float64": "D"}
DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2}  # These are values of cudaDataType.
COMPUTE_IN_FLOAT, COMPUTE_IN_DOUBLE = 68, 70
DEFAULT_ALGORITHM = -1


def matmul(stream: Any, a: Any, b: Any, c: Any) -> None:
    """Compute C's transpose, which is B's transpose times A's. Halves are added up in float."""
    (m, k), n, kind = a.shape, b.shape[1], DATA_TYPES[a.dtype.name]
    product = _scalar(1, a), _address(b), kind, n, _address(a), kind, k
    result = _scalar(0, a), _address(c), kind, n
    method = COMPUTE_IN_DOUBLE if a.dtype.itemsize == 8 else COMPUTE_IN_FLOAT, DEFAULT_ALGORITHM
    _call("GemmEx", _handle(int(stream)), AS_STORED, AS_STORED, n, m, k, *product, *result, *method)


def matvec(stream: Any, a: Any, x: Any, y: Any) -> None:
    m, n = a.shape
    product = _scalar(1, a), _address(a), n, _address(x), 1, _scalar(0, a), _address(y), 1
    _call(f"{PREFIXES[a.dtype.name]}gemv_v2", _handle(int(stream)), TRANSPOSED, n, m, *product)


def saxpy(stream: Any, a: float, x: Any, y: Any) -> None:
    operands = _scalar(a, x), _address(x), 1, _address(y), 1
    _call(f"{PREFIXES[x.dtype.name]}axpy_v2", _handle(int(stream)), x.shape[0], *operands)


def transpose(stream: Any, a: Any, b: Any) -> None:
    """Compute 1 × A's transpose + 0 × B. With a factor of 0, cuBLAS does not read B."""
    rows, columns = a.shape
    problem, result = (TRANSPOSED, AS_STORED, rows, columns), (_address(b), rows)
    terms = _scalar(1, a), _address(a), columns, _scalar(0, a), *result
    _call(f"{PREFIXES[a.dtype.name]}geam", _handle(int(stream)), *problem, *terms, *result)


@cache
def _handle(stream: int) -> c_void_p:
    """Create cuBLAS's context for a stream. That is slow, so it lives as long as the process."""
    handle = c_void_p()
    _call("Create_v2", byref(handle))
    _call("SetStream_v2", handle, c_void_p(stream))
    return handle


def _call(routine: str, *arguments: object) -> None:
    library = _library()
    if status := getattr(library, f"cublas{routine}")(*arguments):
        raise RuntimeError(f"cublas{routine}: {library.cublasGetStatusString(status).decode()}")


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise ImportError("It needs cuBLAS. Try `pip install 'nvidia-cublas==13.*'`.") from None
    library.cublasGetStatusString.restype = c_char_p
    return library


def _address(array: Any) -> c_void_p:
    return c_void_p(array.data_ptr())


def _scalar(value: float, like: Any) -> Any:
    return byref(c_double(value) if like.dtype.itemsize == 8 else c_float(value))
