"""Flatten a result into one row. The column names are also the names of MLflow's metrics."""

from collections.abc import Iterable, Sequence
from typing import Any

from runner import units
from runner.results.naming import dim_values
from runner.results.point import SETTINGS
from runner.results.rates import Rates, gflops_per_w, rates
from runner.results.result import Result

POINT = ("point_id", "kernel", "variant", "size", "shape", "local_size")
SETTING = (*SETTINGS, "device", "device_id", "round")
SEED_AND_OPTIONS = ("seed", "options")
OUTCOME = ("status", "reason", "verified", "findings")
ERROR = ("rel_error", "max_abs_error")
TIME = ("time_s", "time_min_s", "time_ci_low_s", "time_ci_high_s", "n_samples", "samples_s")
_PHASES = ("build_s", "h2d_s", "enqueue_s", "kernel_s", "d2h_s", "total_s")
BREAKDOWN = (*_PHASES, "first_launch_s", "launch_floor_s")
_WORK = ("flops", "bytes", "items")
_THROUGHPUT = ("gflops", "gbps", "items_per_s", "kernel_gflops", "system_gflops")
_ROOFLINE = ("peak_gflops", "peak_gbps", "pct_roofline", "bound")
_SPEEDUP = ("baseline_s", "speedup", "system_speedup")
RATES = (*_WORK, *_THROUGHPUT, *_ROOFLINE, *_SPEEDUP, "counting_overhead")
BASELINE_INTERVAL = ("baseline_ci_low_s", "baseline_ci_high_s", "speedup_ci_low", "speedup_ci_high")
RESOURCES = ("registers", "spill_bytes", "private_bytes", "local_bytes", "occupancy")
DEVICE_STATE = ("clock_mhz", "power_w", "temperature_c")
ENERGY = ("energy_j", "gflops_per_w")
# These figures explain a time. Each is null where the device or its driver does not give it.
EXPLAINING = ("span_s", "host_s", *RESOURCES, *DEVICE_STATE, *ENERGY)
INTEGERS = ("size", "round", "n_samples")
NUMBERS = tuple(
    name
    for name in (*TIME, *BREAKDOWN, *RATES, *ERROR, *BASELINE_INTERVAL, *EXPLAINING)
    if name not in ("samples_s", "bound")
)


def columns(
    param_names: Iterable[str], stage_names: Iterable[str] = (), keys: Iterable[str] = ()
) -> list[str]:
    """Return the column names in their public order, with one for each param and pipeline stage.

    `keys` are the names from `dims_and_fields`.
    """
    params = (f"params.{name}" for name in param_names)
    return [
        *POINT,
        *params,
        *SETTING,
        "host",
        *OUTCOME,
        *TIME,
        *BREAKDOWN,
        *map(stage_column, stage_names),
        *RATES,
        *ERROR,
        *SEED_AND_OPTIONS,
        "backend",
        "baseline",
        *BASELINE_INTERVAL,
        *EXPLAINING,
        *keys,
    ]


def columns_of(results: Sequence[Result]) -> list[str]:
    """Return the names of the columns that at least one of these results has."""
    params = dict.fromkeys(name for result in results for name in result.params)
    stages = dict.fromkeys(name for result in results for name in result.stages_s or ())
    keys = dict.fromkeys(key for result in results for key in dims_and_fields(result))
    return columns(params, stages, keys)


def dims_and_fields(result: Result) -> dict[str, int | str]:
    """Return the columns `dims.NAME`, and a column `kernel.FIELD` for each swept field."""
    return {**dim_values(result), **result.fields}


def stage_column(stage: str) -> str:
    return f"stage.{stage}_s"


def as_row(result: Result, findings: Iterable[str] = ()) -> dict[str, Any]:
    """Return the result's fields and derived rates by column name. `findings` are finding codes."""
    derived, keys = rates(result), dims_and_fields(result)
    computed: dict[str, Any] = {
        "size": result.shape[0],
        "shape": units.extent(result.shape),
        "local_size": None if result.is_call else result.local_size,
        "timing": result.timing.value,
        "status": result.status.value,
        "findings": list(findings),
        "n_samples": len(result.samples_s),
        "samples_s": list(result.samples_s),
        **{f"params.{name}": value for name, value in result.params.items()},
        **{stage_column(name): time_s for name, time_s in (result.stages_s or {}).items()},
        **{name: getattr(derived, name) for name in Rates.__dataclass_fields__},
        **{name: getattr(result.resources, name, None) for name in RESOURCES},
        **{name: getattr(result.device_state, name, None) for name in DEVICE_STATE},
        "gflops_per_w": gflops_per_w(result),
        **keys,
    }
    return {
        name: computed[name] if name in computed else getattr(result, name)
        for name in columns(result.params, result.stages_s or (), keys)
    }
