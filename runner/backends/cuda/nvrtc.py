"""Compile CUDA C++ to a cubin with NVRTC. This needs no card, no driver and no toolkit."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvrtc

from runner.backends import INSTALL_CUDA
from runner.errors import UserError

# For these cards, the target `sm_NNa` adds instructions that only that card has, such as wgmma.
_FIRST_WITH_OWN_INSTRUCTIONS = 90
_ARCHITECTURE_OPTION = re.compile(r"-arch\b|--gpu-architecture\b")
_CHOSEN_TARGET = re.compile(r"(?:-arch|--gpu-architecture)[= ]((sm|compute|lto)_(\d+)(a?)f?)\b")
_MISSING_CUDA_HEADER = re.compile(r'cannot open source file "(crt|nv)/')


class BuildError(Exception):
    """A source did not compile. The message is the compiler's log."""


@dataclass(frozen=True)
class Cubin:
    """The machine code of one source for one kind of card, and what the compiler said about it."""

    image: bytes  # This is the ELF file that the driver loads.
    ptx: str
    log: str  # It includes the report of `ptxas -v`.
    symbols: dict[str, str]  # The mangled name of each C++ expression that was asked for.


def compile_cubin(
    text: str,
    compute_capability: int,
    options: Sequence[str] = (),
    include_dirs: Sequence[Path] = (),
    names: Sequence[str] = (),
    headers: Mapping[str, str] | None = None,
) -> Cubin:
    """Compile `text` for a compute capability such as 90, or raise `BuildError`.

    `names` are kernels as C++ writes them, such as `gemm<float, 16>`. A template is instantiated
    for each. `headers` has the texts of include files that are not on disk, by name.

    The result is machine code, because a driver refuses PTX from a compiler that is newer than it.
    """
    # NVRTC's own cache would load the driver. It would also skip ptxas, whose report is needed.
    words = ["--no-cache", "--ptxas-options=-v"]
    words += [f"-I{path}" for path in (*include_dirs, *cuda_headers())]
    if not any(map(_ARCHITECTURE_OPTION.match, options)):
        words.append(f"--gpu-architecture={architecture(compute_capability)}")
    encoded = [word.encode() for word in (*words, *options)]
    files = {name.encode(): body.encode() for name, body in (headers or {}).items()}
    # NVRTC looks for a header beside the program first. That must not be the current folder.
    path = os.fsencode(Path(*include_dirs[:1], "<source>"))
    program = _checked(
        nvrtc.nvrtcCreateProgram(text.encode(), path, len(files), list(files.values()), list(files))
    )
    try:
        for name in names:
            _checked(nvrtc.nvrtcAddNameExpression(program, name.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        log = _text(_output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise BuildError(_with_install_hint(log) or status.name)
        return Cubin(
            image=_output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            ptx=_text(_output(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)),
            log=log,
            symbols={
                name: _text(_checked(nvrtc.nvrtcGetLoweredName(program, name.encode())))
                for name in names
            },
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def architecture(compute_capability: int) -> str:
    """Return NVRTC's name for a card's instruction set. Raise UserError if NVRTC lacks it."""
    supported = _supported_capabilities()
    if compute_capability not in supported:
        _, major, minor = nvrtc.nvrtcVersion()
        raise UserError(
            f"NVRTC {major}.{minor} cannot build for compute capability {compute_capability / 10}. "
            f"It knows {', '.join(str(one / 10) for one in supported)}."
        )
    suffix = "a" if compute_capability >= _FIRST_WITH_OWN_INSTRUCTIONS else ""
    return f"sm_{compute_capability}{suffix}"


def unloadable_target(options: Sequence[str], compute_capability: int) -> str | None:
    """Return the `-arch` value in `options` if this card cannot run its code, or else None.

    A cubin runs on later cards of the same major version. One for `sm_NNa` runs only on that card.
    The targets `compute_NN` and `lto_NN` give no cubin at all.
    """
    for target, kind, number, is_exact in _CHOSEN_TARGET.findall(" ".join(options)):
        oldest = compute_capability if is_exact else compute_capability // 10 * 10
        if kind != "sm" or not oldest <= int(number) <= compute_capability:
            return str(target)
    return None


@cache
def cuda_headers() -> tuple[Path, ...]:
    """Return the folders of cuda_fp16.h, mma.h, libcu++ and CUB. NVRTC does not look for them."""
    folders = []
    for library in ("cudart", "cccl"):
        with suppress(RuntimeError):
            folders.append(pathfinder.find_nvidia_header_directory(library))
    return tuple(Path(folder) for folder in dict.fromkeys(folders) if folder)


@cache
def _supported_capabilities() -> list[int]:
    return sorted(_checked(nvrtc.nvrtcGetSupportedArchs()))


def _checked(answer: tuple[Any, ...]) -> Any:
    """Return the value of a call to NVRTC, which comes after its status."""
    if answer[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise BuildError(answer[0].name)
    return answer[-1]


def _output(program: Any, get_size: Any, get_bytes: Any) -> bytes:
    output = bytearray(_checked(get_size(program)))
    if output:
        _checked(get_bytes(program, output))
    return bytes(output)


def _with_install_hint(log: str) -> str:
    """Add the install command if a CUDA header is missing, as it is with only PyTorch's NVRTC."""
    if not _MISSING_CUDA_HEADER.search(log):
        return log
    return f"{log}\nSome of CUDA's headers are not installed. {INSTALL_CUDA}"


def _text(output: bytes) -> str:
    """Decode NVRTC's output. A log ends with a zero byte, and has one before each ptxas error."""
    return output.replace(b"\0", b"").decode(errors="replace").strip()
