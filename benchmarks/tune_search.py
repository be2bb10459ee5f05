"""How quickly `tune` nears the best point of a matmul space, beside random search.

python benchmarks/tune_search.py DIR [KEY=VALUE...]

It measures the space exhaustively into DIR, unless DIR holds it already, and replays both searches
on those figures.
"""

import itertools
import math
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

import pandas as pd
from harness import report
from tune_replay import best_found

import runner
from runner.tuning.model import Settings
from runner.tuning.search import GuidedSearch, lookahead_for

SHARES = list(itertools.product((4, 8, 16), (4, 8, 16, 20)))  # of the space: ROWS and COLUMNS
SIDES = [2**bit for bit in range(9)]
GROUPS = [f"{x}x{y}" for x in SIDES for y in SIDES if 32 <= x * y <= 1024]
SPACE = (
    "kernel=matmul",
    "variant=blocked_gpu",
    "size=2048",
    f"local_size={','.join(GROUPS)}",
    "params.PTX=1",
    "params.DEPTH=8,16",
    "params.PER_UNIT=0,2",
    "iterations=6",
    "warmup=1",
    "tracking=none",
)
SEEDS = 10
SHARE = 0.2
WITHIN = 1.05


def measured(folder: Path) -> tuple[list[Settings], list[float]]:
    """The points that pass the constraints, with infinity for those the device refused."""
    results = pd.concat(map(runner.load, sorted(folder.glob("*/timed"))))
    if len(results) < len(GROUPS) * len(SHARES) * 2 * 2:
        sys.exit(f"{folder} holds only a part of the space. Remove it, and run this again.")
    space: list[Settings] = []
    times_s = []
    for row in results[~results.reason.str.startswith("The constraint")].to_dict("records"):
        sides = dict(zip("xy", map(int, row["local_size"].split("x")), strict=True))
        space.append({str(k): v for k, v in row.items() if str(k).startswith("params.")} | sides)
        times_s.append(row["time_s"] if row["status"] == "ok" else math.inf)
    return space, times_s


def guided(space: list[Settings], times_s: list[float], trials: int, seed: int) -> float:
    return best_found(GuidedSearch(space, seed, lookahead_for(trials)), times_s, trials)


def measure(folder: Path, overrides: list[str]) -> None:
    """Builds are nearly all of the time, so each share of the space first fills a cache of
    NVIDIA's compiler, all at once. Then the shares are timed, taking turns on the device."""
    for building in (True, False):
        sweeps = []
        for rows, columns in SHARES:
            own = folder / f"{rows}x{columns}"
            own.mkdir(parents=True, exist_ok=True)
            words = [*SPACE, f"params.ROWS={rows}", f"params.COLUMNS={columns}", *overrides]
            environment = os.environ | {"CUDA_CACHE_PATH": str(own / "cache")}
            if building:
                words += ["timing=wall", "iterations=1", "warmup=0", "cache=warm"]
                # These share the device, so the ceilings that they probe must not be kept.
                environment |= dict.fromkeys(("OPENCL_RUNNER_LOCKS", "XDG_CACHE_HOME"), str(own))
            out = f"out={own / ('built' if building else 'timed')}"
            command = [sys.executable, "-m", "runner", *words, out]
            sweeps.append(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL))
        for sweep in sweeps:
            sweep.wait()


def main(folder: Path, overrides: list[str]) -> None:
    if not folder.exists():
        measure(folder, overrides)
    space, times_s = measured(folder)
    valid, best_s = sum(map(math.isfinite, times_s)), min(times_s)
    good = sum(time_s <= WITHIN * best_s for time_s in times_s)
    text = f"{valid} valid points of {len(space)}, {good} within 5% of the best"
    report(f"Space, best at {space[times_s.index(best_s)]}", text, "500", valid >= 500)
    for share in (SHARE / 4, SHARE / 2, SHARE):
        trials = int(share * valid)
        found = {
            "tune": [guided(space, times_s, trials, seed) for seed in range(SEEDS)],
            "random": [min(random.Random(seed).sample(times_s, trials)) for seed in range(SEEDS)],
        }
        for name, bests in found.items():
            hits = sum(time_s <= WITHIN * best_s for time_s in bests)
            gap = statistics.median(bests) / best_s - 1
            met = hits >= 8 if (name, share) == ("tune", SHARE) else None
            text = f"within 5% in {hits} of {SEEDS} seeds, median gap {gap:.1%}"
            report(f"{name}, {trials} trials ({share:.0%})", text, "8 of 10", met)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
