"""How often `compare` cries wolf over identical code, and how often it finds slower code.

python benchmarks/compare_gate.py cpu|gpu|loaded-cpu [FOLDER]

`loaded-cpu` runs four other busy processes throughout. FOLDER keeps the sweeps, and those that it
already holds are not measured again.
"""

import itertools
import math
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from harness import busy_cpu, command, report, scratch

from runner.analysis.compare.matching import match_sweeps
from runner.analysis.compare.verdicts import Comparison, judge
from runner.results.folder import SweepFolder

TRIALS = 20

# The compiler cannot know that `one` is 1, so every step runs. More steps are slower code.
SOURCE = """kernel void chain(float one, global const float *x, global float *y) {
    float value = x[get_global_id(0)];
    for (int step = 0; step < %d; step++) value = fma(value, one, one - 1);
    y[get_global_id(0)] = value;
}
"""
MANIFEST = """source: chain.cl
dims: [n]
size: 1M
args:
  one: {type: float, value: 1}
  x: {type: float, shape: [n], role: in}
  y: {type: float, shape: [n], role: out}
global_size: [n]
local_size: [256]
round_up: false
reference: {y: x}
"""


@dataclass(frozen=True)
class Mode:
    """The kernel's loop counts, its sizes and the time limit, for one kind of device."""

    steps: int
    slower_steps: int
    sizes: str
    limit_s: float
    device: str
    busy_processes: int = 0
    most_alarms: int = 1  # This and the next are out of `TRIALS`.
    least_found: int = 18


MODES = {
    "cpu": Mode(2048, 3072, "4k,8k,16k,32k", math.inf, "cpu"),
    "loaded-cpu": Mode(2048, 3072, "4k,8k,16k,32k", math.inf, "cpu", 4, 0, 17),
    "gpu": Mode(6400, 6592, "1M,2M,4M", 90, "gpu"),
}


def measure(folder: Path, mode: Mode, steps: int) -> SweepFolder:
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / "chain.cl").write_text(SOURCE % steps)
        (folder / "chain.yaml").write_text(MANIFEST)
        point = f"kernel={folder / 'chain.yaml'}", f"size={mode.sizes}", f"device={mode.device}"
        arguments = command(folder, *point, "rounds=5", "tracking=none")
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
    return SweepFolder(folder / "sweep")


def main(mode: Mode, root: Path) -> None:
    started = time.monotonic()
    usual: list[SweepFolder] = []
    slower: list[SweepFolder] = []
    for index in range(2 * TRIALS + 1):  # in turns
        if index > 2 and (time.monotonic() - started) * (index + 1) / index > mode.limit_s:
            break
        kept, steps = (slower, mode.slower_steps) if index % 2 else (usual, mode.steps)
        kept.append(measure(root / str(index), mode, steps))
    if len(slower) == TRIALS:
        identical, changed = list(itertools.pairwise(usual)), list(zip(usual, slower, strict=False))
    else:  # There are too few sweeps to give each trial its own pair, so trials share sweeps.
        identical = list(itertools.permutations(usual, 2))
        changed = list(itertools.product(usual, slower))
    elapsed_s = time.monotonic() - started
    report("Sweeps", f"{len(usual)} as usual and {len(slower)} slower, in {elapsed_s:.0f} s")

    alarms = [_compare(*pair).regressed for pair in identical]
    met = statistics.mean(alarms) <= mode.most_alarms / TRIALS
    report(
        "False alarms", f"{sum(alarms)} of {len(alarms)}", f"at most {mode.most_alarms} in 20", met
    )
    comparisons = [_compare(*pair) for pair in changed]
    found = [comparison.regressed for comparison in comparisons]
    ratio = statistics.median(row.change.ratio for c in comparisons for row in c.rows if row.change)
    report(
        f"{mode.slower_steps / mode.steps - 1:.0%} more steps, which took {ratio - 1:.1%} longer",
        f"found in {sum(found)} of {len(found)}",
        f"{mode.least_found} in 20",
        statistics.mean(found) >= mode.least_found / TRIALS,
    )


def _compare(old: SweepFolder, new: SweepFolder) -> Comparison:
    return judge(match_sweeps(old.describe(), old.reader(), new.describe(), new.reader()))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or sys.argv[1] not in MODES:
        sys.exit(__doc__)
    chosen = MODES[sys.argv[1]]
    with scratch() as temporary, busy_cpu(chosen.busy_processes):
        main(chosen, Path(sys.argv[2]).absolute() if sys.argv[2:] else temporary)
