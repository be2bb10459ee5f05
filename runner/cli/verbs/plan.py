"""The `plan` verb, which shows what a command would measure and runs nothing."""

import itertools
from argparse import Namespace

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
    header = ["kernel", "variant", "timing", "device", "sizes", "points"]
    terminal.table(header, map(_row, itertools.islice(planned.grids, MAX_GRIDS)), left=header[:-1])
    if len(planned.grids) > MAX_GRIDS:
        terminal.say(f"and {len(planned.grids) - MAX_GRIDS} more grids")
    return 0


def _on_a_node(selector: str) -> list[Device]:
    """Return a placeholder for a Slurm node's device, which cannot be queried from here."""
    if selector not in nominal.DEVICES:
        raise UserError(
            f"The points depend on what device={selector} is on a node, and `plan` submits no job. "
            "Pass device=gpu or device=cpu."
        )
    return [nominal.DEVICES[selector]]


def _row(grid: Grid) -> list[str]:
    ends = dict.fromkeys(size_text(grid.sizes[index]) for index in (0, -1))
    variant = grid.variant or DEFAULT_VARIANT
    return [grid.kernel, variant, grid.timing, grid.device, " to ".join(ends), str(len(grid))]
