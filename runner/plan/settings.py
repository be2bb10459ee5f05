"""Read the settings that have one value for a whole sweep, such as `rounds` and `timeout`."""

import math
import os
import re
from dataclasses import dataclass
from typing import Any

from runner.config.launcher import Launcher
from runner.config.schema import CHOICES
from runner.errors import UserError
from runner.results.point import Sampling
from runner.results.rates import NUMPY

DEFAULT_URI = "sqlite:///mlflow.db"

_UNITS_S = {"ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_TERM = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?(ms|sec|min|s|m|h|d) ?")


@dataclass(frozen=True)
class Settings:
    """The sweep-wide settings of a `Plan`. They are stored in `sweep.json` by field name."""

    rounds: int
    baseline: bool  # True with baseline=numpy.
    seed: int  # If `seed` is an axis, this is its first value, and each point has its own.
    timeout_s: float
    budget_s: float | None
    tracking_uri: str | None  # This is None with tracking=none.
    tracking_experiment: str
    launcher: Launcher | None = None
    energy: bool = False
    baseline_variant: str | None = None  # The name in `baseline=VARIANT`.


def parse_duration(key: str, text: str) -> float:
    """Convert a duration such as `90`, `90s`, `10m`, `2h` or `1h30m` to seconds."""
    lowered = text.strip().lower()
    lowered += "s" if re.fullmatch(r"[0-9.]+", lowered) else ""
    total_s = sum(float(amount) * _UNITS_S[unit] for amount, unit in _TERM.findall(lowered))
    if _TERM.sub("", lowered) or not 0 < total_s < math.inf:
        raise UserError(f"{key}={text} must be a duration above zero, such as 90s, 10m or 2h.")
    return total_s


def parse_budget(text: str | None) -> float | None:
    return None if text is None or text.lower() == "none" else parse_duration("budget", text)


def default_experiment(name: str) -> str:
    """Return the MLflow experiment for the sweep `name` when `tracking.experiment` is not set."""
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or name


def read_settings(
    config: dict[str, Any], name: str, launcher: Launcher | None, seed: int, baseline: str
) -> Settings:
    """`baseline` is the value that `read_baseline` returns."""
    if config["rounds"] < 1:
        raise UserError(f"rounds={config['rounds']} is too small: it must be at least 1.")
    tracking = config["tracking"]
    return Settings(
        rounds=config["rounds"],
        baseline=baseline == NUMPY,
        seed=seed,
        timeout_s=parse_duration("timeout", config["timeout"]),
        budget_s=parse_budget(config["budget"]),
        tracking_uri=(tracking["uri"] or DEFAULT_URI) if tracking["enabled"] else None,
        tracking_experiment=tracking["experiment"] or default_experiment(name),
        launcher=launcher,
        energy=config["energy"],
        baseline_variant=None if baseline in CHOICES["baseline"] else baseline,
    )


def read_sampling(timing: dict[str, Any]) -> Sampling:
    if not 0 <= timing["precision"] < 1:
        raise UserError(f"timing.precision={timing['precision']} must be a fraction, such as 0.01.")
    return Sampling(timing["precision"], parse_duration("timing.time_cap", timing["time_cap"]))
