"""Memory and time for each point over 80,650 tiny points, in the parent and in the worker.

python benchmarks/memory.py [KEY=VALUE...]
"""

import subprocess
import sys
import time
from contextlib import suppress

import psutil
from harness import command, report, scratch

POINTS = 80_650
TINY = ("kernel=saxpy", "iterations=1", "warmup=0", "cache=warm", "tracking=none")


def main(overrides: list[str]) -> None:
    parent_mb: list[float] = []
    worker_mb: list[float] = []
    with scratch() as folder:
        arguments = command(folder, f"size=range(1,{POINTS + 1})", *TINY, *overrides)
        started = time.monotonic()
        sweep = psutil.Popen(arguments, stdout=subprocess.DEVNULL)
        while sweep.poll() is None:
            with suppress(psutil.Error):
                parent_mb.append(sweep.memory_info().rss / 1e6)
                for child in sweep.children():
                    if "runner.sweep.worker:Worker" in child.cmdline():
                        worker_mb.append(child.memory_info().rss / 1e6)
            time.sleep(0.1)
        elapsed_s = time.monotonic() - started
    if sweep.returncode:
        sys.exit(f"The sweep ended with status {sweep.returncode}.")
    report("Parent, at its peak", f"{max(parent_mb):.0f} MB", "500 MB", max(parent_mb) < 500)
    early, late = worker_mb[len(worker_mb) // 10], worker_mb[len(worker_mb) * 99 // 100]
    text = f"{early:.0f} MB after a tenth of the sweep, {late:.0f} MB at its end"
    report("Worker", text, "flat", late < 1.05 * early)
    report("Time for each point", f"{elapsed_s / POINTS * 1e3:.2f} ms")


if __name__ == "__main__":
    main(sys.argv[1:])
