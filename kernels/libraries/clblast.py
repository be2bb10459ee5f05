"""Rivals from CLBlast, the OpenCL BLAS. Its C interface takes our queue and buffers as they are."""

import ctypes
import ctypes.util
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

ROW_MAJOR, AS_STORED, TRANSPOSED = 101, 111, 112
PREFIXES = {"float32": "S", "float64": "D"}
START, STRIDE = c_size_t(0), c_size_t(1)

_workspaces: dict[cl.Context, cl.Buffer] = {}  # Each is the largest that was needed so far.


def matmul(queue: cl.CommandQueue, a: Array, b: Array, c: Array) -> None:
    m, k, n = map(c_size_t, (*a.shape, b.shape[1]))
    problem = ROW_MAJOR, AS_STORED, AS_STORED, m, n, k
    # Without a workspace of ours, CLBlast would allocate one in every call.
    needed, layouts = c_size_t(), (START, k, START, n, START, n)
    _call("GemmTempBufferSize", a, *problem, *layouts, _handle(queue), byref(needed))
    workspace = _workspace(queue.context, needed.value) if needed.value else None
    product = _scalar(1, a), *_matrix(a), *_matrix(b), _scalar(0, a), *_matrix(c)
    _call("gemmWithTempBuffer", a, *problem, *product, _handle(queue), None, workspace)


def matvec(queue: cl.CommandQueue, a: Array, x: Array, y: Array) -> None:
    problem = ROW_MAJOR, AS_STORED, *map(c_size_t, a.shape)
    product = _scalar(1, a), *_matrix(a), *_vector(x), _scalar(0, a), *_vector(y)
    _call("gemv", a, *problem, *product, _handle(queue), None)


def saxpy(queue: cl.CommandQueue, a: float, x: Array, y: Array) -> None:
    operands = _scalar(a, x), *_vector(x), *_vector(y)
    _call("axpy", x, c_size_t(x.size), *operands, _handle(queue), None)


def transpose(queue: cl.CommandQueue, a: Array, b: Array) -> None:
    problem = ROW_MAJOR, TRANSPOSED, *map(c_size_t, a.shape)
    _call("omatcopy", a, *problem, _scalar(1, a), *_matrix(a), *_matrix(b), _handle(queue), None)


def reduce(queue: cl.CommandQueue, x: Array, total: Array) -> None:
    _call("sum", x, c_size_t(x.size), _memory(total), START, *_vector(x), _handle(queue), None)


def _call(routine: str, like: Array, *arguments: object) -> None:
    """Call the version of a routine for the type of `like`, such as CLBlastSaxpy for floats."""
    name = f"CLBlast{PREFIXES[like.dtype.name]}{routine}"
    if status := getattr(_library(), name)(*arguments):
        raise RuntimeError(f"{name} returned {status}. The header clblast_c.h explains the codes.")


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(ctypes.util.find_library("clblast") or "libclblast.so.1")
    except OSError:
        raise ImportError(
            "CLBlast is not installed. Try `apt install libclblast1` (Debian, Ubuntu) or "
            "`brew install clblast`."
        ) from None


def _workspace(context: cl.Context, nbytes: int) -> c_void_p:
    if context not in _workspaces or _workspaces[context].size < nbytes:
        _workspaces[context] = cl.Buffer(context, cl.mem_flags.READ_WRITE, nbytes)
    return c_void_p(_workspaces[context].int_ptr)


def _handle(queue: cl.CommandQueue) -> Any:
    return byref(c_void_p(queue.int_ptr))


def _memory(array: Any) -> c_void_p:
    return c_void_p(array.data.int_ptr)


def _vector(array: Array) -> tuple[object, ...]:
    return _memory(array), START, STRIDE


def _matrix(array: Array) -> tuple[object, ...]:
    return _memory(array), START, c_size_t(array.shape[1])


def _scalar(value: float, like: Array) -> object:
    return np.ctypeslib.as_ctypes_type(like.dtype)(value)
