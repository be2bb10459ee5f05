"""Compile OpenCL C, and wrap the resulting program and its kernels."""

import ctypes
import os
import re
import secrets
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

from runner.backends import nvidia
from runner.backends.opencl.queue import Event, Queue
from runner.backends.remarks import SavedLog
from runner.manifest.signature import Parameter
from runner.results.resources import Resources
from runner.results.result import OPTIONS_VARIABLE

_BYTES = np.dtype(np.void)
_SPACES = {
    cl.kernel_arg_address_qualifier.GLOBAL: "global",
    cl.kernel_arg_address_qualifier.CONSTANT: "constant",
    cl.kernel_arg_address_qualifier.LOCAL: "local",
    cl.kernel_arg_address_qualifier.PRIVATE: "private",
}
# These are the codes of two clGetKernelWorkGroupInfo queries that Intel's GPU driver answers.
_SPILL_MEM_SIZE_INTEL = 0x4109
_REGISTER_COUNT_INTEL = 0x425B
# With this option, NVIDIA's driver logs the report of `ptxas -v`. The code stays the same.
_NVIDIA_REPORT = "-cl-nv-verbose"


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

    def stated_resources(self) -> Resources:
        """Return the resources that the driver's queries give. NVIDIA's are in the build log."""
        device = self._queue.device
        private = self._query(cl.kernel_work_group_info.PRIVATE_MEM_SIZE)
        if device.platform == "Portable Computing Language":  # It says 1,024 for every kernel.
            private = None
        is_intel_gpu = device.kind == "gpu" and "Intel" in device.platform
        return Resources(
            registers=(self._query(_REGISTER_COUNT_INTEL) or None) if is_intel_gpu else None,
            spill_bytes=self._query(_SPILL_MEM_SIZE_INTEL) if is_intel_gpu else None,
            private_bytes=private,
            local_bytes=self.local_bytes,
        )

    def _query(self, number: int) -> int | None:
        """Ask clGetKernelWorkGroupInfo for an integer. Return None if the driver has no answer.

        pyopencl refuses the queries that it does not know, so this works like `devices.query`.
        """
        answer = ctypes.create_string_buffer(8)
        status = ctypes.CDLL(cl._cl.__file__).clGetKernelWorkGroupInfo(
            ctypes.c_void_p(self._kernel.int_ptr),
            ctypes.c_void_p(self._queue.handle.int_ptr),
            ctypes.c_uint(number),
            ctypes.c_size_t(len(answer)),
            answer,
            None,
        )
        return None if status else int.from_bytes(answer.raw, "little")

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
    """An OpenCL C source, built for one device. The constructor raises `BuildError`.

    `log` is the compiler's output, with the user's file names and line numbers. `handle` is
    pyopencl's program.
    """

    def __init__(
        self,
        queue: Queue,
        source: str,
        options: Sequence[str] = (),
        include_dirs: Sequence[Path] = (),
    ) -> None:
        self._queue = queue
        self._source, self._options, self._include_dirs = source, options, include_dirs
        self.handle = cl.Program(queue.context, source)
        with _plain_paths(include_dirs) as paths, warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            try:
                self.handle.build([*(f"-I{path}" for path in paths), *options])
            except cl.Error as error:
                log = nvidia.without_report(self._read_log(paths))
                raise BuildError(log or str(error).splitlines()[0]) from None
            self.log = self._read_log(paths)

    def _read_log(self, include_paths: Sequence[Path]) -> str:
        ask: Any = self.handle.get_build_info
        try:
            log = ask(self._queue.handle, cl.program_build_info.LOG).strip()
        except UnicodeDecodeError as error:  # A compiler may cut a quoted line inside a character.
            log = error.object.decode(errors="replace").strip()
        for path, folder in zip(include_paths, self._include_dirs, strict=True):
            log = log.replace(str(path), str(folder))
        return with_source_line_numbers(log, self._source)

    def recover_log(self) -> None:
        """Get the parts of the log that NVIDIA's driver leaves out when it has a build cached.

        The driver caches two steps: from source to PTX, which gives the warnings, and from PTX to
        machine code, which gives the report on registers. So a new log is saved under both keys.
        """
        if _NVIDIA_REPORT not in self._options:
            return
        setting = [self._queue.device.model, *self._options, os.environ.get(OPTIONS_VARIABLE, "")]
        of_source = SavedLog(*setting, self._source)
        of_code = SavedLog(*setting, self.binary().decode(errors="replace"))
        if not nvidia.read_report(self.log):
            if whole := of_source.read():
                self.log = whole
                return
            warned = self.log or self._warnings_again()
            self.log = f"{warned}\n{of_code.read() or self._report_again()}".strip()
        if nvidia.read_report(self.log):
            of_source.write(self.log)
            of_code.write(nvidia.only_report(self.log))

    def _warnings_again(self) -> str:
        """Repeat the step from source to PTX. With a new comment, no cache has the source."""
        source = f"{self._source}\n// {secrets.token_hex()}\n"
        again = Program(self._queue, source, self._options, self._include_dirs)
        return nvidia.without_report(again.log)

    def _report_again(self) -> str:
        """Repeat the step from PTX to machine code. With a new comment, no cache has the PTX."""
        ptx = self.binary().rstrip(b"\0") + f"\n// {secrets.token_hex()}\n".encode()
        try:
            again = _from_binary(self._queue, ptx, self._options)
        except cl.Error:  # The kernel is built, so it is measured without its resources.
            return ""
        ask: Any = again.get_build_info
        return nvidia.only_report(ask(self._queue.handle, cl.program_build_info.LOG))

    def binary(self) -> bytes:
        """Return the driver's binary of the program. NVIDIA's is PTX, which is text."""
        binaries: Any = self.handle.get_info(cl.program_info.BINARIES)
        return bytes(binaries[0])

    def kernel_names(self) -> list[str]:
        names = str(self.handle.get_info(cl.program_info.KERNEL_NAMES))
        return [name for name in names.split(";") if name]

    def kernel(self, name: str) -> Kernel:
        return Kernel(self._queue, self.handle, name)


def kernel_from_binary(queue: Queue, binary: bytes, name: str) -> Kernel:
    """Load one kernel from a binary like those that `Program.binary` returns."""
    return Kernel(queue, _from_binary(queue, binary), name)


def _from_binary(queue: Queue, binary: bytes, options: Sequence[str] = ()) -> cl.Program:
    program = cl.Program(queue.context, [queue.handle], [binary])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        program.build(list(options))
    return program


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
    is_nvidia = queue.device.compute_capability and "NVIDIA" in queue.device.platform
    own_options = ["-cl-kernel-arg-info", *([_NVIDIA_REPORT] if is_nvidia else [])]
    return Program(queue, text, [*own_options, *options], include_dirs)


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
