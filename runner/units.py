"""Format numbers, times and memory sizes for people to read."""

from collections.abc import Iterable

_LONG_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))


def figure(value: float) -> str:
    """Format a number with three significant digits, as in 1.23, or in full from 100: 12,345.

    A number under 0.001 gets two significant digits.
    """
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if abs(value) >= 1e-3 else f"{value:.2g}"


def seconds(value_s: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if abs(value_s) >= 0.9995 * scale:
            return f"{figure(value_s / scale)} {unit}"
    return f"{figure(value_s / 1e-9)} ns"


def duration(value_s: float) -> str:
    """Format an estimated waiting time roughly, as in `45 s` or `3 hours`."""
    for unit, scale in _LONG_UNITS:
        if value_s >= 2 * scale:
            return f"{value_s / scale:,.0f} {unit}"
    return f"{value_s:.0f} s"


def exact_duration(value_s: float) -> str:
    """Format a time that the user gave without rounding it, as in `150 s` or `3 hours`."""
    for unit, scale in _LONG_UNITS:
        if value_s >= 2 * scale and value_s % scale == 0:
            return f"{value_s / scale:,.0f} {unit}"
    return f"{value_s:g} s"


def memory(nbytes: float) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= scale:
            return f"{figure(nbytes / scale)} {unit}"
    return f"{nbytes:.0f} bytes"


def extent(sides: Iterable[int]) -> str:
    """Format a shape, as in `16x16`."""
    return "x".join(map(str, sides))


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in `1 point` or `3 points`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
