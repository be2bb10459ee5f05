"""Whether a shared device is noticed, how well energy repeats, and what telemetry costs."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import ParamSpec, TypeVar

from harness import Unavailable, busy_cpu, device, in_background, report, sweep

from runner.backends import load_backend
from runner.measure.point import PointRunner
from runner.measure.session import DeviceSession
from runner.plan.request import Request
from runner.process.watchdog import Watchdog
from runner.workload.outcome import WorkerOptions

SWEEPS = 20
ENERGY_RUNS = 10
# The sweeps take these points in turn. The first lasts a few milliseconds.
POINTS = (
    ("kernel=saxpy", "size=4k"),
    ("kernel=saxpy", "size=4M"),
    ("kernel=transpose", "size=1024"),
    ("kernel=matmul", "size=512"),
)
# This launches short kernels for ten minutes at most.
BUSY_GPU = """
import time
from runner.backends import load_backend
context, began = load_backend().open_device("%s"), time.monotonic()
print(flush=True)
while time.monotonic() - began < 600:
    context.instruments.spin(1_000_000)
    context.queue.wait()
"""
# This holds the GPU open and does nothing, like a notebook that is left running.
IDLE_GPU = """
import time
from runner.backends import load_backend
context = load_backend().open_device("%s")
print(flush=True)
time.sleep(600)
"""

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def shared_device(kind: str) -> None:
    chosen = device(kind)

    def named(sweeps: int) -> int:
        results = (sweep(f"device={chosen.id}", *POINTS[n % len(POINTS)]) for n in range(sweeps))
        return sum("shared_device" in each.findings[0] for each in results)

    count = named(SWEEPS)
    text = f"named in {count} of {SWEEPS} sweeps"
    report(f"Alone on the {kind.upper()}", text, "0", count == 0)
    load: AbstractContextManager[None] = busy_cpu(1)
    if kind == "gpu":
        with in_background(IDLE_GPU % chosen.id):
            count = named(2)
        report("Beside an idle process on the GPU", f"named in {count} of 2", "0", count == 0)
        load = in_background(BUSY_GPU % chosen.id)
    with load:
        count = named(SWEEPS)
    text = f"named in {count} of {SWEEPS} sweeps"
    report(f"Beside a busy process on the {kind.upper()}", text, str(SWEEPS), count == SWEEPS)


def energy() -> None:
    point = f"device={device('gpu').id}", "kernel=matmul", "size=4096", "energy=true"
    rows = [sweep(*point).iloc[0] for _ in range(ENERGY_RUNS)]
    joules = [row.energy_j for row in rows]
    if not all(value > 0 for value in joules):
        raise Unavailable("the GPU gave no energy")
    middle = statistics.median(joules)
    spread = (max(joules) - min(joules)) / middle
    efficiency = statistics.median(row.gflops_per_w for row in rows)
    text = f"{spread:.2%} from least to most, at {middle:.3f} J and {efficiency:.0f} GFLOPS/W"
    report(f"Energy of matmul 4096, {ENERGY_RUNS} runs", text, "2%", spread <= 0.02)


def cost() -> None:
    """Time the sensors' calls during every seventh size of the headline.

    Two whole sweeps differ by more than 1% by chance, so the calls are timed directly.
    """
    gpu = device("gpu")
    words = ["kernel=matmul", "size=range(128,8193,7)", f"device={gpu.id}", "tracking=none"]
    plan = Request(words).plan(lambda _: [gpu])
    session = DeviceSession(load_backend(), gpu.id, Watchdog())
    spent_s = []

    def timed(call: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
        def wrapper(*args: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
            began = time.perf_counter()
            returned = call(*args, **keywords)
            spent_s.append(time.perf_counter() - began)
            return returned

        return wrapper

    sensors = session.monitor.sensors
    for name in ("mark", "read", "other_load"):
        setattr(sensors, name, timed(getattr(sensors, name)))
    options = WorkerOptions(0, 60, baseline=False, sampling=plan.sampling, quiet_host=False)
    point_runner = PointRunner(session, plan.manifests, options, {})
    began = time.perf_counter()
    results = [point_runner.measure(point, 0).result for point in plan.points(gpu.id)]
    elapsed_s = time.perf_counter() - began
    if not all(result.device_state for result in results):
        raise Unavailable("the GPU has no sensors")
    share = sum(spent_s) / elapsed_s
    text = f"{sum(spent_s):.2f} s of {elapsed_s:.0f} s: {share:.2%}"
    report("Telemetry, in every seventh size of the headline", text, "1%", share < 0.01)
