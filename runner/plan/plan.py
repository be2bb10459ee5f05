"""A sweep's points, in the order that they are measured.

The order of sizes.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from runner.manifest.manifest import Manifest
from runner.plan.grid import Grid, swept_params
from runner.plan.settings import Settings
from runner.results.point import Point, Sampling, Timing


@dataclass(frozen=True)
class Plan:
    name: str
    grids: tuple[Grid, ...]
    manifests: dict[str, Manifest]
    settings: Settings
    sampling: dict[Timing, Sampling]
    answers: tuple[str, ...] = ()  # /path/file.py:function
    searched: bool = False  # by `tune`, which measures only some of the points
    # What a node said of the selectors that the points depend on, where a launcher is to run them.
    device_kinds: dict[str, str] = field(default_factory=dict)

    @cached_property
    def devices(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(grid.device for grid in self.grids))

    @cached_property
    def n_points(self) -> int:
        """In one round."""
        return sum(
            sum(1 for size in range(len(grid.sizes)) for _ in self._own_points(index, size))
            if self._earlier_relatives[index]
            else len(grid)
            for index, grid in enumerate(self.grids)
        )

    @property
    def swept_params(self) -> list[str]:
        return swept_params(self.grids)

    def describe(self) -> str:
        rounds = self.settings.rounds
        return f"{self.n_points} points" + (f", each in {rounds} rounds" if rounds > 1 else "")

    def points(self, device: str) -> Iterator[Point]:
        """Coarse to fine along each grid's sizes, with the grids taking turns."""
        indices = [index for index, grid in enumerate(self.grids) if grid.device == device]
        orders = (coarse_to_fine(len(self.grids[index].sizes)) for index in indices)
        for sizes in itertools.zip_longest(*orders):
            for index, size in zip(indices, sizes, strict=True):
                if size is not None:
                    yield from self._own_points(index, size)

    def _own_points(self, index: int, size: int) -> Iterator[Point]:
        """A point that two grids share belongs to the first."""
        for point in self.grids[index].points(size):
            if not any(point in earlier for earlier in self._earlier_relatives[index]):
                yield point

    @cached_property
    def _earlier_relatives(self) -> list[list[Grid]]:
        return [
            [earlier for earlier in self.grids[:index] if earlier.family == grid.family]
            for index, grid in enumerate(self.grids)
        ]


def coarse_to_fine(count: int) -> Iterator[int]:
    """Each of range(count) once: the first, the last, then ever finer halves, in scattered order.

    Any prefix covers the whole range evenly, and neighbours are far apart in time.
    """
    last = count - 1
    yield from range(count)[:: max(last, 1)]
    seen = bytearray(count)
    bits = max(last, 0).bit_length()
    for turn in range(1, 1 << bits):
        fraction = int(f"{turn:0{bits}b}"[::-1], 2)
        index = fraction * last >> bits
        if index and not seen[index]:
            seen[index] = 1
            yield index
