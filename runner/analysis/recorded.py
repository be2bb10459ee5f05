"""Fill in the seed, the build options and the names of the dims of results from older journals.

The first release stored them only in the plan in `sweep.json`, so they are read from there.
"""

from dataclasses import replace
from typing import Any

from runner.results.folder import SweepInfo
from runner.results.result import OPTIONS_VARIABLE, Result, options_text


def with_seed_and_options(result: Result, sweep: SweepInfo) -> Result:
    """Return `result` with `seed`, `options` and `dims` filled in, if the stored plan has them."""
    if result.seed is None:
        result = replace(result, seed=sweep.plan.get("settings", {}).get("seed"))
    if result.options is None:
        result = replace(result, options=_planned_options(result, sweep))
    if not result.dims and (dims := planned_field("dims", result, sweep)):
        result = replace(result, dims=(dims,) if isinstance(dims, str) else tuple(dims))
    return result


def planned_field(field: str, result: Result, sweep: SweepInfo) -> Any:
    """Return a field of the result's stored manifest, with variant and command-line overrides."""
    data = sweep.plan.get("manifests", {}).get(result.manifest_key, {}).get("data", {})
    overrides = (data.get("variants") or {}).get(result.variant) or {}
    base, override = data.get(field), overrides.get(field, data.get(field))
    return base | override if isinstance(base, dict) and isinstance(override, dict) else override


def _planned_options(result: Result, sweep: SweepInfo) -> str | None:
    if result.manifest_key not in sweep.plan.get("manifests", {}):
        return None
    declared = planned_field("options", result, sweep) or []
    listed = declared if isinstance(declared, list) else [declared]
    return options_text(map(str, listed), sweep.provenance_of(result).get(OPTIONS_VARIABLE, ""))
