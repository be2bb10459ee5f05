"""How many trials a minute `tune` makes when each needs a build, with builders and without.

python benchmarks/tune_builds.py [KEY=VALUE...]

Both searches start with empty caches of builds. The default space is the GPU matmul's, for an H100.
Overrides replace it, and must then name the kernel, the space and `trials`.
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

import pandas as pd
from harness import empty_caches, report, scratch

import runner
from runner.devices.builder_pool import COUNT_VARIABLE

SPACE = (
    "kernel=matmul",
    "variant=blocked_gpu",
    "device=gpu",
    "size=2048",
    "local_size=8x8,8x16,16x8,16x16,8x32,32x8",
    "params.PTX=1",
    "params.ROWS=4,8,16",
    "params.COLUMNS=4,8,16,20",
    "params.DEPTH=8,16",
    "params.PER_UNIT=0,2",
    "trials=100",
)
TARGET = 5
MAX_SHIFT = 0.01  # Builders may move the median trial's time by this fraction.


def trials(overrides: list[str], builders: str) -> pd.DataFrame:
    """Run one search, and return its trials. An empty `builders` lets `tune` choose."""
    with scratch() as folder:
        environment = os.environ | empty_caches(folder) | {COUNT_VARIABLE: builders}
        words = ["tune", "tracking=none", f"out={folder / 'sweep'}", *overrides]
        subprocess.run([sys.executable, "-m", "runner", *words], env=environment, check=True)
        results = runner.load(Path(folder, "sweep"))
    return results[results["round"] == 0].sort_values("finished_at").set_index("point_id")


def per_minute(found: pd.DataFrame) -> float:
    """The rate from the end of the first trial, so it includes the start of the builders."""
    ends = pd.to_datetime(found["finished_at"])
    counted = (found["status"].iloc[1:] != "skipped").sum()
    return float(60 * counted / (ends.max() - ends.min()).total_seconds())


def main(overrides: list[str]) -> None:
    alone, ahead = (trials(overrides or list(SPACE), builders) for builders in ("0", ""))
    gain = per_minute(ahead) / per_minute(alone)
    text = f"{per_minute(ahead):.0f} against {per_minute(alone):.0f}, {gain:.1f} times as many"
    report("Trials a minute, with builders and without", text, str(TARGET), gain >= TARGET)
    # The searches begin with the same points, and then part where noise changes a ranking.
    shifts = (ahead["time_s"] / alone["time_s"] - 1).dropna()
    shift = statistics.median(shifts)
    text = f"median {shift:+.2%}, largest {shifts.abs().max():.2%}, over {len(shifts)} points"
    report("Change of a trial's time", text, f"{MAX_SHIFT:.0%}", abs(shift) <= MAX_SHIFT)
    ratio = statistics.median((ahead["build_s"] / alone["build_s"]).dropna())
    report("build_s with builders over without", f"median {ratio:.2f}")
    shared = sum("shared_device" in codes for codes in ahead["findings"])
    report("Trials with shared_device", f"{shared} of {len(ahead)}", "none", not shared)


if __name__ == "__main__":
    main(sys.argv[1:])
