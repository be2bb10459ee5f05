"""The spinning kernel, launched by a call."""

from typing import Any


def spin(program: Any, duration_ns: int) -> None:
    program.spin(1, 1, duration_ns)
