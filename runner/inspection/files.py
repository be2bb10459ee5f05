"""Name the files that `inspect` saves in a sweep's folder."""

FOLDER = "inspect"

SOURCES = {"opencl": "source.cl", "cuda": "source.cu"}
BUILD_LOG = "build.log"
PTX = "kernel.ptx"
ELF = "kernel.elf"
BINARY = "kernel.bin"
INPUTS = "inputs.npz"
OUTPUTS = "outputs.npz"
EXPECTED = "expected.npz"
WRONG = "wrong.npz"
PROFILE = "profile.ncu-rep"

ALL = (*SOURCES.values(), BUILD_LOG, PTX, ELF, BINARY, INPUTS, OUTPUTS, EXPECTED, WRONG, PROFILE)


def code_name(code: bytes) -> str:
    """Return the file name that suits a driver's generated code."""
    if code.startswith(b"\x7fELF"):
        return ELF
    return PTX if code.startswith(b"//") and b"\n.version " in code else BINARY
