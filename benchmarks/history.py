"""How long the verbs that look over saved sweeps take, with 1,000 sweeps under results/.

python benchmarks/history.py

It measures one small saxpy sweep, and writes the others from that sweep's result. Every fiftieth
has 8,000 points of 100 samples, and three are damaged. It reports CPU time, which depends less on
the machine's load than the time on the clock does.
"""

import contextlib
import json
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from harness import report, scratch

from runner.history.last_line import last_line
from runner.results.folder import RESULTS, SweepFolder
from runner.results.result import Result

SWEEPS, LARGE_EVERY, LARGE_POINTS, SLOWER_FROM = 1000, 50, 8000, 600
SWEEP = ("kernel=saxpy", "size=1M", "iterations=100", "warmup=0", "tracking=none")
COMMANDS = (
    ("--version",),  # This shows the cost of starting Python.
    ("list",),
    ("export", "latest"),
    ("compare",),
    ("history", "kernel=saxpy", "size=1M"),
    ("history", "kernel=saxpy"),
    ("rerun", "latest"),
)


def write_journal(folder: Path, results: list[Result]) -> Path:
    folder.mkdir(parents=True)
    with contextlib.closing(SweepFolder(folder).writer()) as journal:
        for result in results:
            journal.append(result)
    return folder


def build_tree() -> SweepFolder:
    """Fill results/ in the working folder. Return the one sweep that was really measured."""
    real = SweepFolder(RESULTS / "real")
    cpu_s(*SWEEP, f"out={real.path}")
    (result,), started = real.reader(), real.describe().started
    slower = replace(result, time_s=3 * (result.time_s or 0), source_hash="slower")
    slower = replace(slower, time_min_s=3 * (result.time_min_s or 0))
    many = [replace(result, shape=(n,), point_id=f"{n:016x}") for n in range(1, LARGE_POINTS + 1)]
    small, slow, large = (
        write_journal(Path("templates", name), results)
        for name, results in (("small", [result]), ("slow", [slower]), ("large", many))
    )
    description = json.loads((real.path / "sweep.json").read_bytes())
    for index in range(SWEEPS - 1):
        template = slow if index >= SLOWER_FROM else small
        folder = RESULTS / f"{index:04}"
        shutil.copytree(template if index % LARGE_EVERY else large, folder)
        created = started - timedelta(minutes=SWEEPS - index)
        own = {"id": folder.name, "created": created.isoformat(), "started_at": None}
        provenance = {"provenance": description["provenance"] | {"git_commit": f"{index:07}"}}
        (folder / "sweep.json").write_text(json.dumps(description | own | provenance, indent=1))
    (RESULTS / "0101/sweep.json").write_text("{")
    (RESULTS / "0102/sweep.json").write_text(json.dumps(description | {"format": 2}))
    (RESULTS / "0103/journal.jsonl").write_bytes((small / "journal.jsonl").read_bytes()[:-50])
    return real


def cpu_s(*words: str) -> float:
    """Run a command, and return the CPU time of its processes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    arguments = [sys.executable, "-m", "runner", *words]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def time_last_line(what: str, folder: SweepFolder, results: list[Result]) -> None:
    started = time.process_time()
    last_line(folder, results, lambda _: None)
    report(f"The last line, {what}", f"{1e3 * (time.process_time() - started):.1f} ms of CPU")


def main() -> None:
    with scratch() as project, contextlib.chdir(project):
        real = build_tree()
        results = list(real.reader())
        time_last_line("when the sweep before has the point", real, results)
        time_last_line("when no sweep has it", real, [replace(results[0], shape=(10**9,))])
        time_last_line("for 8,000 points", real, list(SweepFolder(RESULTS / "0000").reader()))
        for words in COMMANDS:
            report(" ".join(words), f"{cpu_s(*words):.2f} s of CPU")
        for old in sorted(RESULTS.glob("0*"))[:-20]:
            shutil.rmtree(old)
        time_last_line("among 20 sweeps", real, results)


if __name__ == "__main__":
    main()
