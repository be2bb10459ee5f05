"""Parse a manifest into its variants, each with its validated fields and its source files."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from runner.errors import UserError, unknown
from runner.manifest import formula, type_patterns, validation
from runner.manifest.code import macros
from runner.manifest.code.sources import Sources, Start, gather
from runner.manifest.fields import is_pattern
from runner.manifest.schema import KernelSpec, backend_of

DEFAULT_VARIANT = "default"  # A manifest without `variants` has one variant with this name.
# In these mappings, a variant removes an entry by setting it to null. `defines` is not among them,
# because there null means a macro without a value.
_REMOVABLE = ("params", "let", "args", "structs", "reference")
_SOURCE_FIELDS = ("source", "code")
# `Manifest.data` stores the sweep's `Start` under this key, so that `resume` finds the same files.
_START = "(start)"


@dataclass(frozen=True)
class Variant:
    """One version of a kernel: the manifest's fields with the variant's overrides merged in."""

    name: str
    spec: KernelSpec
    sources: Sources

    @cached_property
    def formula_names(self) -> frozenset[str]:
        """Every name that one of the variant's formulas reads."""
        texts = (text for _, text in validation.formulas(self.spec))
        return frozenset().union(*map(formula.names_in, texts))

    @cached_property
    def params_without_effect(self) -> frozenset[str]:
        return macros.params_without_effect(self.spec, self.sources)

    @cached_property
    def follows_dtype(self) -> bool:
        """Whether `dtype=` changes this variant, through the type `real`, REAL or a call."""
        types = [text for _, text in type_patterns.written_types(self.spec)]
        if any(map(is_pattern, types)):
            types += (str(value) for values in self.spec.params.values() for value in values)
        is_fixed = "REAL" in (*self.spec.params, *self.spec.defines, *dict(self.sources.macros))
        has_real_argument = any(name.startswith("real") for name in types)
        if "dtype" in self.sources.taken_by_call:
            return True
        return has_real_argument or (self.sources.takes_real and not is_fixed)


@dataclass(frozen=True)
class Manifest:
    """A validated manifest with all its variants. A `Plan` holds one for each kernel."""

    name: str
    path: Path
    data: dict[str, Any]  # This is the file's content after any `kernel.FIELD=` overrides.
    variants: dict[str, Variant]

    def variant(self, name: str | None, device_kind: str) -> Variant:
        """Return the variant `name`. For None, return the first that suits this kind of device."""
        return self.defaults(device_kind)[0] if name is None else self.variants[name]

    def defaults(self, device_kind: str) -> list[Variant]:
        """Return the variants that can be the default on this kind of device, preferred first.

        A rival is one of them only if every variant is a rival.
        """
        variants = [v for v in self.variants.values() if not v.spec.rival]
        variants = variants or list(self.variants.values())
        suitable = [v for v in variants if not v.spec.devices or device_kind in v.spec.devices]
        return suitable or variants[:1]

    @cached_property
    def params_without_effect(self) -> frozenset[str]:
        """The params that have no effect in any variant."""
        variants = self.variants.values()
        used = {name for v in variants for name in v.spec.params.keys() - v.params_without_effect}
        return frozenset(name for v in variants for name in v.spec.params if name not in used)


def parse_manifest(data: dict[str, Any], path: Path, start: Start | None = None) -> Manifest:
    """Validate `data`, the content of the manifest at `path`, and read the files that it names.

    A new sweep passes `start`. A resumed sweep does not, because its `data` already contains it.
    """
    if start:  # The folder is stored as a relative path, so that the project can be moved.
        relative = os.path.relpath(start.folder, path.parent)
        data = data | {_START: {"folder": relative, "param_values": list(start.param_values)}}
    elif kept := data.get(_START):
        start = Start((path.parent / kept["folder"]).resolve(), tuple(kept["param_values"]))
    named = data.get("variants") or {}
    if not isinstance(named, dict) or not all(isinstance(v, dict | None) for v in named.values()):
        raise UserError(f"{path}: variants: give each name the fields that it overrides.")
    if "all" in named:
        raise UserError(f"{path}: variants: 'all' selects every variant. Choose another name.")
    known = [*KernelSpec.model_fields, "variants"]
    if extra := [key for key in data if key not in (*known, _START)]:
        raise UserError(f"{path}: {unknown('field', extra[0], known)}")
    variants = {}
    for name, fields in variant_fields(data).items():
        try:
            variants[name] = _parse_variant(name, fields, path, start)
        except UserError as error:
            where = f"{path}, variant {name}" if named else path
            full_stop = "" if str(error).endswith((".", "?")) else "."
            raise UserError(f"{where}: {error}{full_stop}") from None
    manifest = Manifest(str(data.get("name") or path.stem), path, data, variants)
    for variant in variants.values():
        if variant.spec.default_when and not _can_become_default(variant, manifest):
            raise UserError(
                f"{path}, variant {variant.name}: default_when: the variant must come after the "
                "usual default, be no rival, and have the same dims, reference, check and back end."
            )
    return manifest


