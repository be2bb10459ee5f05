"""Decide which points solve the same problem, so that their times may be compared.

Everything is derived from the sweep's folder: the manifests in `sweep.json`, and the signatures of
the Python functions in `sources/`. None of the user's code runs.
"""

import ast
import math
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.arguments import IMAGE, Argument, value_formulas
from runner.manifest.code.imports import taken_names
from runner.manifest.code.sources import file_sha256
from runner.manifest.fields import FUNCTION
from runner.manifest.formula import Value
from runner.manifest.manifest import variant_fields
from runner.manifest.schema import KernelSpec
from runner.manifest.type_patterns import fill
from runner.plan.search_space import problem_params, unexplained_params, work_group_changes_problem
from runner.results.folder import SOURCES, SweepFolder, SweepInfo
from runner.results.naming import param_axis, size_text
from runner.results.result import Result

# Two manifests can spell one shape differently, as `[n, n]` and `[m * k]`. So formulas are compared
# by their values, with every dimension set to this number. Most tile sizes divide it.
_PROBE_SIZE = 1024 * 3 * 5 * 7


@dataclass(frozen=True)
class Problem:
    """What must be equal for two series to compete. Points must also have the same size."""

    answer: Hashable  # This stands for the inputs, the expected outputs and the amount of work.
    dtype: str
    timing: str
    launches_per_sample: int
    cache: str
    device_id: str
    seed: int | None


@dataclass(frozen=True)
class _TakenNames:
    """The parameter names of a variant's Python functions, read from the sweep's copies."""

    taken_by_inits: frozenset[str]
    taken_by_reference: frozenset[str]
    taken_by_check: frozenset[str]


@dataclass(frozen=True)
class _SavedVariant:
    """One variant of a manifest, as a sweep's folder stores it."""

    kernel: str
    spec: KernelSpec
    fingerprints: dict[str, str]
    scripts: Sequence[Path]  # The sweep's copies of its kernels' Python files.

    @cached_property
    def inputs(self) -> dict[str, Argument]:
        return {name: arg for name, arg in self.spec.args.items() if arg.role in ("in", "inout")}

    @cached_property
    def taken(self) -> _TakenNames:
        inits = [self._taken_by(arg.init) for arg in self.spec.args.values()]
        reference, check = self._taken_by(self.spec.reference), self._taken_by(self.spec.check)
        return _TakenNames(frozenset().union(*inits), reference, check)

    @cached_property
    def answer_params(self) -> set[str]:
        """The params that change the inputs, the expected outputs or the number of repeats."""
        without_work = self.spec.model_copy(update={"flops": None, "bytes": None, "items": None})
        changing = problem_params(without_work, self.taken)
        return changing - set(self.spec.tunables or ())

    @cached_property
    def work_group_matters(self) -> bool:
        return work_group_changes_problem(self.spec)

    @cached_property
    def work_params(self) -> set[str]:
        """The params that the manifest says change the amount of work."""
        spec = self.spec
        counted = spec.flops or spec.items or spec.bytes
        names = set(spec.dependencies(counted)) if counted else set()
        return (names & spec.params.keys()) - set(spec.tunables or ()) | unexplained_params(spec)

    def identity(self, target: object) -> str:
        """Identify a file or a `file.py:function` by its content, and anything else by its text."""
        match = FUNCTION.fullmatch(str(target))
        file, function = (match["file"], match["function"]) if match else (str(target), "")
        return f"{self._sha256(file) or file}:{function}"

    def _sha256(self, file: str) -> str | None:
        same_name = (sha for name, sha in self.fingerprints.items() if _same_name(name, file))
        return self.fingerprints.get(str(Path(file))) or next(same_name, None)

    def _taken_by(self, target: object) -> frozenset[str]:
        match = FUNCTION.fullmatch(target) if isinstance(target, str) else None
        if not match:
            return frozenset()
        for path in self.scripts:
            if _same_name(path, match["file"]) and file_sha256(path) == self._sha256(match["file"]):
                return frozenset(taken_names(path, match["function"]))
        return frozenset()


