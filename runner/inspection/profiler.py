"""Read a CUDA point's hardware counters with NVIDIA's profiler, Nsight Compute (ncu).

The profiler replays each kernel many times, so its times are never reported as the point's.
"""

import csv
import io
import os
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.check.cuda_tools import find_tool, start_under
from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.process.child import ChildFailed
from runner.results.device import Device
from runner.results.point import Point

MAX_LAUNCHES = 16  # Only this many launches of a pipeline or a call are profiled.
REPLAYS = 60  # The full set of counters takes up to about this many runs of a kernel.
MAX_REMARKS = 2
LEAST_GAIN_PCT = 10  # A remark that promises less is not shown.
_OPTIONS = (
    *("--set", "full"),
    *("--profile-from-start", "off"),
    *("--launch-count", str(MAX_LAUNCHES)),
    # By default ncu would change the card's clocks.
    *("--clock-control", "none"),
    *("--pipeline-boost-state", "dynamic"),
)
# This maps the profiler's names of some percentages to the words for them on the screen.
_PERCENTAGES = {
    "Compute (SM) Throughput": "compute",
    "L1/TEX Cache Throughput": "L1 and shared memory",
    "L2 Cache Throughput": "L2",
    "DRAM Throughput": "DRAM",
}

Row = dict[str, str]


class NotProfiled(Exception):
    """The profiler gave no counters. The message is a sentence that says why."""


@dataclass(frozen=True)
class Profile:
    """The counters of the longest kernel that a point launched."""

    kernel: str
    launches: int  # This many launches were profiled.
    busy_pct: dict[str, float]  # How near each part of the card came to its peak.
    occupancy_pct: float | None  # This is measured, unlike the column `occupancy`.
    remarks: tuple[str, ...]  # The profiler's own findings, with the most promising first.


def profile(
    manifest: Manifest, point: Point, card: Device, seed: int, timeout_s: float, report: Path
) -> Profile:
    """Profile a point and save ncu's own file as `report`, or raise `NotProfiled`."""
    program = find_tool("ncu")
    if program is None:
        raise NotProfiled("Install Nsight Compute (ncu) to see the card's counters.")
    with tempfile.TemporaryDirectory() as folder:
        log, failure = Path(folder, "ncu.log"), "it saw no kernel."
        # ncu expands a percent sign in the name of a file.
        files = ["--log-file", str(log), "--export", str(report).replace("%", "%%")]
        try:
            with start_under([program, *_OPTIONS, *files], card, REPLAYS * timeout_s) as launcher:
                launcher.profile(manifest, point, seed)
        except (ChildFailed, UserError) as error:
            failure = str(error)
        said = log.read_text(errors="replace") if log.exists() else ""
    if "ERR_NVGPUCTRPERM" in said:
        raise NotProfiled(
            "The driver does not let this user read the card's counters, so ncu gave none. "
            "An administrator can allow it: see NVIDIA's page on ERR_NVGPUCTRPERM."
        )
    if not report.exists():
        errors = re.findall(r"^==ERROR== (.*)", said, re.MULTILINE)
        raise NotProfiled(f"ncu gave no counters: {errors[0] if errors else failure}")
    command = [program, "--import", str(report), "--csv", "--print-units", "base"]
    # In another locale, the numbers would have separators.
    table = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C"})
    return read_table(table.stdout.decode(errors="replace"))


def read_table(text: str) -> Profile:
    """Read the CSV of `ncu --import`, which has a row for each metric and for each remark."""
    launches: dict[str, list[Row]] = defaultdict(list)
    for row in csv.DictReader(io.StringIO(text[max(text.find('"ID",'), 0) :]), restval=""):
        launches[row.get("ID", "")].append(row)
    launches.pop("", None)
    if not launches:
        raise NotProfiled("ncu gave no counters: its report has no kernel.")
    rows = max(launches.values(), key=lambda rows: _metric(rows, "Duration") or 0)
    percentages = {word: _metric(rows, name) for name, word in _PERCENTAGES.items()}
    return Profile(
        kernel=rows[0]["Kernel Name"].partition("(")[0].removeprefix("void "),
        launches=len(launches),
        busy_pct={word: value for word, value in percentages.items() if value is not None},
        occupancy_pct=_metric(rows, "Achieved Occupancy"),
        remarks=tuple(_remarks(rows))[:MAX_REMARKS],
    )


def _remarks(rows: list[Row]) -> Iterator[str]:
    """Yield the evidence of each remark that promises the whole kernel a gain, largest first."""
    gains = [
        (_number(row["Estimated Speedup"]) or 0, row["Rule Description"])
        for row in rows
        if row.get("Estimated Speedup Type") == "global"
    ]
    for gain_pct, text in sorted(gains, reverse=True):
        if gain_pct >= LEAST_GAIN_PCT:
            # The evidence comes first. Later sentences point to tables and manuals.
            sentences = re.split(r"(?<=\.) ?(?=[A-Z])", text)[:2]
            evidence = " ".join(one for one in sentences if not one.startswith(("Check", "See")))
            yield f"{evidence} It estimates a gain of {gain_pct:.0f}%."


def _metric(rows: list[Row], name: str) -> float | None:
    return next((_number(r["Metric Value"]) for r in rows if r["Metric Name"] == name), None)


def _number(text: str) -> float | None:
    """Parse a number in ncu's CSV. Return None for `n/a`: the card has no such counter."""
    return float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else None
