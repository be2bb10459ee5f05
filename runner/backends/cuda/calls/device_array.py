"""The object that a call gets for one of its buffers on CUDA."""

import math
from typing import Any

import numpy as np

from runner.backends.cuda.calls import dlpack
from runner.backends.cuda.driver.queue import Memory, Queue


class DeviceArray:
    """A row-major array in one of the runner's guarded buffers. Libraries take it without a copy.

    Use `torch.from_dlpack(x)` or `cupy.from_dlpack(x)`, or pass it to a Triton kernel as it is.
    """

    def __init__(
        self, queue: Queue, memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._queue = queue
        self._memory = memory
        self.shape = shape
        self.dtype = dtype  # Triton reads the name of this, as it does for a dtype of PyTorch.
        self.ndim = len(shape)
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {self.dtype}, at {self.data_ptr():#x})"

    # These methods have PyTorch's names, because the code that launches a Triton kernel uses them.

    def data_ptr(self) -> int:
        return self._memory.address

    def numel(self) -> int:
        return self.size

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_contiguous(self) -> bool:
        return True

    def stride(self, axis: int | None = None) -> int | tuple[int, ...]:
        """Return the stride of one axis, or those of all axes, in elements."""
        strides = tuple(math.prod(self.shape[index + 1 :]) for index in range(self.ndim))
        return strides if axis is None else strides[axis]

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.dtype == dlpack.BFLOAT16:
            # A library would take the elements for untyped bytes.
            raise AttributeError("__cuda_array_interface__ has no bfloat16. Use from_dlpack.")
        return {
            "version": 3,
            "data": (self.data_ptr(), False),  # PyTorch refuses an array that is read-only.
            "shape": self.shape,
            "strides": None,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            # If a stream were named, CuPy would synchronise it inside the timed span.
            "stream": None,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA_DEVICE, self._queue.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Return a capsule of DLPack's first version, which the protocol always allows."""
        if copy or (dl_device and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("The runner's buffers can only be shared, on their own card.")
        # None is the legacy default stream, which waits for ours by itself. -1 asks for no order.
        if stream is not None and stream != -1:
            self._queue.order_streams(first=int(self._queue.stream), then=stream)
        return dlpack.export(self._memory, self.shape, self.dtype, self._queue.ordinal)
