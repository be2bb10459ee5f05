"""A source's kernels and their signatures, as the driver reports them."""

import re
from dataclasses import dataclass

from runner.manifest.formula import Value


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel, as the driver reports it."""

    name: str
    type: str  # For a pointer this is the element type. A typedef keeps its own name.
    space: str  # This is global, constant, local, private, image or sampler.
    read_only: bool


@dataclass(frozen=True)
class Signature:
    """A kernel's name and parameters, and its `reqd_work_group_size` if it has one."""

    entry: str
    parameters: tuple[Parameter, ...]
    required_local_size: tuple[int, ...] | None


@dataclass(frozen=True)
class Interface:
    """Everything that the verb `init` learns by building a source."""

    # In these signatures, each type has the name that a manifest would use for it.
    signatures: list[Signature]
    # This is the manifest's field `structs`. A nested struct comes before the struct that holds it.
    structs: dict[str, dict[str, str]]
    # The source needs these macros to build. Some were given by the user, and the rest are guesses.
    macros: dict[str, Value]
    # The source needs this value of -cl-std. It is None if the default or the user's options work.
    standard: str | None


def function_name(entry: str) -> str:
    """Return a kernel's name alone, such as `gemm` for the entry `blas::gemm<float, 16>`."""
    return entry.partition("<")[0].rpartition(":")[2].strip()


def template_words(entry: str) -> list[str]:
    """Return the words in an entry's template arguments: REAL and TILE for `gemm<REAL, TILE>`."""
    return re.findall(r"\w+", entry.partition("<")[2])
