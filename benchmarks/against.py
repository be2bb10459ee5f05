"""Time this checkout against another, such as the last release, in turns in one run.

git worktree add /tmp/release COMMIT
python benchmarks/against.py /tmp/release sweep [KEY=VALUE...]
python benchmarks/against.py /tmp/release tiny [KEY=VALUE...]

`sweep` is every seventh size of the headline, with MLflow. `tiny` is the smallest point's cost.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from harness import command, logged_points, report, scratch
from overhead import SHORT, TINY

import runner
from runner.locations import BUNDLE
from runner.results.folder import SweepFolder


def _run(checkout: Path, overrides: Sequence[str]) -> tuple[float, float]:
    """The whole sweep's time, and the time for each point after the first result."""
    path = os.pathsep.join([str(checkout), *filter(None, [os.environ.get("PYTHONPATH")])])
    with scratch() as folder:
        started = time.time()
        subprocess.run(
            command(folder, *overrides),
            check=True,
            cwd=folder,
            env=os.environ | {"PYTHONPATH": path},
            stdout=subprocess.DEVNULL,
        )
        ended, results = time.time(), runner.load(folder / "sweep")
        if not results.verified.all():
            raise RuntimeError(f"Not every point of {checkout} is verified.")
        if "tracking=none" not in overrides and logged_points(folder) != len(results):
            raise RuntimeError(f"Not every point of {checkout} is in MLflow.")
        times = [result.finished_at for result in SweepFolder(folder / "sweep").reader()]
    slowest = ", ".join(f"{gap:.2f}" for gap in sorted(np.diff(times), reverse=True)[:8])
    print(
        f"  {times[0] - started:.1f} s to the first result, {ended - times[-1]:.1f} s after the "
        f"last, and {slowest} s for the slowest points"
    )
    return ended - started, (ended - times[0]) / len(results)


def _in_turns(other: Path, measure: Callable[[Path], float]) -> tuple[float, float]:
    """The means of ours and of the other's. The order cancels a steady drift of the machine."""
    times: dict[Path, list[float]] = {BUNDLE: [], other: []}
    for checkout in (other, BUNDLE, BUNDLE, other):
        times[checkout].append(measure(checkout))
        print(f"{checkout}: {times[checkout][-1]:.4g} s", flush=True)
    return statistics.mean(times[BUNDLE]), statistics.mean(times[other])


def sweep(other: Path, overrides: Sequence[str]) -> None:
    for checkout in (other, BUNDLE):  # This fills the caches of builds and of ceilings.
        _run(checkout, ["kernel=matmul", "size=range(128,8193,331)", *overrides])
    words = ["kernel=matmul", "size=range(128,8193,7)", *overrides]
    ours_s, other_s = _in_turns(other, lambda checkout: _run(checkout, words)[0])
    text = f"{ours_s:.1f} s against {other_s:.1f} s: {ours_s / other_s:.3f}"
    report("Every seventh size of the headline", text, "1.05", ours_s <= 1.05 * other_s)


def tiny(other: Path, overrides: Sequence[str]) -> None:
    words = [*TINY, f"size=range(1,{SHORT + 1})", "local_size=16", "tracking=none", *overrides]
    ours_s, other_s = _in_turns(other, lambda checkout: _run(checkout, words)[1])
    text = f"{ours_s * 1e3:.2f} ms against {other_s * 1e3:.2f} ms: {ours_s / other_s:.2f}"
    report("A tiny point", text, "3 ms, or 1.15", ours_s <= max(0.003, 1.15 * other_s))


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[2] not in ("sweep", "tiny"):
        sys.exit(__doc__)
    {"sweep": sweep, "tiny": tiny}[sys.argv[2]](Path(sys.argv[1]).resolve(), sys.argv[3:])
