"""Decide which params and work-group sizes `tune` searches, when the command does not list them."""

import ast
import itertools
import math
from typing import Protocol

from runner import units
from runner.manifest import formula
from runner.manifest.arguments import value_formulas
from runner.manifest.formula import Value
from runner.manifest.manifest import Variant
from runner.manifest.schema import KernelSpec
from runner.manifest.type_patterns import only_regroups
from runner.manifest.validation import LOCAL_NAMES, problem_names
from runner.results.device import Device

# `tune` tries work-groups with at most this many work-items.
MAX_ITEMS = 1024
MIN_GPU_ITEMS = 32  # A smaller work-group leaves SIMD lanes idle on every GPU.


class TakenNames(Protocol):
    """The parameter names of a variant's Python functions, as its `Sources` has them."""

    @property
    def taken_by_inits(self) -> frozenset[str]: ...
    @property
    def taken_by_reference(self) -> frozenset[str]: ...
    @property
    def taken_by_check(self) -> frozenset[str]: ...


def tunables(spec: KernelSpec, sources: TakenNames | None = None) -> list[str]:
    """Return the params that `tune` searches: the manifest's `tunables`, if it has that field.

    Otherwise return every param that does not change the problem. Searching a param such as the
    number of steps would only find the easiest problem. Pass `sources` to also leave out the params
    that the manifest's Python functions take.
    """
    if spec.tunables is not None:
        return list(spec.tunables)
    excluded = problem_params(spec, sources)
    return [name for name in spec.params if name not in excluded]


def problem_params(spec: KernelSpec, sources: TakenNames | None) -> set[str]:
    """Return the params that change the amount of work, the inputs or the correct output."""
    names = problem_names(spec) | _names_in_shapes(spec, "in", "inout")
    in_output_shapes = _names_in_shapes(spec, "out")
    # A `check` function can accept any number of partial results, such as the partial sums of a
    # reduction. A param that changes only that number leaves the problem the same, provided that
    # `flops`, `items` or the shape of an input fixes the amount of work.
    partial_results = spec.check and (spec.flops or spec.items or _names_in_shapes(spec, "in"))
    read_by_verifier = _read_by_expressions(spec)
    if sources:
        read_by_verifier |= sources.taken_by_reference | sources.taken_by_check
        names |= _with_dependencies(spec, set(sources.taken_by_inits))
    in_answer = _with_dependencies(spec, read_by_verifier)
    names |= in_answer - in_output_shapes if partial_results else in_answer | in_output_shapes
    if work_group_changes_problem(spec):
        names.update(*map(formula.names_in, spec.default_local_size or ()))
    return names & spec.params.keys()


def problem_keys(variant: Variant) -> set[str]:
    """Return those of `params.NAME` and `local_size` that change the problem a variant solves."""
    spec = variant.spec
    names = problem_params(spec, variant.sources) | unexplained_params(spec)
    keys = {f"params.{name}" for name in names.difference(spec.tunables or ())}
    return keys | {"local_size"} if work_group_changes_problem(spec) else keys


def unexplained_params(spec: KernelSpec) -> set[str]:
    """Return the params that count as changing the problem only because they are not `tunables`.

    If no formula or reference shows what a param does, that field is the only evidence.
    """
    if spec.tunables is not None and (spec.counting or not (spec.reference or spec.check)):
        return set(spec.params) - set(spec.tunables)
    return set()


def work_group_changes_problem(spec: KernelSpec) -> bool:
    """Return whether the amount of work or an input's shape depends on the work-group size.

    An example is an input with the shape `[64 * local_x]`.
    """
    return bool((problem_names(spec) | _names_in_shapes(spec, "in", "inout")) & set(LOCAL_NAMES))


def _names_in_shapes(spec: KernelSpec, *roles: str) -> set[str]:
    """Return the names on which the amount of data in the arguments with these roles depends."""
    return {
        name
        for arg in spec.args.values()
        if arg.role in roles
        for side in arg.shape or ()
        for name in spec.dependencies(side)
        if not only_regroups(spec, arg, name)
    }


def _read_by_expressions(spec: KernelSpec) -> set[str]:
    """Return the names that appear in the NumPy expressions of the manifest's `reference`."""
    expressions = spec.reference.values() if isinstance(spec.reference, dict) else ()
    nodes = (node for text in expressions for node in ast.walk(ast.parse(text.strip())))
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _with_dependencies(spec: KernelSpec, names: set[str]) -> set[str]:
    """Return `names`, plus the names from which any scalar argument or `let` in it is computed."""
    texts = [spec.let[name] for name in names & spec.let.keys()]
    for name in names & spec.args.keys():
        texts += value_formulas(spec.args[name].value)
    return names.union(*map(spec.dependencies, texts))


def candidates(variant: Variant) -> dict[str, tuple[Value, ...]]:
    """Return the values that `tune` tries for each tunable param.

    These are the values under `params` and those in `tuned` rows, so the search always includes the
    current default.
    """
    spec = variant.spec
    values = {name: list(spec.params[name]) for name in tunables(spec, variant.sources)}
    for row in spec.tuned:
        for name in values.keys() & row.params.keys():
            values[name].append(row.params[name])
    return {name: tuple(dict.fromkeys(listed)) for name, listed in values.items()}


def work_groups(spec: KernelSpec, device: Device) -> tuple[str | None, ...]:
    """Return the work-group sizes that `tune` tries. None stands for the manifest's size.

    The others have sides that are powers of two. They are left out if the work-group size changes
    the problem, or if it is computed from a param, which is then searched instead. A call chooses
    its own work-groups.
    """
    declared = spec.default_local_size or ()
    follows_param = any(formula.names_in(side) & spec.params.keys() for side in declared)
    if spec.call or follows_param or work_group_changes_problem(spec):
        return (None,)
    least = MIN_GPU_ITEMS if device.kind == "gpu" else 1
    sides = [[2**bit for bit in range(most.bit_length())] for most in device.max_work_items]
    shapes = itertools.product(*sides[: spec.rank])
    fitting = (s for s in shapes if least <= math.prod(s) <= min(MAX_ITEMS, device.max_work_group))
    return (None, *map(units.extent, fitting))
