"""The `plan` verb, which shows what a command would measure and runs nothing."""

import itertools
import math
from argparse import Namespace

from runner import units
from runner.cli.display.terminal import Terminal
from runner.config.launcher import LauncherKind
from runner.devices import nominal
from runner.devices.selection import DeviceFinder
from runner.errors import UserError
from runner.manifest.manifest import DEFAULT_VARIANT
from runner.plan.grid import Grid
from runner.plan.request import Request
from runner.results.device import Device
from runner.results.naming import size_text

MAX_GRIDS = 30


def plan(options: Namespace) -> int:
    terminal = Terminal()
    with DeviceFinder(terminal.notice, "plan", wait=False) as finder:
        request = Request(options.words, options.config_dir)
        on_slurm = request.launcher and request.launcher.backend is LauncherKind.SLURM
        planned = request.plan(_on_a_node if on_slurm else finder.find)
    terminal.say(planned.describe(), "bold")
    grids = planned.grids[:MAX_GRIDS]
    fields = list(dict.fromkeys(key for grid in grids for key, _ in grid.fields))
    header = ["kernel", "variant", *fields, "timing", "device", "sizes", "points"]
    terminal.table(header, (_row(grid, fields) for grid in grids), left=header[:-1])
    if len(planned.grids) > MAX_GRIDS:
        terminal.say(f"and {units.counted(len(planned.grids) - MAX_GRIDS, 'more grid')}")
    return 0


def _on_a_node(selector: str) -> list[Device]:
    """Return a placeholder for a Slurm node's device, which cannot be queried from here."""
    if selector not in nominal.DEVICES:
        raise UserError(
            f"The points depend on what device={selector} is on a node, and `plan` submits no job. "
            "Pass device=gpu or device=cpu."
        )
    return [nominal.DEVICES[selector]]


def _row(grid: Grid, fields: list[str]) -> list[str]:
    variant, labels = grid.variant or DEFAULT_VARIANT, dict(grid.fields)
    variant += " (baseline)" if grid.is_baseline else ""
    names = [grid.kernel, variant, *(labels.get(key, "") for key in fields)]
    return [*names, grid.timing, grid.device, _sizes(grid), str(len(grid))]


def _sizes(grid: Grid) -> str:
    """Name a grid's smallest and largest shape."""
    shapes = [grid.sizes[index] for index in (0, -1)]
    if any(link.sets_shape for link in grid.links):
        # Only the points know their shapes, and a long axis may give millions of points.
        ends = (itertools.islice(grid.points(index), 100_000) for index in (0, len(grid.sizes) - 1))
        shapes = sorted((point.shape for end in ends for point in end), key=math.prod) or shapes
    as_text = units.extent if grid.along else size_text
    return " to ".join(dict.fromkeys(as_text(shapes[index]) for index in (0, -1)))
