"""A stand-in for NVIDIA's driver, with which the CUDA back end runs on a machine without a card.

`libcuda.c` is the library that the real bindings load. It runs the PTX that the real NVRTC makes,
which `ptx.py` translates to C. It shows that commands are right and in order. It shows nothing
about a card's speed, its caches, or how the real driver behaves where its manual is silent.
"""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from simulated_cuda import ptx

HERE = Path(__file__).parent
NAME = "Simulated GPU"
# A cubin carries the index of its PTX in these bytes of its ELF header, which are padding.
_INDEX = slice(12, 16)
_texts = []


def _skip_beside_real_driver():
    """Skip the test on a machine that has NVIDIA's real driver.

    A process can load only one libcuda, and NVIDIA's OpenCL driver needs the real one.
    """
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    if not hasattr(driver, "persisting_resets"):
        import pytest

        pytest.skip("This machine has NVIDIA's driver. Run the tests that are marked gpu.")


def environment(with_opencl=False):
    """Return the variables with which a new process finds the stand-in.

    `with_opencl` makes OpenCL list the card too, as NVIDIA's driver does. Its kernels use the CPU.
    """
    _skip_beside_real_driver()
    folders = {"LD_LIBRARY_PATH": _library().parent, "PYTHONPATH": HERE.parent}
    if with_opencl:
        folders["PYTHONPATH"] = f"{HERE.parent}{os.pathsep}{HERE / 'twin'}"
    return {
        name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
        for name, folder in folders.items()
    }


def load():
    """Load the stand-in into this process for good, and return it."""
    _skip_beside_real_driver()
    return ctypes.CDLL(str(_library()))


@cache
def _library():
    from runner.backends.cuda.nvrtc import cuda_headers

    options = [f"-I{folder}" for folder in cuda_headers()]  # The real cuda.h checks the signatures.
    options += ["-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic", "-pthread", "-Werror"]
    return _compile((HERE / "libcuda.c").read_text(), "libcuda.so.1", *options)


def _compile(text, name, *options):
    """Build a shared library once for all the test processes, and return its path."""
    key = hashlib.sha256(text.encode()).hexdigest()[:20]
    path = Path(tempfile.gettempdir(), f"simulated-cuda-{os.getuid()}", key, name)
    if not path.exists():
        path.parent.parent.mkdir(mode=0o700, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        partial = path.with_name(str(os.getpid()))
        command = ["gcc", "-shared", "-fPIC", "-pipe", "-xc", "-", "-o", partial, *options]
        subprocess.run(command, input=text, text=True, check=True)
        partial.replace(path)
    return path


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
def _open_module(image):
    """Return the handle of a library with the kernels of this cubin."""
    index = int.from_bytes(ctypes.string_at(image, _INDEX.stop)[_INDEX], "little")
    text = (HERE / "kernel.h").read_text() + ptx.to_c(_texts[index])
    options = ["-O1", "-w", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-lm"]
    return ctypes.CDLL(str(_compile(text, "module.so", *options)))._handle


def attach():
    """Begin to keep the PTX of each cubin. The stand-in calls this from cuInit."""
    from cuda.bindings import nvrtc

    from runner.measure.calls.sealed import BRIEF_TRIES
    from runner.measure.verify.fresh_launch import NOISE_S

    # This card's commands run on the CPU, so their times scatter like a CPU device's.
    for by_kind in (NOISE_S, BRIEF_TRIES):
        by_kind["gpu"] = by_kind["cpu"]

    get_cubin = nvrtc.nvrtcGetCUBIN

    def get_cubin_with_index(program, image):
        answer = get_cubin(program, image)
        text = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
        nvrtc.nvrtcGetPTX(program, text)
        image[_INDEX] = len(_texts).to_bytes(4, "little")
        _texts.append(text.rstrip(b"\0").decode())
        return answer

    nvrtc.nvrtcGetCUBIN = get_cubin_with_index
    slot = ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "open_module")
    slot.value = ctypes.cast(_open_module, ctypes.c_void_p).value
