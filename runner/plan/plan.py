"""The plan of a sweep: its points, and the order in which they are measured."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.plan.grid import Grid, swept_params
from runner.plan.search_space import problem_keys
from runner.plan.settings import Settings
from runner.results.point import Point, Sampling, Timing
from runner.units import counted

MAX_SPACE = 100_000  # `tune` refuses a search space with more points than this.


@dataclass(frozen=True)
class Plan:
    """Everything that a sweep will measure, with the settings for measuring it.

    `Request.plan` builds the plan of a new sweep, and `StoredPlan.restored` rebuilds it for
    `resume`.
    """

    name: str
    grids: tuple[Grid, ...]
    manifests: dict[str, Manifest]  # The keys are those of `Point.manifest_key`.
    settings: Settings
    sampling: dict[Timing, Sampling]
    # These are the experiments' `answer` functions, as /path/file.py:function.
    answers: tuple[str, ...] = ()
    searched: bool = False  # This is true for `tune`, which measures only some of the points.
    # With a launcher, the devices are on other machines. This maps each device selector that the
    # points depend on to the kind of device, such as "gpu", that a compute node reported for it.
    device_kinds: dict[str, str] = field(default_factory=dict)

    @cached_property
    def devices(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(grid.device for grid in self.grids))

    @cached_property
    def backends(self) -> set[str]:
        """The names of the back ends that the plan's variants need on a GPU."""
        variants = (self.manifests[g.manifest_key].variant(g.variant, "gpu") for g in self.grids)
        return {variant.spec.backend_name for variant in variants}

    @cached_property
    def n_points(self) -> int:
        """The number of distinct points in one round."""
        count = 0
        for index, grid in enumerate(self.grids):
            if self._earlier_in_family[index]:
                for size in range(len(grid.sizes)):
                    count += sum(1 for _ in self._new_points(index, size))
            else:
                count += len(grid)
        return count

    @property
    def swept_params(self) -> list[str]:
        return swept_params(self.grids)

    def describe(self) -> str:
        rounds = self.settings.rounds
        points = counted(self.n_points, "point")
        each = ", each" if self.n_points > 1 else ""
        return f"{points}{each} in {rounds} rounds" if rounds > 1 else points

    def points(self, device: str) -> Iterator[Point]:
        """Yield the points of one device selector, in the order of measurement.

        Each grid's sizes are ordered by `coarse_to_fine`. The first size of every grid comes first,
        then the second size of every grid, and so on.
        """
        indices = [index for index, grid in enumerate(self.grids) if grid.device == device]
        orders = (coarse_to_fine(len(self.grids[index].sizes)) for index in indices)
        for sizes in itertools.zip_longest(*orders):
            for index, size in zip(indices, sizes, strict=True):
                if size is not None:
                    yield from self._new_points(index, size)

    def baseline_of(self, point: Point) -> Point | None:
        """Return the point of `baseline=VARIANT` for the problem that `point` solves, if any.

        A search needs this, because its points are only the candidates. Those of any other plan
        include the baseline's.
        """
        name = self.settings.baseline_variant
        baseline = self.manifests[point.manifest_key].variants.get(name) if name else None
        if not baseline or len(baseline.spec.dims) != len(point.shape):
            return None
        kept = problem_keys(baseline)
        return replace(
            point,
            variant=baseline.name,
            local_size=point.local_size if "local_size" in kept else None,
            params=tuple(pair for pair in point.params if f"params.{pair[0]}" in kept),
            is_baseline=True,
        )

    def _new_points(self, index: int, size: int) -> Iterator[Point]:
        """Yield one grid's points at one size, except those that an earlier grid also has."""
        for point in self.grids[index].points(size):
            if not any(point in earlier for earlier in self._earlier_in_family[index]):
                yield point

    @cached_property
    def _earlier_in_family(self) -> list[list[Grid]]:
        """For each grid, the earlier grids that could have some of the same points.

        Only plain grids are listed. Other grids have their repeated points in `left_out`.
        """
        families: dict[Hashable, list[Grid]] = defaultdict(list)
        earlier = []
        for grid in self.grids:
            family = families[grid.family] if grid.is_plain else []
            earlier.append(list(family))
            family.append(grid)
        return earlier


def require_tunable(plan: Plan) -> None:
    """Refuse a search that is too large, or whose kernel has no way to verify its output."""
    if plan.n_points > MAX_SPACE:
        raise UserError(f"tune searches at most {MAX_SPACE:,} points. Fix some of the params.")
    for name, manifest in plan.manifests.items():
        if not any(v.spec.reference or v.spec.check for v in manifest.variants.values()):
            raise UserError(
                f"Only a verified point can win, so {name} needs a `reference` or a `check`."
            )


def coarse_to_fine(count: int) -> Iterator[int]:
    """Yield each index under `count` once: first, last, middle, then ever finer subdivisions.

    A sweep that stops early has then covered the whole range evenly. Neighbouring sizes are also
    measured far apart in time, so a slow period of the device does not look like an effect of size.
    """
    last = count - 1
    yield from range(count)[:: max(last, 1)]
    seen = bytearray(count)
    bits = max(last, 0).bit_length()
    for counter in range(1, 1 << bits):
        # Reversing the counter's bits gives the fractions 1/2, 1/4, 3/4, 1/8, 5/8, and so on.
        fraction = int(f"{counter:0{bits}b}"[::-1], 2)
        index = fraction * last >> bits
        if index and not seen[index]:
            seen[index] = 1
            yield index
