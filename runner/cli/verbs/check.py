"""The `check` verb: run kernels under a tool, and print the races and bad accesses it finds."""

import warnings
from argparse import Namespace
from collections import Counter
from contextlib import closing
from pathlib import Path

from runner.check.checker import Checker
from runner.check.hazard import Hazard, Race
from runner.cli.display.terminal import Terminal
from runner.cli.main import REFUSED
from runner.config.overrides import parse_overrides
from runner.manifest.manifest import Variant
from runner.plan.request import Request
from runner.results.naming import title
from runner.results.result import Status
from runner.units import counted

# With `dims.NAME=` and no `size=`, the other dims get this value. It is small and odd.
SMALL_SIZE = "19"
_RACES = {
    Race.READ_AND_WRITE: "Harmful: one work-item reads what another writes, so what it reads "
    "depends on their order.",
    Race.UNEQUAL_WRITES: "Harmful: the work-items write different values, so what stays depends "
    "on their order.",
    Race.EQUAL_WRITES: "The work-items write equal values, so with these inputs their order does "
    "not change the result. OpenCL still counts that as a race.",
    Race.TWO_WRITES: "Both work-items write. The tool could not say whether the values are equal.",
}


def check(options: Namespace) -> int:
    """Check the points, printing each distinct problem once. Return the exit status."""
    terminal, given = Terminal(), parse_overrides(options.words)
    every_variant = [] if given.keys() & {"variant", "experiment"} else ["variant=all"]
    has_dims = any(text and key.startswith("dims.") for key, text in given.items())
    # `~size` removes an experiment's sizes, which are too large to simulate.
    words = [*every_variant, "~size", *options.words]
    request = Request(words, options.config_dir, default_size=SMALL_SIZE, named_rivals_only=True)
    statuses: Counter[Status] = Counter()
    shown: set[object] = set()
    problems, refused = 0, False
    with closing(Checker(terminal.notice)) as checker:
        plan = request.plan(checker.find)
        if "device" in given and "cuda" not in plan.backends:
            warnings.warn(
                "check simulates OpenCL kernels, so it has no use for device.", stacklevel=1
            )
        for checked in checker.run(plan, choose_sizes=not (given.get("size") or has_dims)):
            result = checked.result
            name = title(result, dict.fromkeys([*plan.swept_params, *result.tuned]))
            variant = plan.manifests[result.manifest_key].variants[result.variant]
            statuses[result.status] += 1
            refused |= checked.refused
            cause = result.manifest_key, result.variant, result.reason
            if result.status is not Status.OK and cause not in shown:
                shown.add(cause)
                terminal.say(f"{name}: {result.reason}", "yellow", f"{result.status}  ")
            elif result.status is Status.OK and not checked.hazards:
                terminal.say(name, "green", "clean  ")
            for hazard in checked.hazards:
                line = result.manifest_key, _problem_kind(hazard), hazard.places
                if line not in shown:
                    problems += 1
                    shown.add(line)
                # The same source line can write equal values at one size and different values at
                # another. That is one problem, but both kinds of race are shown.
                if (line, hazard.race) not in shown:
                    shown.add((line, hazard.race))
                    _show(terminal, hazard, name, variant)
    failed = sum(count for status, count in statuses.items() if status.failed)
    terminal.say(f"\n{_conclusion(problems, failed, statuses)}", "bold")
    return REFUSED if refused else int(bool(problems or failed or not statuses[Status.OK]))


def _conclusion(problems: int, failed: int, statuses: Counter[Status]) -> str:
    if not (statuses[Status.OK] or problems):
        advice = "" if failed else " Pass a size= that the manifest allows."
        return f"Nothing was checked.{advice}"
    clean = "No race, bad access or divergent barrier"
    verdict = f"{counted(problems, 'problem')} found" if problems else clean
    left = failed + statuses[Status.SKIPPED]
    unchecked = f"; {counted(left, 'point')} could not be checked" if left else ""
    return f"{verdict} in {counted(statuses[Status.OK], 'point')}{unchecked}."


def _problem_kind(hazard: Hazard) -> str:
    """Return the kind of problem, with all out-of-bounds kinds counted as one.

    Oclgrind reports one bad index twice: as a bad index and as a bad access.
    """
    return "bounds" if hazard.kind.startswith("out-of-bounds") else hazard.kind


def _show(terminal: Terminal, hazard: Hazard, point: str, variant: Variant) -> None:
    where = " and ".join(f"{Path(place.file).name}:{place.line}" for place in hazard.places)
    terminal.say(f"  {where or 'at an unknown line'}", "bold red", hazard.kind)
    for place in hazard.places:
        terminal.say(f"  {place.line:>5} | {variant.sources.line(place.file, place.line)}")
    terminal.say(f"  First in {point}{', ' if hazard.detail else ''}{hazard.detail}.", "dim")
    if hazard.race:
        terminal.say(f"  {_RACES[hazard.race]}")
