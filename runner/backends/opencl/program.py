"""Compile OpenCL C, and wrap the resulting program and its kernels."""

import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from runner.backends.opencl.queue import Event, Queue
from runner.manifest.signature import Parameter

_BYTES = np.dtype(np.void)
_SPACES = {
    cl.kernel_arg_address_qualifier.GLOBAL: "global",
    cl.kernel_arg_address_qualifier.CONSTANT: "constant",
    cl.kernel_arg_address_qualifier.LOCAL: "local",
    cl.kernel_arg_address_qualifier.PRIVATE: "private",
}


class BuildError(Exception):
    """A source did not compile. The message is the compiler's log."""


@dataclass(frozen=True)
class LocalMemory:
    """A kernel argument that reserves `nbytes` of local memory for each work-group."""

    nbytes: int


class Kernel:
    """One kernel of a built `Program`, with the limits that the driver reports for it.

    The kernel keeps the arguments of the last `bind`. `stated_max_work_group` is the driver's
    claim, and NVIDIA's driver often runs larger work-groups than it claims.
    """

    def __init__(self, queue: Queue, program: cl.Program, name: str) -> None:
        self.name = name
        self._queue = queue
        self._kernel = cl.Kernel(program, name)
        self._typed = False
        info = cl.kernel_work_group_info
        ask: Any = self._kernel.get_work_group_info
        self.local_bytes: int = ask(info.LOCAL_MEM_SIZE, queue.handle)
        self.stated_max_work_group: int = ask(info.WORK_GROUP_SIZE, queue.handle)
        required = tuple(ask(info.COMPILE_WORK_GROUP_SIZE, queue.handle))
        self.required_local_size: tuple[int, ...] | None = required if any(required) else None

    def parameters(self) -> list[Parameter]:
        """Return the kernel's parameters. The program must be built with `-cl-kernel-arg-info`."""
        return [self._parameter(index) for index in range(self._kernel.num_args)]

    def _parameter(self, index: int) -> Parameter:
        info = cl.kernel_arg_info
        ask: Any = partial(self._kernel.get_arg_info, index)
        written, space = ask(info.TYPE_NAME).rstrip("* "), _SPACES[ask(info.ADDRESS_QUALIFIER)]
        is_const = ask(info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST
        read_only = space == "constant" or is_const
        if opaque := re.search(r"\b(image|sampler)(\dd\w*)?_t$", written):
            written, space = opaque[0], opaque[1]
            read_only = ask(info.ACCESS_QUALIFIER) == cl.kernel_arg_access_qualifier.READ_ONLY
        return Parameter(ask(info.NAME), written, space, bool(read_only))

    def bind(self, *arguments: Any) -> "Kernel":
        """Set all the kernel's arguments. Pass a by-value argument as a NumPy scalar or array."""
        # pyopencl is told once which arguments are values. Otherwise it tries every other kind of
        # argument first, which costs 10 µs for each value.
        if not self._typed:
            kinds = [_BYTES if isinstance(a, np.generic | np.ndarray) else None for a in arguments]
            self._kernel.set_scalar_arg_dtypes(kinds)
            self._typed = True
        taken: list[Any] = [
            cl.LocalMemory(a.nbytes) if isinstance(a, LocalMemory) else a for a in arguments
        ]
        self._kernel.set_args(*taken)
        return self

    def launch(
        self,
        global_size: Sequence[int],
        local_size: Sequence[int] | None,
        global_offset: tuple[int, ...] | None = None,
    ) -> Event:
        local = tuple(local_size) if local_size else None
        return self._queue.enqueue_kernel(self._kernel, tuple(global_size), local, global_offset)

    def run_into(self, answer: NDArray[Any]) -> None:
        """Run one work-item of a kernel that takes a single buffer, and download it to `answer`."""
        buffer = self._queue.allocate(answer.nbytes)
        self.bind(buffer).launch([1], None)
        self._queue.download(answer, buffer).wait()


class Program:
    """An OpenCL C source, built for one device. The constructor raises `BuildError`."""

    def __init__(
        self,
        queue: Queue,
        source: str,
        options: Sequence[str] = (),
        include_dirs: Sequence[Path] = (),
    ) -> None:
        self._queue = queue
        self._program = cl.Program(queue.context, source)
        with _plain_paths(include_dirs) as paths, warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            try:
                self._program.build([*(f"-I{path}" for path in paths), *options])
            except cl.Error as error:
                ask: Any = self._program.get_build_info
                log = ask(queue.handle, cl.program_build_info.LOG).strip()
                log = log or str(error).splitlines()[0]
                for path, folder in zip(paths, include_dirs, strict=True):
                    log = log.replace(str(path), str(folder))
                raise BuildError(with_source_line_numbers(log, source)) from None

    def kernel_names(self) -> list[str]:
        names = str(self._program.get_info(cl.program_info.KERNEL_NAMES))
        return [name for name in names.split(";") if name]

    def kernel(self, name: str) -> Kernel:
        return Kernel(self._queue, self._program, name)


def with_source_line_numbers(log: str, source: str) -> str:
    """Rewrite the places in a build log as the user's file names and line numbers.

    NVIDIA's compiler ignores `#line` directives. It calls the whole concatenated text <kernel>, and
    counts its lines from the top.
    """
    marks = [
        (number, mark[1])
        for number, line in enumerate(source.split("\n"), 1)
        if (mark := re.fullmatch(r'#line 1 "(.*)"', line))
    ]

    def placed(match: re.Match[str]) -> str:
        start, file = max((m for m in marks if m[0] < int(match[1])), default=(0, "<kernel>"))
        return f"{file}:{int(match[1]) - start}"

    return re.sub(r"<kernel>:(\d+)", placed, log)


def build_user(
    queue: Queue,
    source: str,
    defines: Sequence[tuple[str, str]],
    options: Sequence[str],
    include_dirs: Sequence[Path],
) -> Program:
    """Build a user's source, so that its kernels can report their parameters.

    Macros are written into the text as `#define` lines, because drivers disagree about quotes in
    `-D` options.
    """
    lines = ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] if queue.device.fp64 else []
    lines += [f"#define {name} {value}" for name, value in defines]
    text = "\n".join([*lines, source])
    return Program(queue, text, ["-cl-kernel-arg-info", *options], include_dirs)


def build_packaged(queue: Queue, file_name: str, *options: str) -> Program:
    """Build one of the `.cl` files that come with this package."""
    # WORDS is the number of 32-bit words that a work-item loads. A GPU reaches full speed with 16
    # bytes, and a CPU with a whole cache line of 64 bytes.
    words = 16 if queue.device.kind == "cpu" else 4
    source = Path(__file__).with_name(file_name).read_text(encoding="utf-8")
    return Program(queue, source, [f"-DWORDS={words}", *options])


@contextmanager
def _plain_paths(folders: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield a path with no spaces or quotes for each folder, using temporary links if needed.

    Drivers disagree about how such characters must be quoted in a `-I` option.
    """
    with tempfile.TemporaryDirectory() as links:
        paths = []
        for index, folder in enumerate(folders):
            path = folder
            if not re.fullmatch(r"[\w/.+-]+", str(folder), re.ASCII):
                path = Path(links, f"{index}.include")
                path.symlink_to(folder)
            paths.append(path)
        yield paths
