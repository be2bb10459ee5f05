"""Whether one kernel is slower through OpenCL than through CUDA, and in which part of its time."""

import math
from collections.abc import Iterator

import pandas as pd
from answer_text import MATTERS, Ratio, Row, by_device, row, rows, table

from runner.units import seconds

LONG_S = 100e-6  # In a shorter kernel, the cost of a launch hides the speed of the code.

Pair = tuple[Row, Row]  # These are one point's results through OpenCL and through CUDA.


def answer(results: pd.DataFrame) -> Iterator[str]:
    return by_device(results, _answer)


def _answer(results: pd.DataFrame) -> Iterator[str]:
    pairs = _pairs(results)
    if not pairs:
        skipped = results[(results.variant == "cuda") & (results.status == "skipped")]
        yield from (f"CUDA did not run, so there is no answer. {why}" for why in skipped.reason[:1])
        return
    body = (
        [
            f"{opencl['shape']}, timing={opencl['timing']}",
            seconds(opencl["time_s"]),
            seconds(cuda["time_s"]),
            str(Ratio.of_times(opencl, cuda)),
        ]
        for opencl, cuda in pairs
    )
    yield from table(["size and timer", "OpenCL", "CUDA", "OpenCL over CUDA"], body)
    if on_device := _timed_by("kernel", pairs):
        yield _code(*on_device[-1])
    if waited_for := _timed_by("wall", pairs):
        yield _launch(*waited_for[0])
    if with_copies := _timed_by("system", pairs):
        yield _copies(*with_copies[-1])


def _pairs(results: pd.DataFrame) -> list[Pair]:
    """Return the points that both APIs measured, smallest first."""
    settings = ["shape", "timing", "dtype", "local_size", "iterations", "cache", "host_memory"]
    pairs = []
    for opencl in rows(results, variant="opencl", round=0):
        if cuda := row(results, variant="cuda", **{name: opencl[name] for name in settings}):
            pairs.append((opencl, cuda))
    return pairs


def _timed_by(timing: str, pairs: list[Pair]) -> list[Pair]:
    return [pair for pair in pairs if pair[0]["timing"] == timing]


def _verdict(ratio: Ratio) -> str:
    if ratio.low > MATTERS:
        return f"Yes. OpenCL takes {ratio} as long"
    if ratio.high < 1 / MATTERS:
        return f"No, it is faster. OpenCL takes {ratio} as long"
    if math.isnan(ratio.low) or ratio.high > MATTERS:
        return f"The samples do not decide that. OpenCL takes {ratio} as long"
    return f"No. OpenCL takes {ratio} as long"


def _code(opencl: Row, cuda: Row) -> str:
    if cuda["time_s"] < LONG_S:
        return f"To compare the code itself, use a size that takes over {seconds(LONG_S)}."
    ratio = Ratio.of_times(opencl, cuda)
    text = f"Is the code slower? {_verdict(ratio)} on the device, at {opencl['shape']}."
    if ratio.low > MATTERS or ratio.high < 1 / MATTERS:
        text += " The text is the same, so the generated code differs. `inspect` saves the PTX."
    if pd.notna(opencl["registers"]) and pd.notna(cuda["registers"]):
        text += f" It has {opencl['registers']:.0f} registers, and CUDA's {cuda['registers']:.0f}."
    return text


def _launch(opencl: Row, cuda: Row) -> str:
    added = [seconds(max(0, one["time_s"] - one["kernel_s"])) for one in (opencl, cuda)]
    return (
        f"Is a launch slower? {_verdict(Ratio.of_times(opencl, cuda))} by the host's clock, at "
        f"{opencl['shape']}. Launching and waiting add {added[0]} to the kernel, and in CUDA "
        f"{added[1]}."
    )


def _copies(opencl: Row, cuda: Row) -> str:
    copies = [seconds(one["h2d_s"] + one["d2h_s"]) for one in (opencl, cuda)]
    return (
        f"Is a round trip slower? {_verdict(Ratio.of_times(opencl, cuda))} with "
        f"{opencl['host_memory']} copies, at {opencl['shape']}. The copies take {copies[0]}, and "
        f"in CUDA {copies[1]}."
    )
