"""Every speed target that this machine can measure, and then their table.

python benchmarks/targets.py [NAME...]
"""

import sys
from collections.abc import Callable
from functools import partial

import accuracy
import headline
import overhead
import planted_faults
import registers
import replay
import speed
import telemetry
from harness import ROWS, if_available

BENCHMARKS: dict[str, Callable[[], None]] = {
    "matmul": speed.matmul,
    "clblast": speed.clblast,
    "thin": speed.thin_or_deep,
    "layers": speed.layers,
    "double": speed.double,
    "bandwidth": speed.bandwidth,
    "scan": speed.scan,
    "reduce": speed.reduce,
    "conv2d": speed.conv2d,
    "ceilings": speed.ceilings,
    "cpu": speed.cpu_matmul,
    "timer": accuracy.timer,
    "cuda-timer": accuracy.cuda_timer,
    "call-timer": accuracy.call_timer,
    "apis": accuracy.both_apis,
    "repeatability": accuracy.repeatability,
    "tuner": accuracy.tuner_repeatability,
    "headline": headline.main,
    "replay": replay.main,
    "tiny": overhead.tiny_points,
    "mlflow": overhead.tracked_points,
    "start": overhead.start_up,
    "flat": overhead.flatness,
    "shared-gpu": partial(telemetry.shared_device, "gpu"),
    "shared-cpu": partial(telemetry.shared_device, "cpu"),
    "energy": telemetry.energy,
    "telemetry": telemetry.cost,
    "registers": registers.registers,
    "loop": overhead.edit_run_see,
    "faults": planted_faults.main,
}


def main(names: list[str]) -> None:
    for name in set(names) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark '{name}'. Choose from {', '.join(BENCHMARKS)}.")
    for name in names or BENCHMARKS:
        with if_available(name):
            BENCHMARKS[name]()
    print("\n| What | Measured | Target | |\n|---|---|---|---|")
    for row in ROWS:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
