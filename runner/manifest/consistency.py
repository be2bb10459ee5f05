"""Checks across the fields of one declaration, made before any device is opened."""

import ast
import builtins
from collections import Counter
from collections.abc import Iterator

from runner.errors import UserError, unknown
from runner.manifest import formula
from runner.manifest.schema import Declaration

LOCAL_NAMES = ("local_x", "local_y", "local_z")
DEVICE_NAMES = ("compute_units", "vector_bytes", "itemsize")
COUNT = "count"  # what a counting build tallied
WORK_FIELDS = ("flops", "bytes", "items")


def formulas(spec: Declaration) -> Iterator[tuple[str, str]]:
    """Every formula, with the field that holds it."""
    fields: dict[str, tuple[str | None, ...] | None] = {
        "constraints": spec.constraints,
        "global_size": spec.global_size,
        "local_size": spec.local_size,
        "counting.shape": spec.counting.shape if spec.counting else None,
        **{field: (getattr(spec, field),) for field in WORK_FIELDS},
        **{f"defines.{name}": (text,) for name, text in spec.defines.items()},
        **{f"args.{name}.value": (arg.value,) for name, arg in spec.args.items()},
        **{f"args.{name}.shape": arg.shape for name, arg in spec.args.items()},
    }
    for field, texts in fields.items():
        yield from ((field, text) for text in texts or () if text is not None)


def mistakes(spec: Declaration) -> Iterator[str]:
    """What is wrong, each as `field: problem`."""
    reserved = [
        *LOCAL_NAMES,
        *DEVICE_NAMES,
        *formula.FUNCTIONS,
        *([COUNT] if spec.counting else []),
    ]
    for name, uses in Counter([*spec.dims, *spec.params, *reserved]).items():
        if uses > 1:
            yield f"dims, params: the name '{name}' is taken. Rename it"
    for name in spec.params.keys() & spec.defines.keys():
        yield f"defines.{name}: it is a param, so it is defined already"
    if spec.local_size and len(spec.local_size) != len(spec.global_size):
        yield f"local_size: give {len(spec.global_size)} sides, as global_size has"
    if spec.repeats and spec.repeats not in spec.params:
        yield f"repeats: {unknown('param', spec.repeats, spec.params)}"
    yield from _formula_mistakes(spec)
    if isinstance(spec.reference, dict):
        for output, expression in spec.reference.items():
            if problem := _reference_mistake(spec, output, expression):
                yield f"reference.{output}: {problem}"


def _formula_mistakes(spec: Declaration) -> Iterator[str]:
    for field, text in formulas(spec):
        known = [*spec.dims, *spec.params, *DEVICE_NAMES]
        known += LOCAL_NAMES if field != "local_size" else ()
        known += [COUNT] if spec.counting and field in WORK_FIELDS else []
        used = formula.names_in(text)
        for name in sorted(used - set(known)):
            yield f"{field}: {unknown('name', name, known)}"
        if spec.repeats in used and field.endswith(("shape", "_size")):
            yield f"{field}: it cannot depend on {spec.repeats}, which only repeats the work"
        if not used:
            try:
                formula.evaluate(text, {})
            except UserError as error:
                yield f"{field}: {error}"


def _reference_mistake(spec: Declaration, output: str, expression: str) -> str | None:
    if output not in spec.outputs:
        return unknown("output", output, spec.outputs)
    try:
        nodes = list(ast.walk(ast.parse(expression.strip(), mode="eval")))
    except (SyntaxError, ValueError):
        return f"'{expression}' is no Python expression"
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    inputs = [name for name, arg in spec.args.items() if arg.role in (None, "in", "inout")]
    known = list(
        dict.fromkeys([*inputs, *spec.dims, *spec.params, *LOCAL_NAMES, *DEVICE_NAMES, "np"])
    )
    for name in (node.id for node in names):
        if name not in known and name not in bound and not hasattr(builtins, name):
            return unknown("input", name, known)
    return None
