"""Measure the runner's own overhead: at start-up, for each point, and over a long sweep."""

import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from harness import command, report, scratch, timed_s

from runner.results.folder import SweepFolder

TINY = ("kernel=saxpy", "iterations=1", "warmup=0", "cache=warm")
SHORT, LONG = 8_065, 80_650
FEW, MANY = 100, 1_100  # The numbers of points in the two sweeps that log to MLflow.
LOOP_TURNS = 9
# This leaves out the interpreter's slow exit, which is no part of the import.
IMPORT_MLFLOW = "import mlflow, os; os._exit(0)"
FLAT = 1.1  # A cost counts as flat if the long sweep's is at most this multiple of the short one's.


def start_up() -> None:
    headline = ["plan", "kernel=matmul", "size=range(128,8193)"]
    for what, words, target_s in (("--help", ["--help"], 1), ("plan of the headline", headline, 2)):
        time_s = statistics.median(
            timed_s([sys.executable, "-m", "runner", *words]) for _ in range(5)
        )
        report(what, f"{time_s:.2f} s", f"{target_s} s", time_s <= target_s)


def edit_run_see() -> None:
    """Time a small sweep with MLflow, as a multiple of MLflow's import. The two take turns."""
    sweep = [sys.executable, "-m", "runner", "kernel=saxpy", "size=1M"]
    imports_s, tables_s, prompts_s = [], [], []
    with scratch() as folder:
        for turn in range(LOOP_TURNS + 1):
            import_s = timed_s([sys.executable, "-c", IMPORT_MLFLOW])
            started = time.monotonic()
            with subprocess.Popen(sweep, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
                lines = {line: time.monotonic() - started for line in process.stdout or ()}
            if process.returncode or not any(line.startswith("MLflow  1 run") for line in lines):
                raise RuntimeError(f"The sweep failed:\n{''.join(lines)}")
            if turn:  # The first turn creates the store, and probes the ceilings.
                imports_s.append(import_s)
                prompts_s.append(time.monotonic() - started)
                tables_s.append(
                    next(at for line, at in lines.items() if line.startswith("1048576"))
                )
    import_s = statistics.median(imports_s)
    for what, times_s, target in (("table", tables_s, 1.7), ("prompt", prompts_s, 2.9)):
        time_s = statistics.median(times_s)
        text = f"{time_s:.2f} s, and MLflow's import {import_s:.2f} s: {time_s / import_s:.2f}"
        report(f"From Enter to the {what}", text, str(target), time_s <= target * import_s)


def tiny_points() -> None:
    point_s = _watch_sweep(SHORT)[0]
    report("A tiny point", f"{point_s * 1e3:.2f} ms", "3 ms", point_s <= 0.003)


def tracked_points() -> None:
    """Compare the time per logged point with that of MLflow's client alone.

    Subtracting a short sweep from a long one removes start-up, which the client's time lacks too.
    """
    with scratch() as few, scratch() as many:
        few_s, many_s = (
            timed_s(command(folder, f"size=range(1,{points + 1})", *TINY))
            for folder, points in ((few, FEW), (many, MANY))
        )
        ours_s, peer_s = (many_s - few_s) / (MANY - FEW), _client_s(few / "mlflow.db")
    text = f"{ours_s * 1e3:.1f} ms, MLflow's client alone {peer_s * 1e3:.1f}: {ours_s / peer_s:.2f}"
    report("A tiny point with MLflow", text, "1.2", ours_s <= 1.2 * peer_s)


def _client_s(store: Path) -> float:
    """Return the time that MLflow's client needs to create, fill and end one run like ours."""
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client = MlflowClient(f"sqlite:///{store}")
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    model = client.search_runs(experiments, "tags.kind = 'point'", max_results=1)[0]
    metrics = [Metric(name, value, 0, 0) for name, value in model.data.metrics.items()]
    params = [Param(name, value) for name, value in model.data.params.items()]
    started = time.monotonic()
    for _ in range(MANY - FEW):
        run = client.create_run(model.info.experiment_id, tags=model.data.tags).info.run_id
        client.log_batch(run, metrics, params)
        client.set_terminated(run)
    return (time.monotonic() - started) / (MANY - FEW)


def flatness() -> None:
    (short_s, _, short_mb), (long_s, parent_mb, long_mb) = map(_watch_sweep, (SHORT, LONG))
    what = f"From {SHORT:,} to {LONG:,} points"
    text = f"{short_s * 1e3:.2f} ms and {long_s * 1e3:.2f} ms"
    report(f"{what}: time for each", text, "flat", long_s <= FLAT * short_s)
    text = f"{short_mb:.0f} MB and {long_mb:.0f} MB"
    report(f"{what}: the worker's peak", text, "flat", long_mb <= FLAT * short_mb)
    text = f"{parent_mb:.0f} MB, with the report"
    report(f"The parent's peak at {LONG:,} points", text, "500 MB", parent_mb < 500)


def _watch_sweep(points: int) -> tuple[float, float, float]:
    """Run a sweep. Return its time per point, and the peak MB of the parent and of the worker.

    The time starts at the first result. A long sweep has the same sizes as a short one, with more
    values of `local_size`, so that its points are equally small.
    """
    parent_mb = worker_mb = 0.0
    groups = ",".join(str(16 * (index + 1)) for index in range(points // SHORT))
    with scratch() as folder:
        grid = (f"size=range(1,{SHORT + 1})", f"local_size={groups}", "tracking=none")
        sweep = psutil.Popen(command(folder, *grid, *TINY), stdout=subprocess.DEVNULL)
        while sweep.poll() is None:
            with suppress(psutil.Error):
                parent_mb = max(parent_mb, sweep.memory_info().rss / 1e6)
                for child in sweep.children():
                    if "runner.devices.selection:create_worker" in child.cmdline():
                        worker_mb = max(worker_mb, child.memory_info().rss / 1e6)
            time.sleep(0.25)
        ended = time.time()
        if sweep.returncode:
            raise RuntimeError(f"The sweep ended with status {sweep.returncode}.")
        first = next(iter(SweepFolder(folder / "sweep").reader()))
    return (ended - first.finished_at) / points, parent_mb, worker_mb
