"""Write and read DLPack capsules, through which array libraries share memory on a card."""

import ctypes
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

from runner.backends.base import Returned
from runner.backends.cuda.driver.queue import Memory

CUDA_DEVICE = 2  # This is kDLCUDA.
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# DLPack's codes for the kinds of number, with NumPy's letter for each.
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT_CODE = 4


class _Tensor(ctypes.Structure):
    """This is DLTensor in dlpack.h. The struct in a capsule named `dltensor` starts with one."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any], ordinal: int) -> object:
    """Return a capsule for a row-major array on the card `ordinal`. It keeps `memory` alive.

    A capsule needs a deleter that any thread may call at any time, which Python code cannot be. So
    NumPy makes the capsule, for an array that it never reads, and the device is then corrected.
    """
    interface = {
        "version": 3,
        "data": (memory.address, False),
        "shape": shape,
        "typestr": "<u2" if dtype == BFLOAT16 else dtype.str,
    }
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, kept=memory)).__dlpack__()
    tensor = _tensor_in(capsule)
    tensor.device_type, tensor.device_id = CUDA_DEVICE, ordinal
    if dtype == BFLOAT16:
        tensor.code = _BFLOAT_CODE
    return capsule


def read(capsule: object) -> Returned:
    """Describe the array in a capsule. The capsule stays unconsumed, and so owns the memory."""
    tensor = _tensor_in(capsule)
    itemsize = max(1, tensor.bits * tensor.lanes // 8)
    if (tensor.code, itemsize) == (_BFLOAT_CODE, 2):
        dtype = BFLOAT16
    else:
        dtype = np.dtype(f"{_KINDS.get(tensor.code, 'V')}{itemsize}")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = [itemsize * one for one in tensor.strides[: tensor.ndim]] if tensor.strides else None
    return describe((tensor.data or 0) + tensor.byte_offset, shape, strides, dtype, capsule)


def describe(
    address: int, shape: tuple[int, ...], strides: Any, dtype: np.dtype[Any], owner: object
) -> Returned:
    """Describe an array on the card. `strides` are in bytes, and None stands for row-major."""
    nbytes, is_contiguous = dtype.itemsize, True
    for axis in reversed(range(len(shape))):
        if strides and shape[axis] > 1 and strides[axis] != nbytes:
            is_contiguous = False
        nbytes *= shape[axis]
    return Returned(Memory(address, nbytes, owner), shape, dtype, is_contiguous, owner)


def _tensor_in(capsule: object) -> _Tensor:
    return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
