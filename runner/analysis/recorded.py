"""The seed and the build options of a result whose journal line lacks them.

The first release kept them only in the plan in `sweep.json`, so they are read from there.
"""

from dataclasses import replace
from typing import Any

from runner.results.folder import SweepInfo
from runner.results.result import OPTIONS_VARIABLE, Result, options_text


def with_seed_and_options(result: Result, sweep: SweepInfo) -> Result:
    """A field stays None if the stored plan does not have it either."""
    if result.seed is None:
        result = replace(result, seed=sweep.plan.get("settings", {}).get("seed"))
    if result.options is None:
        result = replace(result, options=_planned_options(result, sweep))
    return result


def planned_field(field: str, result: Result, sweep: SweepInfo) -> Any:
    """A field of the result's manifest, with the overrides of its variant and of the command."""
    data = sweep.plan.get("manifests", {}).get(result.kernel, {}).get("data", {})
    overrides = (data.get("variants") or {}).get(result.variant) or {}
    base, own = data.get(field), overrides.get(field, data.get(field))
    return base | own if isinstance(base, dict) and isinstance(own, dict) else own


def _planned_options(result: Result, sweep: SweepInfo) -> str | None:
    if result.kernel not in sweep.plan.get("manifests", {}):
        return None
    declared = planned_field("options", result, sweep) or []
    listed = declared if isinstance(declared, list) else [declared]
    return options_text(map(str, listed), sweep.provenance_of(result).get(OPTIONS_VARIABLE, ""))
