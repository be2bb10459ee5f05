"""Stand in for the headers that nvcc finds on the host, and that NVRTC does not have.

A header that only host code needs is replaced by an empty one. The parts of the standard library
that a kernel can use come from CUDA's own functions and from libcu++. Any other missing header
stays an error, because it could define a macro that changes the kernel.
"""

import re
from pathlib import Path

from runner.backends.cuda.nvrtc import cuda_headers

_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"\n]+)[>"]', re.MULTILINE)
_HOST_HEADER = re.compile(
    r"[a-z_]+"  # The headers of the C++ library have no folder and no extension.
    r"|(assert|complex|ctype|dirent|dlfcn|errno|fcntl|fenv|float|getopt|inttypes|limits|locale"
    r"|malloc|math|memory|mpi|omp|pthread|signal|std(arg|bool|def|int|io|lib)|strings?|time"
    r"|unistd|wchar|windows|(sys|arpa|netinet|GL)/\w+)\.h"
    r"|(cuda|cuda_(gl_interop|profiler_api)|cudaTypedefs|cublas\w*|cudnn\w*|cufft\w*|curand"
    r"|cusolver\w*|cusparse\w*|nccl|nvml|nvToolsExt\w*|nvtx3/\w+)\.h"
    r"|thrust/(?!complex|functional|pair|tuple).*|(torch|ATen|c10|pybind11)/.*"
)
# These host headers include CUDA's 16-bit and complex types, on which a kernel may rely.
_WITH_NUMBER_TYPES = re.compile(r"(cublas|cudnn|cufft|cusolver|cusparse|nccl|torch/|ATen/|c10/).*")
_NUMBER_TYPES = {
    "cuda_fp16.h": re.compile(r"\b(__)?half2?\b"),
    "cuda_bf16.h": re.compile(r"\b(__)?nv_bfloat162?\b"),
    "cuComplex.h": re.compile(r"\bcu(Float|Double)?Complex\b"),
}
_WHOLE_CUB = "cub/cub.cuh"
_BUILT_IN = re.compile(
    r"u?int(8|16|32|64|ptr)_t|size_t|ptrdiff_t|printf|memcpy|memset|l{0,2}abs|is(nan|inf|finite)"
    r"|signbit|(a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|pow|sqrt|cbrt|hypot|erfc?|[lt]gamma"
    r"|f(abs|ma|max|min|mod|dim)|floor|ceil|trunc|l{0,2}(round|rint)|nearbyint|copysign|ldexp|frexp"
    r"|modf|remainder|nextafter)f?"
)
# These headers of libcu++ take up to a second to compile, so each is included only if it is used.
_IN_LIBCUDACXX = {
    "limits": re.compile(r"numeric_limits"),
    "type_traits": re.compile(
        r"(is_(same|integral|floating_point|arithmetic|signed|unsigned|pointer|const|base_of"
        r"|convertible|trivially_copyable)|conditional|enable_if|decay|common_type"
        r"|remove_(cv|const|reference|pointer)|make_(un)?signed)(_[tv])?"
        r"|(integral|bool)_constant|(true|false)_type|void_t"
    ),
    "utility": re.compile(r"pair|make_pair|swap|declval|(make_)?(index|integer)_sequence"),
    "array": re.compile(r"array"),
    "tuple": re.compile(r"tuple|make_tuple|tie|get"),
    "complex": re.compile(r"complex"),
}


def stand_ins(text: str, code: str, own_files: list[str]) -> dict[str, str]:
    """Return replacements for the included headers that NVRTC cannot compile.

    The result maps a header's name, such as `stdio.h`, to the text that replaces it. `text` is the
    whole source, and `code` is the source without comments and host code. `own_files` are the paths
    of the user's headers, which are never replaced.
    """
    headers = {}
    for name in _INCLUDE.findall(text):
        if any(path.endswith(f"/{name}") for path in own_files):
            continue
        if name == _WHOLE_CUB:
            headers[name] = _device_parts_of_cub(code)
        elif _HOST_HEADER.fullmatch(name):
            types = _NUMBER_TYPES.items() if _WITH_NUMBER_TYPES.fullmatch(name) else ()
            headers[name] = "".join(f"#include <{one}>\n" for one, use in types if use.search(code))
    return headers


def standard_library(code: str) -> str:
    """Return the text that goes before a source, with the standard names that its `code` uses."""
    prefix = "" if re.search(r"\busing\s+namespace\s+std\b", code) else r"std\s*::\s*"
    used = sorted(set(re.findall(rf"\b{prefix}(\w+)", code)))
    lines = [Path(__file__).with_name("toolkit.h").read_text(encoding="utf-8")]
    lines += [f"namespace std {{ using ::{name}; }}" for name in filter(_BUILT_IN.fullmatch, used)]
    for header, pattern in _IN_LIBCUDACXX.items():
        for name in filter(pattern.fullmatch, used):
            lines.append(f"#include <cuda/std/{header}>")
            lines.append(f"namespace std {{ using ::cuda::std::{name}; }}")
    return "\n".join(lines) + "\n"


def _device_parts_of_cub(code: str) -> str:
    """Include the header of each CUB class that the code uses. The whole library has host code."""
    names = []
    for level, rest in sorted(set(re.findall(r"\b(Block|Warp)([A-Z]\w*)", code))):
        words = "_".join(re.findall(r"[A-Z][a-z]*", level + rest)).lower()
        name = f"cub/{level.lower()}/{words}.cuh"
        if any((folder / name).is_file() for folder in cuda_headers()):
            names.append(name)
    return "".join(f"#include <{name}>\n" for name in names)
