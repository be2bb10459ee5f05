"""Replay a made-up headline sweep at an H100's pace, to time MLflow and the end of a sweep.

python benchmarks/replay.py [--step 7] [--speed 4] [KEY=VALUE...]

It needs no device. The results are computed from the headline's figures in docs/performance.md.
Everything after the journal is real: the mirror, a new store, the table and the report.
"""

import argparse
import math
import os
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil
from harness import logged_points, report, scratch

from runner.cli.display.summary import SweepDisplay, conclude
from runner.cli.display.terminal import Terminal
from runner.devices import nominal
from runner.manifest.validation import COUNT
from runner.plan.plan import Plan
from runner.plan.request import Request
from runner.results.device_state import DeviceState
from runner.results.folder import SweepFolder
from runner.results.point import Point
from runner.results.resources import Resources
from runner.results.result import Result
from runner.sweep.folder import create_folder
from runner.sweep.mirror_client import MirrorClient
from runner.sweep.run import run_sweep
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload, declared_work

H100 = replace(
    nominal.DEVICES["gpu"],
    id="0:0",
    name="NVIDIA H100 80GB HBM3",
    platform="NVIDIA CUDA",
    driver="580.178.04",
    compute_units=132,
    compute_capability=90,
    local_bytes=49152,
)
FLOOR_S, PEAK_GFLOPS, PEAK_GBPS = 3e-6, 66_800.0, 3_173.0
MATMUL_FLOPS, COPY_BYTES_PER_S, BETWEEN_LAUNCHES_S = 53e12, 54e9, 0.011
TARGET_S = 5


def made_up_result(point: Point, plan: Plan, noise: random.Random) -> Result:
    """Return a result with the fields and about the times that the H100 gives at this point."""
    resolved = resolve_point(point, plan.manifests[point.manifest_key], H100)
    workload = build_workload(resolved)
    work = declared_work(workload, {COUNT: 0})
    launch_s = (4 * FLOOR_S + (work.flops or 0) / MATMUL_FLOPS) * noise.uniform(1, 1.05)
    count = 6 if launch_s > 1e-4 else 16
    samples_s = [launch_s * noise.uniform(0.995, 1.005) for _ in range(count)]
    time_s, copies_s = statistics.median(samples_s), work.bytes / COPY_BYTES_PER_S
    main = workload.launches[0]
    return replace(
        resolved.blank_result(0, plan.settings.seed),
        verified=True,
        samples_s=tuple(samples_s),
        time_s=time_s,
        time_min_s=min(samples_s),
        time_ci_low_s=min(samples_s),
        time_ci_high_s=max(samples_s),
        build_s=0.8,
        h2d_s=copies_s * 2 / 3,
        enqueue_s=1e-5,
        kernel_s=time_s,
        d2h_s=copies_s / 3,
        total_s=time_s + copies_s,
        first_launch_s=time_s + 2e-5,
        launch_floor_s=2 * FLOOR_S,
        stages_s={"matmul": time_s - FLOOR_S, "add_shares": FLOOR_S},
        span_s=time_s + 1e-6,
        flops=work.flops,
        bytes=work.bytes,
        footprint_bytes=workload.footprint_bytes,
        work_items=main.work_items,
        work_groups=main.work_items // math.prod(main.local_size or ()),
        peak_gflops=PEAK_GFLOPS,
        peak_gbps=PEAK_GBPS,
        resources=Resources(232, 0, 0, 37_000, 0.125, 1, "registers", "matmul"),
        device_state=DeviceState(1980, noise.uniform(300, 600), 55, max_clock_mhz=1980),
    )


@dataclass
class Replay:
    """Stands in for the scheduler: it fills the journal, and tells the mirror of each result."""

    plan: Plan
    folder: SweepFolder
    speed: float
    last_result_at: float = 0.0
    own_cpu_s: float = 0.0  # This process's processor time at the last result.
    # The mirror's processor time and the runs in the store, at a tenth of the points and at last.
    marks: list[tuple[float, int]] = field(default_factory=list)

    def measure(self, mirror: MirrorClient | None) -> tuple[bool, int]:
        with closing(self.folder.writer()) as journal:
            for index, result in enumerate(self._results(), 1):
                journal.append(replace(result, finished_at=time.time()))
                if mirror:
                    mirror.note_result(quiet_host=False)
                if index in (self.plan.n_points // 10, self.plan.n_points):
                    self.marks.append((_children_cpu_s(), logged_points(self.folder.path.parent)))
        self.last_result_at, self.own_cpu_s = time.monotonic(), time.process_time()
        return False, 0

    def _results(self) -> Iterator[Result]:
        noise, due = random.Random(0), time.monotonic()
        for point in self.plan.points(self.plan.devices[0]):
            result = made_up_result(point, self.plan, noise)
            due += (sum(result.samples_s) + (result.total_s or 0) + BETWEEN_LAUNCHES_S) / self.speed
            time.sleep(max(due - time.monotonic(), 0))
            yield result


def _children_cpu_s() -> float:
    """Return the processor time of this process's children, both running and ended."""
    running = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return running + os.times().children_user + os.times().children_system


def main(step: int = 1, speed: float = 1, overrides: Sequence[str] = ()) -> None:
    with scratch() as place, Path(os.devnull).open("w") as nowhere:
        words = ["kernel=matmul", f"size=range(128,8193,{step})", f"out={place / 'sweep'}"]
        request = Request([*words, f"tracking.uri=sqlite:///{place / 'mlflow.db'}", *overrides])
        plan = request.plan(lambda _: [H100])
        folder = create_folder(plan, request.config, "python -m runner", {plan.devices[0]: H100})
        replay = Replay(plan, folder, speed)
        with redirect_stdout(nowhere):
            terminal = Terminal()
            with SweepDisplay(terminal) as display:
                outcome = run_sweep(plan, folder, display, replay.measure)
            conclude(terminal, outcome)
        after_s = time.monotonic() - replay.last_result_at
        own_s = time.process_time() - replay.own_cpu_s
    runs = outcome.logged.runs if outcome.logged else 0
    (early_s, early_runs), (late_s, late_runs) = replay.marks
    if late_runs > early_runs:
        run_ms = (late_s - early_s) / (late_runs - early_runs) * 1e3
        behind = f"{plan.n_points - late_runs:,} runs behind at the last point"
        report("The mirror's processor time for a run", f"{run_ms:.1f} ms; {behind}")
    report("Its processor time after the last point", f"{_children_cpu_s() - late_s:.1f} s")
    report("The parent's, for the table and the report", f"{own_s:.1f} s")
    text = f"{after_s:.1f} s, with {runs:,} of {plan.n_points:,} runs in MLflow"
    met = after_s <= TARGET_S and runs == plan.n_points
    report("After the last replayed point", text, f"{TARGET_S} s", met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", type=int, default=1, help="take every Nth size of the headline")
    parser.add_argument("--speed", type=float, default=1, help="a multiple of the H100's pace")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    options = parser.parse_args()
    main(options.step, options.speed, options.overrides)
