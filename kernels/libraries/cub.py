"""Rivals from CUB. It is a library of C++ templates, so nvcc builds cub.cu on first use."""

import ctypes
import hashlib
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

SOURCE = Path(__file__).with_name("cub.cu")
FLOATS = {"float32": "float", "float64": "double"}


def reduce(stream: Any, x: Any, total: Any, compute_capability: int) -> None:
    _run("sum", stream, x, total, compute_capability)


def scan(stream: Any, x: Any, y: Any, compute_capability: int) -> None:
    _run("scan", stream, x, y, compute_capability)


def histogram(stream: Any, data: Any, bins: Any, compute_capability: int) -> None:
    _run("histogram", stream, data, bins, compute_capability)


def _run(algorithm: str, stream: Any, given: Any, result: Any, compute_capability: int) -> None:
    function = _function(algorithm, given.dtype, compute_capability)
    if error := function(given.data_ptr(), result.data_ptr(), given.shape[0], int(stream)):
        raise RuntimeError(f"CUB's {algorithm}: {error.decode()}")


@cache
def _function(algorithm: str, dtype: np.dtype[Any], compute_capability: int) -> Any:
    element = FLOATS.get(dtype.name, f"{dtype.name}_t")
    options = [f"-DALGORITHM={algorithm}", f"-DELEMENT={element}", f"-arch=sm_{compute_capability}"]
    function = ctypes.CDLL(str(_built(options))).run
    function.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_void_p
    function.restype = ctypes.c_char_p
    return function


def _built(options: list[str]) -> Path:
    """Return the shared library for these options. A build takes seconds, so it is kept on disk."""
    nvcc = shutil.which("nvcc")
    if not nvcc:
        raise ImportError(
            "CUB needs the compiler nvcc on the PATH. Install the CUDA toolkit, for example with "
            "`conda install -c conda-forge cuda-nvcc`."
        )
    recipe = subprocess.check_output([nvcc, "--version"]), options, SOURCE.read_bytes()
    folder = platformdirs.user_cache_path("opencl-runner", ensure_exists=True)
    library = folder / f"cub-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, library.name)
            # CUB remembers facts about its kernels in static variables. Hidden symbols keep those
            # of one build from being shared with the other builds in this process.
            shared = ["-O3", "--shared", "-Xcompiler=-fPIC,-fvisibility=hidden", "-o", str(draft)]
            command = [nvcc, *shared, *options, str(SOURCE)]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                raise ImportError(f"{nvcc} cannot build CUB: {done.stderr.strip()[-500:]}")
            draft.replace(library)  # Another process never sees half of the file.
    return library
