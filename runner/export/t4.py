"""T4, the autotuning community's results format. Times are in milliseconds, as Kernel Tuner's."""

import json
from datetime import UTC, datetime
from typing import Any, TextIO

from runner.export.formats import json_value
from runner.export.table import Table
from runner.results import columns as rows
from runner.results.result import Result, Status

SCHEMA_VERSION = "1.0.0"

_INVALIDITY = {
    Status.OK: "correct",
    Status.SKIPPED: "constraints",
    Status.BUILD_FAILED: "compile",
    Status.LAUNCH_FAILED: "runtime",
    Status.CRASHED: "runtime",
    Status.SCRIPT_FAILED: "runtime",
    Status.TIMED_OUT: "timeout",
    Status.WRONG_OUTPUT: "correctness",
    Status.IMPLAUSIBLE: "correctness",
}
_UNITS = {"flops": "FLOP", "bytes": "B", "items_per_s": "1/s", "pct_roofline": "%"}
_UNITS_BY_ENDING = {"gflops": "GFLOP/s", "gbps": "GB/s", "s": "s"}


def write_t4(table: Table, file: TextIO) -> None:
    sweep = table.sweep
    document = {
        "schema_version": SCHEMA_VERSION,
        "metadata": {"timeunit": "milliseconds", "sweep": sweep.id, "command": sweep.command},
        "results": [
            _entry(result, row) for (result, _), row in zip(table.diagnosed, table, strict=True)
        ],
    }
    file.write(json.dumps(document) + "\n")


def _entry(result: Result, row: dict[str, Any]) -> dict[str, Any]:
    configuration = _pop_configuration(result, row)
    del row["host"]  # neither a setting nor a measurement
    times: dict[str, Any] = {"runtimes": [1e3 * sample for sample in row.pop("samples_s")]}
    if result.build_s is not None:
        times["compilation_time"] = 1e3 * result.build_s
    row["verified"] = int(result.verified)
    measurements = [
        {"name": name, "value": json_value(value), "unit": _unit(name)}
        for name, value in row.items()
        if value not in (None, "")
    ]
    if result.time_s is not None:
        measurements.insert(0, {"name": "time", "value": 1e3 * result.time_s, "unit": "ms"})
    return {
        "timestamp": datetime.fromtimestamp(result.finished_at, UTC).isoformat(),
        "configuration": configuration,
        "objectives": ["time"],
        "times": times,
        "invalidity": _INVALIDITY[result.status],
        "correctness": int(result.status is Status.OK and result.verified),
        "measurements": measurements,
    }


def _pop_configuration(result: Result, row: dict[str, Any]) -> dict[str, Any]:
    """T4 has one flat mapping, in which a param must not replace a setting of the same name."""
    point = {name: row.pop(name) for name in (*rows.POINT, *rows.SETTING)}
    params = {
        f"params.{name}" if name in point else name: row.pop(f"params.{name}")
        for name in result.params
    }
    # These two were added later, so a param that has one of their names keeps it.
    added = {
        f"runner.{name}" if name in params else name: row.pop(name)
        for name in rows.SEED_AND_OPTIONS
    }
    return params | point | added


def _unit(name: str) -> str:
    return _UNITS.get(name) or _UNITS_BY_ENDING.get(name.rpartition("_")[2], "")
