"""What `tune` searches where the command line fixes nothing."""

import ast
import itertools
import math

from runner import units
from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.arguments import value_formulas
from runner.manifest.code.sources import Sources
from runner.manifest.formula import Value
from runner.manifest.manifest import Variant
from runner.manifest.schema import KernelSpec
from runner.manifest.validation import LOCAL_NAMES, problem_names
from runner.plan.plan import Plan
from runner.results.device import Device

MAX_SPACE = 100_000
MAX_ITEMS = 1024
MIN_GPU_ITEMS = 32  # fewer leave lanes idle on every GPU


def require_tunable(plan: Plan) -> None:
    if plan.n_points > MAX_SPACE:
        raise UserError(f"tune searches at most {MAX_SPACE:,} points. Fix some of the params.")
    for name, manifest in plan.manifests.items():
        if not any(v.spec.reference or v.spec.check for v in manifest.variants.values()):
            raise UserError(
                f"Only a verified point can win, so {name} needs a `reference` or a `check`."
            )


def tunables(spec: KernelSpec, sources: Sources | None = None) -> list[str]:
    """A param that changes the problem is left out, since the easiest problem would win.

    With `sources`, that also covers what the manifest's Python functions take.
    """
    if spec.tunables is not None:
        return list(spec.tunables)
    of_problem = problem_params(spec, sources)
    return [name for name in spec.params if name not in of_problem]


def problem_params(spec: KernelSpec, sources: Sources | None) -> set[str]:
    """The params that change the work, the inputs or the right answer."""
    names = problem_names(spec) | _behind_shapes(spec, "in", "inout")
    of_outputs = _behind_shapes(spec, "out")
    # A check may accept partial results in any number, as of a reduction. That is the same problem
    # if something else fixes the amount of work.
    partial_results = spec.check and (spec.flops or spec.items or _behind_shapes(spec, "in"))
    judged = _read_by_expressions(spec)
    if sources:
        judged |= sources.taken_by_reference | sources.taken_by_check
        names |= _behind_values(spec, set(sources.taken_by_inits))
    of_answer = _behind_values(spec, judged)
    names |= of_answer - of_outputs if partial_results else of_answer | of_outputs
    if work_group_changes_problem(spec):
        names.update(*map(formula.names_in, spec.default_local_size or ()))
    return names & spec.params.keys()


def work_group_changes_problem(spec: KernelSpec) -> bool:
    """As when an input has one element for each work-item of a fixed number of groups."""
    return bool((problem_names(spec) | _behind_shapes(spec, "in", "inout")) & set(LOCAL_NAMES))


def _behind_shapes(spec: KernelSpec, *roles: str) -> set[str]:
    sides = (side for arg in spec.args.values() if arg.role in roles for side in arg.shape or ())
    return {name for side in sides for name in spec.names_behind(side)}


def _read_by_expressions(spec: KernelSpec) -> set[str]:
    expressions = spec.reference.values() if isinstance(spec.reference, dict) else ()
    nodes = (node for text in expressions for node in ast.walk(ast.parse(text.strip())))
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _behind_values(spec: KernelSpec, names: set[str]) -> set[str]:
    """The names, and those that they follow if they are scalar arguments or from `let`."""
    texts = [spec.let[name] for name in names & spec.let.keys()]
    for name in names & spec.args.keys():
        texts += value_formulas(spec.args[name].value)
    return names.union(*map(spec.names_behind, texts))


def candidates(variant: Variant) -> dict[str, tuple[Value, ...]]:
    """The listed values and those of `tuned` rows, so that the default is among the points."""
    spec = variant.spec
    values = {name: list(spec.params[name]) for name in tunables(spec, variant.sources)}
    for row in spec.tuned:
        for name in values.keys() & row.params.keys():
            values[name].append(row.params[name])
    return {name: tuple(dict.fromkeys(own)) for name, own in values.items()}


def work_groups(spec: KernelSpec, device: Device) -> tuple[str | None, ...]:
    """The manifest's own, and powers of two. One that follows a param is searched through it."""
    own = spec.default_local_size or ()
    if any(formula.names_in(side) & spec.params.keys() for side in own):
        return (None,)
    if work_group_changes_problem(spec):
        return (None,)
    least = MIN_GPU_ITEMS if device.kind == "gpu" else 1
    sides = [[2**bit for bit in range(most.bit_length())] for most in device.max_work_items]
    shapes = itertools.product(*sides[: spec.rank])
    fitting = (s for s in shapes if least <= math.prod(s) <= min(MAX_ITEMS, device.max_work_group))
    return (None, *map(units.extent, fitting))
