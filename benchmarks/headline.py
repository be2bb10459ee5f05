"""The headline sweep with its defaults: its time, its first result, and where the time goes.

python benchmarks/headline.py [KEY=VALUE...]      on a CPU, add budget=60s

A sweep that leaves points out, as under a budget, misses its targets.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence

from harness import command, device, logged_points, report, scratch

import runner

POINTS = 8065


def main(overrides: Sequence[str] = ()) -> None:
    if not overrides:
        device("gpu")
    with scratch() as folder:
        arguments = command(folder, "kernel=matmul", "size=range(128,8193)", *overrides)
        # With no cached ceilings, as on first use.
        environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
        started = time.time()
        subprocess.run(arguments, check=False, env=environment, stdout=subprocess.DEVNULL)
        elapsed_s = time.time() - started
        results = runner.load(folder / "sweep")
        with (folder / "sweep" / "journal.jsonl").open() as journal:
            finished = [json.loads(line).get("finished_at") for line in journal][1:]
        runs = logged_points(folder)

    good = int(((results.status == "ok") & results.verified).sum())
    text = f"{elapsed_s:.0f} s for {len(results)} points, {good} ok and verified, {runs} in MLflow"
    met = elapsed_s <= 480 and good == runs == POINTS
    report("Headline sweep", text, f"{POINTS} points in 480 s", met)
    if not good:
        return
    first_s = finished[0] - started
    report("Its first result", f"{first_s:.1f} s", "10 s", first_s <= 10)
    sampled_s = results.samples_s.map(sum).sum()
    copies_s = (results.h2d_s + results.d2h_s).sum()
    busy_s = sampled_s + results.kernel_s.sum() + copies_s
    text = (
        f"{elapsed_s / busy_s:.2f}: {sampled_s:.0f} s of samples, {results.n_samples.mean():.1f} a "
        f"point; {results.kernel_s.sum():.0f} s of verified launches; {copies_s:.0f} s of copies"
    )
    met = elapsed_s <= 1.25 * busy_s and good == POINTS
    report("Its time over the device's busy time", text, "1.25", met)
    report("After its last point", f"{started + elapsed_s - finished[-1]:.1f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