def _can_become_default(variant: Variant, manifest: Manifest) -> bool:
    lists = [manifest.defaults(kind) for kind in variant.spec.devices or ("gpu", "cpu")]
    return all(
        variant in others and variant.spec.has_same_task(usual.spec) for usual, *others in lists
    )


def variant_fields(data: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each variant's fields, with its overrides merged in. No file is read."""
    base = {key: value for key, value in data.items() if key not in ("variants", _START)}
    variants = {}
    for name, overrides in (data.get("variants") or {DEFAULT_VARIANT: None}).items():
        merged = _merge(_inherited(base, overrides or {}), overrides or {})
        variants[str(name)] = {key: value for key, value in merged.items() if value is not None}
    return variants


def _parse_variant(name: str, fields: dict[str, Any], path: Path, start: Start | None) -> Variant:
    try:
        spec = KernelSpec.model_validate(fields)
    except ValidationError as error:
        raise UserError(_first_problem(error)) from None
    if problem := next(validation.mistakes(spec), None):
        raise UserError(problem)
    try:
        return Variant(name, spec, gather(spec, path.parent, start, path.name))
    except ValueError as error:
        raise UserError(f"options: {error}") from None


def _inherited(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the top-level fields that a variant starts from.

    A variant's own `source` or `code` replaces whichever of the two the top level has. In the same
    way, its `call` replaces the fields of a launch, and those replace a `call`. A variant for
    another back end inherits no source and no compiler options.
    """
    own = {field for field, value in overrides.items() if value is not None}
    replaced = set(_SOURCE_FIELDS) if own.intersection(_SOURCE_FIELDS) else set()
    if _backend(base | overrides) != _backend(base):
        replaced |= {*_SOURCE_FIELDS, "options"}
    if "call" in own:
        replaced |= {*validation.LAUNCH_FIELDS, "tuned"}
        base = _without_work_group(base)
    elif own.intersection(validation.LAUNCH_FIELDS):
        replaced.add("call")
    return {field: value for field, value in base.items() if field not in replaced}


def _backend(fields: dict[str, Any]) -> str:
    source = fields.get("source")
    return backend_of(fields.get("backend"), source if isinstance(source, list) else [source])


def _without_work_group(base: dict[str, Any]) -> dict[str, Any]:
    """Leave out each `let`, define, constraint and argument that uses the work-group's size."""
    names, kept = set(validation.LOCAL_NAMES), dict(base)

    def uses_it(value: object) -> bool:
        return not names.isdisjoint(re.findall(r"\w+", str(value)))

    for field in ("let", "defines", "args"):
        if isinstance(entries := base.get(field), dict):
            kept[field] = {}
            for name, value in entries.items():
                if not uses_it(value):
                    kept[field][name] = value
                elif field == "let":
                    names.add(name)
    if constraints := base.get("constraints"):
        listed = constraints if isinstance(constraints, list) else [constraints]
        kept["constraints"] = [text for text in listed if not uses_it(text)]
    return kept


def _merge(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Apply a variant's overrides. Mappings are merged, and any other value is replaced.

    An `init` is always replaced, because merging two distributions would give an invalid one.
    So is a `type`, which YAML reads as a mapping if it is an unquoted `{T}`.
    """
    merged = dict(base)
    for key, value in overrides.items():
        nested = (
            key not in ("init", "type")
            and isinstance(value, dict)
            and isinstance(base.get(key), dict)
        )
        merged[key] = _merge(base[key], value) if nested else value
        if nested and key in _REMOVABLE:
            merged[key] = {name: kept for name, kept in merged[key].items() if kept is not None}
    return merged


def _first_problem(error: ValidationError) -> str:
    """Reword pydantic's first error as `field: problem`."""
    problem = error.errors()[0]
    # Pydantic's error location also contains list indices and the names of union members. Only the
    # field names mean something to the user.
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