class Problems:
    """Tells which problem each result of one sweep solves.

    A result whose manifest is not known competes with those of the same kernel that do the same
    amount of work.
    """

    def __init__(self, sweep: SweepInfo | None = None, folder: SweepFolder | None = None) -> None:
        self.sweep = sweep
        self._folder = folder
        self._answers: dict[Hashable, Hashable] = {}

    def of(self, result: Result) -> Problem:
        return Problem(
            answer=self._answer(result),
            dtype=result.dtype,
            timing=result.timing,
            launches_per_sample=result.launches_per_sample,
            cache=result.cache,
            device_id=result.device_id,
            seed=result.seed,
        )

    def size_of(self, result: Result) -> Hashable:
        """Return a key that is equal for results of one problem that have the same size."""
        variant, size = self._variants.get(_variant_key(result)), size_text(result.shape)
        if variant is None:
            return size, result.flops or result.items
        if self._has_one_kernel or len(set(result.shape)) == 1:
            return size
        # Two kernels may list their dimensions in different orders.
        names = _names(variant.spec, result.params, result.shape)
        return size, tuple(sorted(repr(_content(arg, names, "")) for arg in _read(variant)))

    def on_gpu(self, result: Result) -> bool:
        return self.sweep is not None and self.sweep.device(result.device_id).kind == "gpu"

    @cached_property
    def _has_one_kernel(self) -> bool:
        return len({variant.kernel for variant in self._variants.values()}) == 1

    @cached_property
    def _variants(self) -> dict[tuple[str, str], _SavedVariant]:
        variants = {}
        scripts = list((self._folder.path / SOURCES).rglob("*.py")) if self._folder else []
        for key, stored in (self.sweep.plan.get("manifests", {}) if self.sweep else {}).items():
            kernel = str(stored["data"].get("name") or Path(stored["path"]).stem)
            for name, spec in _specs(stored["data"]):
                variants[key, name] = _SavedVariant(kernel, spec, stored["fingerprints"], scripts)
        return variants

    def _answer(self, result: Result) -> Hashable:
        variant = self._variants.get(_variant_key(result))
        if variant is None:
            return result.kernel
        # A param that is computed from the size is part of the size, so its text stands for it.
        params = {
            name: result.follows.get(param_axis(name), value)
            for name, value in sorted(result.params.items())
            if name in variant.answer_params or name in variant.work_params
        }
        work_group = result.local_size if variant.work_group_matters else None
        key = _variant_key(result), result.dtype, work_group, *params.items()
        if key not in self._answers:
            alike = [other for other in self._variants.values() if _verified_alike(variant, other)]
            self._answers[key] = repr((_describe(variant, alike, params, result.dtype), work_group))
        return self._answers[key]


def _describe(
    variant: _SavedVariant, alike: list[_SavedVariant], params: dict[str, Value], dtype: str
) -> object:
    """Describe a variant's inputs, expected outputs and work. Other params have their defaults."""
    spec = variant.spec
    # A param that only some variants have, such as a tile size in `bytes`, is their own choice of
    # how to do the same work.
    shared = variant.work_params.intersection(*(other.spec.params for other in alike))
    deciding = {name: params.get(name) for name in sorted(variant.answer_params | shared)}
    if spec.repeats in deciding and deciding[spec.repeats] == 1:
        # With one repeat, this variant does the same work as one that has no loop of repeats.
        del deciding[spec.repeats]
    defaults = {name: values[0] for name, values in spec.params.items()}
    names = _names(spec, defaults | params, [_PROBE_SIZE] * len(spec.dims))
    inputs = [_content(arg, names, dtype) for arg in _read(variant)]
    return _expected(variant, names), inputs, _data(variant, alike), deciding


def _variant_key(result: Result) -> tuple[str, str]:
    return result.manifest_key, result.variant


def _specs(data: dict[str, Any]) -> Iterator[tuple[str, KernelSpec]]:
    """Yield the name and the fields of each variant of a stored manifest."""
    for name, fields in variant_fields(data).items():
        known = {key: value for key, value in fields.items() if key in KernelSpec.model_fields}
        # A newer release may have written the manifest, with values that this one does not know.
        with suppress(ValueError, UserError):
            yield name, KernelSpec.model_validate(known)


