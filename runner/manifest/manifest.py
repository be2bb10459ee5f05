"""A validated manifest: its variants, each with its declaration and its sources."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from runner.errors import UserError, unknown
from runner.manifest import formula, validation
from runner.manifest.code import macros
from runner.manifest.code.sources import Sources, Start, gather
from runner.manifest.schema import KernelSpec

DEFAULT_VARIANT = "default"  # the only variant of a manifest that names none
# Where a variant's null removes one entry. In `defines` it means a macro with no value.
_REMOVABLE = ("params", "let", "args", "structs", "reference")
# Under this key, a manifest's `data` keeps its `Start`, so that `resume` finds the same files.
_START = "(start)"


@dataclass(frozen=True)
class Variant:
    name: str
    spec: KernelSpec
    sources: Sources

    @cached_property
    def formula_names(self) -> frozenset[str]:
        texts = (text for _, text in validation.formulas(self.spec))
        return frozenset().union(*map(formula.names_in, texts))

    @cached_property
    def params_without_effect(self) -> frozenset[str]:
        return macros.params_without_effect(self.spec, self.sources)

    @cached_property
    def follows_dtype(self) -> bool:
        fields = (kind for struct in self.spec.structs.values() for kind in struct.values())
        types = (*(arg.type for arg in self.spec.args.values()), *fields)
        is_fixed = "REAL" in (*self.spec.params, *self.spec.defines, *dict(self.sources.macros))
        return (self.sources.takes_real and not is_fixed) or any(
            name.startswith("real") for name in types
        )


@dataclass(frozen=True)
class Manifest:
    name: str
    path: Path
    data: dict[str, Any]  # as validated, with any `kernel.FIELD=` overrides
    variants: dict[str, Variant]

    def variant(self, name: str | None, device_kind: str) -> Variant:
        """The variant called `name`; for None, the first that suits this kind of device."""
        return self.defaults(device_kind)[0] if name is None else self.variants[name]

    def defaults(self, device_kind: str) -> list[Variant]:
        """The variants that can be the default on this kind of device, the preferred one first."""
        variants = list(self.variants.values())
        suited = [v for v in variants if not v.spec.devices or device_kind in v.spec.devices]
        return suited or variants[:1]

    @cached_property
    def params_without_effect(self) -> frozenset[str]:
        """Those that no variant makes use of."""
        variants = self.variants.values()
        used = {name for v in variants for name in v.spec.params.keys() - v.params_without_effect}
        return frozenset(name for v in variants for name in v.spec.params if name not in used)


def parse_manifest(data: dict[str, Any], path: Path, start: Start | None = None) -> Manifest:
    """Validate `data`, the content of the manifest at `path`. A new sweep gives its `start`."""
    if start:  # The path is relative, so that the project's folder can be moved.
        relative = os.path.relpath(start.folder, path.parent)
        data = data | {_START: {"folder": relative, "param_values": list(start.param_values)}}
    elif kept := data.get(_START):
        start = Start((path.parent / kept["folder"]).resolve(), tuple(kept["param_values"]))
    base = {key: value for key, value in data.items() if key not in ("variants", _START)}
    named = data.get("variants") or {}
    if not isinstance(named, dict) or not all(isinstance(v, dict | None) for v in named.values()):
        raise UserError(f"{path}: variants: give each name the fields that it overrides.")
    if "all" in named:
        raise UserError(f"{path}: variants: 'all' selects every variant. Choose another name.")
    for key in base.keys() - KernelSpec.model_fields.keys():
        raise UserError(f"{path}: {unknown('field', key, [*KernelSpec.model_fields, 'variants'])}")
    variants = {}
    for name, overrides in (named or {DEFAULT_VARIANT: None}).items():
        try:
            fields = _merge(base, overrides or {})
            variants[str(name)] = _variant(str(name), fields, path.parent, start)
        except UserError as error:
            where = f"{path}, variant {name}" if named else path
            stop = "" if str(error).endswith((".", "?")) else "."
            raise UserError(f"{where}: {error}{stop}") from None
    return Manifest(str(data.get("name") or path.stem), path, data, variants)


def _variant(name: str, fields: dict[str, Any], folder: Path, start: Start | None) -> Variant:
    try:
        spec = KernelSpec.model_validate({k: v for k, v in fields.items() if v is not None})
    except ValidationError as error:
        raise UserError(_first_problem(error)) from None
    if problem := next(validation.mistakes(spec), None):
        raise UserError(problem)
    try:
        return Variant(name, spec, gather(spec, folder, start))
    except ValueError as error:
        raise UserError(f"options: {error}") from None


def _merge(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge and the rest replaces. An `init` is one value, whatever its form."""
    merged = dict(base)
    for key, value in overrides.items():
        nested = key != "init" and isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
        if nested and key in _REMOVABLE:
            merged[key] = {name: kept for name, kept in merged[key].items() if kept is not None}
    return merged


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    # Pydantic's path also holds list positions and the branches of unions.
    steps = [step for step in problem["loc"] if isinstance(step, str) and "[" not in step]
    steps = [step for step in steps if step != "constrained-float"]
    field = ".".join(steps) or "the manifest"
    match problem["type"]:
        case "missing":
            return f"{field}: this field is required"
        case "value_error":
            return f"{field}: {problem['ctx']['error']}"
        case "literal_error":
            choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "")
            return f"{field}: {unknown('value', problem['input'], choices.split(', '))}"
        case "string_pattern_mismatch":
            return f"{field}: '{problem['input']}' must be a name of letters, digits and _"
        case "model_type" | "dict_type":
            return f"{field}: give `key: value` pairs, not {problem['input']!r}"
    return f"{field}: {problem['msg']}, not {problem['input']!r}"
