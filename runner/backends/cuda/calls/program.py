"""The `program` that a call gets on CUDA. Its kernels are launched as in CuPy.

program.scale(blocks, threads, n, x)
program["gemm<float, TILE>"]((8, 8), (16, 16), a, b, c, shared_bytes=2048)
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.backends.cuda.loader import Dim3, Function, Loader
from runner.backends.cuda.source.kernels import CallKernel, CallSource
from runner.backends.cuda.source.limits import as_dim3
from runner.errors import UserError
from runner.manifest.signature import Parameter
from runner.manifest.types import ElementType, element_type, is_element_type


class Kernel:
    """A kernel that a call can launch. It converts the arguments to the parameters' types."""

    def __init__(self, entry: str, function: Function, built: CallKernel) -> None:
        self._entry = entry
        self._function = function
        self._parameters = [
            (parameter, _builtin_type(parameter), nbytes)
            for parameter, nbytes in zip(built.parameters, built.parameter_bytes, strict=True)
        ]

    def __call__(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *arguments: Any,
        shared_bytes: int = 0,
    ) -> None:
        """Enqueue one launch. `grid` counts blocks, and `block` counts the threads of each."""
        if len(arguments) != len(self._parameters):
            names = ", ".join(parameter.name for parameter, _, _ in self._parameters)
            raise UserError(
                f"Kernel {self._entry} takes a grid, a block and {len(self._parameters)} arguments "
                f"({names}), and was given {len(arguments)}."
            )
        threads = _sides("block", block)
        if math.prod(threads) > self._function.max_threads:
            raise UserError(
                f"The block has {math.prod(threads)} threads; kernel {self._entry} can have "
                f"{self._function.max_threads}."
            )
        pairs = zip(arguments, self._parameters, strict=True)
        values = [self._value(argument, *parameter) for argument, parameter in pairs]
        self._function.prepare(_sides("grid", grid), threads, int(shared_bytes), values)()

    def _value(
        self, argument: Any, parameter: Parameter, kind: ElementType | None, nbytes: int
    ) -> bytes:
        is_pointer = parameter.space == "global"
        value = _pointer(argument, kind) if is_pointer else _by_value(argument, kind)
        if value is None or len(value) != nbytes:
            wanted = f"a device array of {parameter.type}" if is_pointer else f"a {parameter.type}"
            dtype = f" of {argument.dtype}" if hasattr(argument, "dtype") else ""
            raise UserError(
                f"Argument {parameter.name} of kernel {self._entry} must be {wanted}, "
                f"not a {type(argument).__name__}{dtype}."
            )
        return value


class CallKernels:
    """The kernels of a call's source, as attributes or by their `entry` in brackets."""

    def __init__(self, loader: Loader, source: CallSource) -> None:
        self._loader = loader
        self._source = source
        self._module = loader.load(source.cubin.image)
        self._kernels: dict[str, Kernel] = {}

    def __getitem__(self, entry: str) -> Kernel:
        if entry not in self._kernels:
            built = self._source.kernel(entry)
            module = self._loader.load(built.own_image) if built.own_image else self._module
            self._kernels[entry] = Kernel(entry, module.function(built.symbol), built)
        return self._kernels[entry]

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("__"):  # Python's own protocols, such as copying, ask for such names.
            raise AttributeError(name)
        return self[name]


def as_pointer(address: int) -> bytes:
    """Return the bytes that a kernel gets for a pointer."""
    return address.to_bytes(8, "little")


def _builtin_type(parameter: Parameter) -> ElementType | None:
    is_known = is_element_type(parameter.type)
    return element_type(parameter.type, "float", packed=True) if is_known else None


def _sides(what: str, given: Any) -> Dim3:
    sides = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(sides) <= 3 or not all(hasattr(s, "__index__") and s >= 1 for s in sides):
        raise UserError(f"A {what} has one to three whole sides of at least 1, unlike {given!r}.")
    return as_dim3(tuple(map(operator.index, sides)))


def _pointer(argument: Any, kind: ElementType | None) -> bytes | None:
    """Return the address of a device array, or None if `argument` does not suit the parameter."""
    if argument is None:
        return as_pointer(0)
    # PyTorch's types print as `torch.float32`. A bool is stored like a uchar.
    dtype = str(getattr(argument, "dtype", "")).removeprefix("torch.").replace("bool", "uint8")
    if (kind and dtype != str(kind.dtype)) or not getattr(argument, "is_cuda", True):
        return None
    if hasattr(argument, "data_ptr"):
        return as_pointer(argument.data_ptr())
    interface = getattr(argument, "__cuda_array_interface__", None)
    return as_pointer(interface["data"][0]) if interface else None


def _by_value(argument: Any, kind: ElementType | None) -> bytes | None:
    """Return the bytes of a number, a vector or a struct, or None if `argument` is none of them."""
    if kind is None:
        return argument.tobytes() if isinstance(argument, np.void | np.ndarray) else None
    if not isinstance(argument, int | float | np.generic | np.ndarray | tuple | list):
        return None
    given = np.asarray(argument)
    stored = given.astype(kind.dtype)
    is_changed = kind.dtype.kind in "iu" and not np.array_equal(stored, given)
    return None if is_changed else stored.tobytes()