def _same_name(first: str | Path, second: str) -> bool:
    return Path(first).name == Path(second).name


def _verified_alike(first: _SavedVariant, second: _SavedVariant) -> bool:
    """Whether two variants are of one kernel, and have the same reference or check."""
    verifiers = [each.spec.reference or each.spec.check for each in (first, second)]
    return first.kernel == second.kernel and verifiers[0] == verifiers[1]


def _names(spec: KernelSpec, params: dict[str, Value], shape: Sequence[int]) -> dict[str, Any]:
    """Return the values of the dims, the params and the `let` formulas that need nothing else."""
    names: dict[str, Any] = {**dict(zip(spec.dims, shape, strict=False)), **params}
    for name, text in spec.let.items():
        with suppress(UserError):
            names[name] = formula.evaluate(text, names)
    return names


def _value(text: str, names: dict[str, Any]) -> Any:
    """Return a formula's value, or its text if the value depends on the device or the launch."""
    with suppress(UserError):
        value = formula.evaluate(text, names)
        return value if isinstance(value, str) else float(value)
    return text


def _expressions(spec: KernelSpec) -> list[ast.Expression]:
    texts = spec.reference.values() if isinstance(spec.reference, dict) else ()
    return [ast.parse(text.strip(), mode="eval") for text in texts]


def _name_nodes(trees: list[ast.Expression]) -> list[ast.Name]:
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)]


def _read_names(variant: _SavedVariant) -> list[str]:
    """Name the inputs that decide the answer, in an order that does not depend on the manifest."""
    if trees := _expressions(variant.spec):
        return list(dict.fromkeys(n.id for n in _name_nodes(trees) if n.id in variant.inputs))
    taken = variant.taken.taken_by_reference or variant.taken.taken_by_check
    return sorted(variant.inputs.keys() & taken or variant.inputs)


def _read(variant: _SavedVariant) -> list[Argument]:
    return [variant.inputs[name] for name in _read_names(variant)]


def _content(arg: Argument, names: dict[str, Any], dtype: str) -> object:
    """Describe an input by its scalar type and its number of scalars.

    So an image equals a buffer of its pixels, and n/4 `float4` elements equal n `float` elements.
    """
    declared = arg.pixel if arg.type == IMAGE else arg.type
    with suppress(UserError):
        declared = fill(declared, names)
    vector = re.fullmatch(r"([a-z]+)(2|3|4|8|16)", declared)
    scalar, lanes = (vector[1], int(vector[2])) if vector else (declared, 1)
    sides = [_value(side, names) for side in arg.shape or ()]
    count = sides if any(isinstance(side, str) for side in sides) else lanes * math.prod(sides)
    return (dtype if scalar == "real" else scalar) if dtype else "", count


def _expected(variant: _SavedVariant, names: dict[str, Any]) -> object:
    """Describe the expected outputs, in a form that does not depend on the arguments' names."""
    spec = variant.spec
    values = {name: _value(name, names) for name in names}
    for name, arg in spec.args.items():
        if parts := [_value(text, names) for text in value_formulas(arg.value)]:
            values[name] = parts[0] if len(parts) == 1 else parts
    if trees := _expressions(spec):
        values |= {name: f"input {index}" for index, name in enumerate(_read_names(variant))}
        for node in _name_nodes(trees):
            node.id = str(values.get(node.id, node.id))
        return sorted(map(ast.dump, trees))
    if function := spec.reference or spec.check:
        taken = variant.taken.taken_by_reference or variant.taken.taken_by_check
        scalars = {name: values[name] for name in sorted(taken & spec.args.keys() & values.keys())}
        return variant.identity(function), scalars
    return variant.kernel  # Nothing says what this kernel computes, so no other kernel is like it.


def _data(variant: _SavedVariant, alike: list[_SavedVariant]) -> list[str | None]:
    """Identify the inputs' data: a file or a function always, and a distribution if it is swept."""
    found = []
    for name in _read_names(variant):
        init = variant.inputs[name].init
        swept = any(other.inputs[name].init != init for other in alike if name in other.inputs)
        found.append(variant.identity(init) if swept or isinstance(init, str) else None)
    return found
