"""Quantities as people read them."""

from collections.abc import Iterable


def figure(value: float) -> str:
    """Three significant digits, or all the digits before the point."""
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if abs(value) >= 1e-3 else f"{value:.2g}"


def seconds(value_s: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if abs(value_s) >= 0.9995 * scale:
            return f"{figure(value_s / scale)} {unit}"
    return f"{figure(value_s / 1e-9)} ns"


def duration(value_s: float) -> str:
    """A wait, as coarsely as an estimate deserves."""
    for unit, scale in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if value_s >= 2 * scale:
            return f"{value_s / scale:,.0f} {unit}"
    return f"{value_s:.0f} s"


def memory(nbytes: float) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= scale:
            return f"{figure(nbytes / scale)} {unit}"
    return f"{nbytes:.0f} bytes"


def extent(sides: Iterable[int]) -> str:
    return "x".join(map(str, sides))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
