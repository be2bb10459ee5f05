"""A kernel's signature, as the driver reports it."""

from dataclasses import dataclass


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
