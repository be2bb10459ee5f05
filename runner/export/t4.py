"""Write T4, the results format of autotuners. Times are in milliseconds, as in Kernel Tuner."""

import json
from datetime import UTC, datetime
from typing import Any, TextIO

from runner.export.table import Table, json_value
from runner.results import columns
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
_UNITS = {"flops": "FLOP", "items_per_s": "1/s", "pct_roofline": "%", "gflops_per_w": "GFLOP/J"}
_UNITS_BY_ENDING = {
    "gflops": "GFLOP/s",
    "gbps": "GB/s",
    "bytes": "B",
    "s": "s",
    "j": "J",
    "w": "W",
    "mhz": "MHz",
    "c": "°C",
}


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
    del row["host"]  # T4 has no place for the host, which is not a setting or a measurement.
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
    """Remove the settings and params from `row`, and return them as T4's flat configuration.

    A param that has the name of a setting is called `params.NAME`, so that both are kept.
    """
    point = {name: row.pop(name) for name in (*columns.POINT, *columns.SETTING)}
    params = {
        f"params.{name}" if name in point else name: row.pop(f"params.{name}")
        for name in result.params
    }
    # `seed` and `options` were added to this export after its first release. A param with one of
    # these names keeps it, and our value is then called `runner.NAME`.
    added = {
        f"runner.{name}" if name in params else name: row.pop(name)
        for name in columns.SEED_AND_OPTIONS
    }
    return params | point | added | {key: row.pop(key) for key in columns.dims_and_fields(result)}


def _unit(name: str) -> str:
    return _UNITS.get(name) or _UNITS_BY_ENDING.get(name.rpartition("_")[2], "")
