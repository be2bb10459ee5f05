"""How near `tune` comes to the best point of published, fully measured search spaces.

python benchmarks/tune_replay.py DIR [--earlier COMMIT]

DIR is a clone of https://github.com/AutoTuningAssociation/benchmark_hub. No device is needed: each
trial looks up a time that its authors measured. `--earlier 22bb28f` adds the TPE search that
`tune` had up to that commit. It needs `pip install optuna`.
"""

import argparse
import gzip
import json
import math
import subprocess
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import report

from runner.tuning.model import Settings
from runner.tuning.search import GuidedSearch, InOrder, Search, lookahead_for

TARGETS = {"convolution": 0.88, "dedispersion": 0.99}
# The search's constants were chosen on the first group. Keep the second one out of that work.
GROUPS = {"development": ("A100", "A6000", "W6600"), "held out": ("A4000", "MI250X", "W7800")}
TRIALS = 100
# `tune` gives the sides of a work-group these names.
AXES = {"block_size_x": "local_x", "block_size_y": "local_y", "block_size_z": "local_z"}

Strategy = Callable[[Sequence[Settings], int], Search]


def read_space(path: Path) -> tuple[list[Settings], list[float]]:
    """Read a cache file of Kernel Tuner. A point that failed has an infinite time."""
    with gzip.open(path) as file:
        content = json.load(file)
    names, rows = content["tune_params_keys"], content["cache"].values()
    space: list[Settings] = [{AXES.get(name, name): row[name] for name in names} for row in rows]
    return space, [math.inf if isinstance(row["time"], str) else row["time"] for row in rows]


def best_found(search: Search, times: Sequence[float], trials: int) -> float:
    """Drive a search as `tune` does, and return the least time. A failed point is a trial too."""
    coming: deque[int] = deque()
    best = math.inf
    for left in range(trials, 0, -1):
        while len(coming) < min(search.lookahead, left):
            coming.append(search.ask())
        index = coming.popleft()
        search.tell(index, times[index] if math.isfinite(times[index]) else None)
        best = min(best, times[index])
    return best


def earlier_search(commit: str) -> Strategy:
    show = ["git", "show", f"{commit}:runner/tuning/search.py"]
    names: dict[str, Any] = {}
    exec(subprocess.check_output(show, cwd=Path(__file__).parent), names)
    return type("Earlier", (names["TpeSearch"],), {"lookahead": 1})


def mean_and_error(by_gpu: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Return the mean, and its standard error over the seeds. The GPUs count as fixed."""
    scores = np.array(by_gpu)
    return scores.mean(), math.sqrt(scores.var(axis=1, ddof=1).mean() / scores.size)


def replay(folder: Path, kernel: str, strategies: dict[str, Strategy], seeds: range) -> None:
    scores: dict[tuple[str, str], list[float]] = defaultdict(list)
    spent_s: dict[str, float] = defaultdict(float)
    gpus = [gpu for group in GROUPS.values() for gpu in group]
    for number, gpu in enumerate(gpus):
        space, times = read_space(folder / "cachefiles" / f"{kernel}_milo" / f"{gpu}.json.gz")
        for seed in seeds:
            # Every search begins with point 0, so a shuffle gives it a random first point.
            order = np.random.default_rng([seed, number]).permutation(len(space))
            points, their_times = [space[i] for i in order], [times[i] for i in order]
            for name, strategy in strategies.items():
                began = time.process_time()
                found = best_found(strategy(points, seed), their_times, TRIALS)
                spent_s[name] += time.process_time() - began
                scores[name, gpu].append(min(times) / found)
    for name in strategies:
        for group, members in (GROUPS | {"all": gpus}).items():
            mean, error = mean_and_error([scores[name, gpu] for gpu in members])
            if group == "all":
                detail = f"{1e3 * spent_s[name] / (len(gpus) * len(seeds) * TRIALS):.1f} ms a trial"
            else:
                detail = ", ".join(f"{gpu} {np.mean(scores[name, gpu]):.3f}" for gpu in members)
            met = bool(mean >= TARGETS[kernel]) if (name, group) == ("tune", "all") else None
            text = f"{mean:.3f} ± {error:.3f} ({detail})"
            report(f"{kernel}, {name}, {group}", text, str(TARGETS[kernel]), met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--earlier", metavar="COMMIT")
    parser.add_argument("--seeds", type=int, default=24)
    parser.add_argument("--first-seed", type=int, default=10_000)
    arguments = parser.parse_args()
    strategies: dict[str, Strategy] = {
        "tune": partial(GuidedSearch, lookahead=lookahead_for(TRIALS)),
        "tune with no lookahead": GuidedSearch,
        "random": lambda space, seed: InOrder(),  # The space is shuffled.
    }
    if arguments.earlier:
        strategies[f"TPE of {arguments.earlier}"] = earlier_search(arguments.earlier)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for kernel in TARGETS:
        replay(arguments.folder, kernel, strategies, seeds)


if __name__ == "__main__":
    main()
