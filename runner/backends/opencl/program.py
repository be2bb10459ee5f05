"""Build OpenCL C, and ask the driver about the kernels in it."""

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

from runner.backends.opencl.context import Event, Queue
from runner.manifest.signature import Parameter

_BYTES = np.dtype(np.void)
_SPACES = {
    cl.kernel_arg_address_qualifier.GLOBAL: "global",
    cl.kernel_arg_address_qualifier.CONSTANT: "constant",
    cl.kernel_arg_address_qualifier.LOCAL: "local",
    cl.kernel_arg_address_qualifier.PRIVATE: "private",
}


class BuildError(Exception):
    """Its message is the compiler's log."""


@dataclass(frozen=True)
class LocalMemory:
    nbytes: int


class Kernel:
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
        """Needs a build with `-cl-kernel-arg-info`."""
        return [self._parameter(index) for index in range(self._kernel.num_args)]

    def _parameter(self, index: int) -> Parameter:
        info = cl.kernel_arg_info
        ask: Any = partial(self._kernel.get_arg_info, index)
        written, space = ask(info.TYPE_NAME).rstrip("* "), _SPACES[ask(info.ADDRESS_QUALIFIER)]
        read_only = (
            space == "constant" or ask(info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST
        )
        if opaque := re.search(r"\b(image|sampler)(\dd\w*)?_t$", written):
            written, space = opaque[0], opaque[1]
            read_only = ask(info.ACCESS_QUALIFIER) == cl.kernel_arg_access_qualifier.READ_ONLY
        return Parameter(ask(info.NAME), written, space, bool(read_only))

    def bind(self, *arguments: Any) -> "Kernel":
        """All the arguments. A value is a NumPy scalar or array, with the argument's bytes."""
        if not self._typed:  # Otherwise pyopencl tries every other kind first, at 10 µs a value.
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
        return self._queue.launch(self._kernel, global_size, local_size, global_offset)


class Program:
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
                log = (
                    ask(queue.handle, cl.program_build_info.LOG).strip()
                    or str(error).splitlines()[0]
                )
                for path, folder in zip(paths, include_dirs, strict=True):
                    log = log.replace(str(path), str(folder))
                raise BuildError(in_own_lines(log, source)) from None

    def kernel_names(self) -> list[str]:
        names = str(self._program.get_info(cl.program_info.KERNEL_NAMES))
        return [name for name in names.split(";") if name]

    def kernel(self, name: str) -> Kernel:
        return Kernel(self._queue, self._program, name)


def in_own_lines(log: str, source: str) -> str:
    """NVIDIA's compiler ignores `#line`, and counts the lines of the whole text as <kernel>."""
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
    """Build with argument info. Macros go into the text, where no driver misreads their quotes."""
    lines = ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] if queue.device.fp64 else []
    lines += [f"#define {name} {value}" for name, value in defines]
    return Program(
        queue, "\n".join([*lines, source]), ["-cl-kernel-arg-info", *options], include_dirs
    )


def build_own(queue: Queue, file_name: str, *options: str) -> Program:
    """Build one of this package's `.cl` files."""
    # A GPU loads 16 bytes a work-item at full speed; a CPU wants a whole cache line.
    words = 16 if queue.device.kind == "cpu" else 4
    source = Path(__file__).with_name(file_name).read_text(encoding="utf-8")
    return Program(queue, source, [f"-DWORDS={words}", *options])


@contextmanager
def _plain_paths(folders: Sequence[Path]) -> Iterator[list[Path]]:
    """Link to folders with spaces or quotes in their names: drivers disagree on quoting."""
    with tempfile.TemporaryDirectory() as links:
        paths = []
        for index, folder in enumerate(folders):
            plain = re.fullmatch(r"[\w/.+-]+", str(folder), re.ASCII)
            paths.append(folder if plain else Path(links, f"{index}.include"))
            if not plain:
                paths[-1].symlink_to(folder)
        yield paths
