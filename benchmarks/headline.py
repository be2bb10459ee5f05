"""The headline sweep with its defaults: its time, its first result, and where the time goes.

python benchmarks/headline.py [KEY=VALUE...]      on a CPU, add budget=60s

A sweep that leaves points out, as under a budget, misses its targets.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence

from harness import command, device, empty_caches, logged_points, report, scratch

import runner
from runner.measure.verify.fresh_data import EVERY

POINTS = 8065
ESTIMATE = re.compile(r"\[(\d+)/\d+, about ([\d,]+) (\w+) left\]")
UNITS_S = {"s": 1, "minutes": 60, "hours": 3600, "days": 86400}


def report_first_estimate(printed: str, finished: Sequence[float]) -> None:
    """Compare the first time left in the progress lines with the time to the last result."""
    what = "Its first estimate of the time left"
    if not (found := ESTIMATE.search(printed)):
        report(what, "none was printed")
        return
    done, number, unit = found.groups()
    true_s = finished[-1] - finished[int(done) - 1]
    ratio = int(number.replace(",", "")) * UNITS_S[unit] / true_s
    text = f"{number} {unit} for {true_s:.0f} s, after {done} points"
    report(what, text, "a factor of 2", 0.5 <= ratio <= 2)


def main(overrides: Sequence[str] = ()) -> None:
    if not overrides:
        device("gpu")
    with scratch() as folder:
        arguments = command(folder, "kernel=matmul", "size=range(128,8193)", *overrides)
        environment = os.environ | empty_caches(folder)  # A new user has nothing cached.
        started = time.time()
        done = subprocess.run(
            arguments, check=False, env=environment, stdout=subprocess.PIPE, text=True
        )
        elapsed_s = time.time() - started
        results = runner.load(folder / "sweep")
        with (folder / "sweep" / "journal.jsonl").open() as journal:
            finished = [json.loads(line).get("finished_at") for line in journal][1:]
        runs = logged_points(folder)

    good = int(((results.status == "ok") & results.verified).sum())
    text = f"{elapsed_s:.0f} s for {len(results)} points, {good} ok and verified, {runs} in MLflow"
    met = elapsed_s <= 410 and good == runs == POINTS
    report("Headline sweep", text, f"{POINTS} points in 410 s", met)
    if not good:
        return
    first_s = finished[0] - started
    report("Its first result", f"{first_s:.1f} s", "10 s", first_s <= 10)
    sampled_s = results.samples_s.map(sum).sum()
    copies_s = (results.h2d_s + results.d2h_s).sum()
    verified_s = results.kernel_s.sum()
    # A result does not record its launch on fresh data. At least one point in EVERY has one, which
    # takes as long as its verified launch and that launch's copies.
    fresh_s = (verified_s + copies_s) / EVERY
    busy_s = sampled_s + verified_s + copies_s + fresh_s
    text = (
        f"{elapsed_s / busy_s:.2f}: {sampled_s:.0f} s of samples, {results.n_samples.mean():.1f} a "
        f"point; {verified_s:.0f} s of verified launches; {copies_s:.0f} s of copies; "
        f"{fresh_s:.0f} s on fresh data"
    )
    met = elapsed_s <= 1.2 * busy_s and good == POINTS
    report("Its time over the device's busy time", text, "1.20", met)
    after_s = started + elapsed_s - finished[-1]
    report("After its last point", f"{after_s:.1f} s", "5 s", after_s <= 5)
    report_first_estimate(done.stdout, finished)


if __name__ == "__main__":
    main(sys.argv[1:])
