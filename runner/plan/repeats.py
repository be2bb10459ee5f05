"""Find the points of a new plan that repeat an earlier point, so that each is measured once.

`Plan` finds equal points of plain grids by itself. This module handles the two cases in which every
point must be looked at: grids with dims or links, and a default that equals a listed value. Its
answer is stored in the grids, so a resumed sweep has the same points on any machine.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial

from runner.errors import UserError
from runner.manifest.manifest import Manifest, Variant
from runner.manifest.validation import DEVICE_KIND, DEVICE_NAMES
from runner.plan.expand import FindDevices
from runner.plan.grid import Grid
from runner.results.device import Device
from runner.results.point import Point
from runner.workload.resolved_point import resolve_point

Identity = Callable[[Point], Hashable]  # Two points are the same if this gives equal values.

# This stands in for the device where no default depends on it, so that planning need not open one.
_ANY_DEVICE = Device(
    id="",
    name="",
    kind="other",
    platform="",
    driver="",
    opencl="",
    hardware="",
    bundled=False,
    compute_units=0,
    clock_mhz=0,
    lanes=None,
    vector_bytes=0,
    fp64=True,
    max_work_group=0,
    max_work_items=(),
    local_bytes=0,
    constant_bytes=0,
    max_buffer_bytes=0,
    global_bytes=0,
    cache_bytes=0,
)


def without_repeats(grids: list[Grid]) -> list[Grid]:
    """Leave out each point that is written exactly like an earlier one."""
    grids = list(grids)
    for family in _indices_by(grids, lambda grid: grid.family):
        members = [grids[index] for index in family]
        overlap = len(members) > 1 and not all(grid.is_plain for grid in members)
        if overlap or members[0].may_repeat:
            _leave_out(grids, family, lambda point: point.id)
    return [grid for grid in grids if len(grid)]


def without_listed_defaults(
    grids: list[Grid], manifests: dict[str, Manifest], find: FindDevices | None
) -> list[Grid]:
    """Leave out each point that runs the same variant, params and work-group as an earlier one.

    For example, if saxpy's default `local_size` is 256, then `local_size=256` repeats that default.
    `find` is None if the devices are on other machines. A default that depends on the device is
    then not compared.
    """
    grids = list(grids)
    for group in _indices_by(grids, lambda grid: (grid.manifest_key, grid.timing, grid.device)):
        manifest = manifests[grids[group[0]].manifest_key]
        if not (alike := _may_coincide(grids, group, manifest)):
            continue
        device = _ANY_DEVICE
        needs_device = [index for index in alike if _depends_on_device(grids[index], manifest)]
        if needs_device and (found := _device(grids[group[0]].device, find)):
            device = found
        else:
            alike = [index for index in alike if index not in needs_device]
        _leave_out(grids, alike, partial(_what_runs, manifest, device))
    return [grid for grid in grids if len(grid)]


def _indices_by(grids: list[Grid], key: Callable[[Grid], Hashable]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, grid in enumerate(grids):
        groups[key(grid)].append(index)
    return list(groups.values())


def _may_coincide(grids: list[Grid], group: list[int], manifest: Manifest) -> list[int]:
    """Return the grids that share a variant with a grid which leaves other things to defaults."""
    by_variant = defaultdict(list)
    for index in group:
        for name in {variant.name for variant in _variants(grids[index], manifest)}:
            by_variant[name].append(index)
    mixed = (each for each in by_variant.values() if len({grids[i].given for i in each}) > 1)
    return sorted(set(itertools.chain(*mixed)))


def _variants(grid: Grid, manifest: Manifest) -> list[Variant]:
    return [manifest.variant(grid.variant, kind) for kind in ("gpu", "cpu")]


def _depends_on_device(grid: Grid, manifest: Manifest) -> bool:
    if grid.variant is None and len(manifest.variants) > 1:
        return True
    spec = manifest.variant(grid.variant, "gpu").spec
    read = {name for side in spec.default_local_size or () for name in spec.dependencies(side)}
    return bool(spec.tuned or read & {*DEVICE_NAMES, DEVICE_KIND} - {"itemsize"})


def _device(selector: str, find: FindDevices | None) -> Device | None:
    try:
        return find(selector)[0] if find else None
    except UserError:  # `plan` works without the device, and a sweep reports this error later.
        return None


def _what_runs(manifest: Manifest, device: Device, point: Point) -> Hashable:
    try:
        resolved = resolve_point(point, manifest, device)
    except UserError:  # The worker reports this error when it gets the point.
        return point.id
    # The params are compared as text, because 2 and 2.0 are different values to a compiler.
    chosen = resolved.variant.name, resolved.local_size, repr(sorted(resolved.params.items()))
    return chosen, replace(point, variant=None, local_size=None, params=())


def _leave_out(grids: list[Grid], indices: list[int], identity: Identity) -> None:
    """Replace the grids at `indices` by copies that leave out every point after its first time."""
    seen: set[Hashable] = set()
    for index in indices:
        grid, repeated = grids[index], []
        for size in range(len(grid.sizes)):
            for position, point in grid.numbered_points(size):
                if (key := identity(point)) in seen:
                    repeated.append(position)
                seen.add(key)
        if repeated:
            earlier = (position for span in grid.left_out for position in range(*span))
            grids[index] = replace(grid, left_out=tuple(_spans(sorted([*earlier, *repeated]))))


def _spans(positions: list[int]) -> Iterator[tuple[int, int]]:
    """Yield the start and the stop of each run of consecutive numbers."""
    for _, run in itertools.groupby(enumerate(positions), lambda pair: pair[1] - pair[0]):
        numbers = [position for _, position in run]
        yield numbers[0], numbers[-1] + 1
