"""A source's kernels and their signatures, as the driver reports them."""

from dataclasses import dataclass

from runner.manifest.formula import Value


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # without the star, and a typedef as written
    space: str  # an address space, or `image` or `sampler`
    read_only: bool


@dataclass(frozen=True)
class Signature:
    entry: str
    parameters: tuple[Parameter, ...]
    required_local_size: tuple[int, ...] | None


@dataclass(frozen=True)
class Interface:
    """All that `init` learns from building a source."""

    signatures: list[Signature]  # with each type under the name that a manifest gives it
    structs: dict[str, dict[str, str]]  # as in a manifest, each after the structs that it holds
    macros: dict[str, Value]  # that the source needs: those given, and guessed ones
    standard: str | None  # the value of -cl-std that it needs, unless the options have one
