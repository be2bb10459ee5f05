"""Check that the fields of a variant agree with each other, before any device is opened.

Pydantic checks each field alone. This module finds mistakes such as a formula that uses an
undefined name.
"""

import ast
import builtins
import itertools
import keyword
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from runner.errors import UserError, unknown
from runner.manifest import formula, type_patterns
from runner.manifest.arguments import IMAGE, SAMPLER, value_formulas
from runner.manifest.fields import BRACES, is_pattern
from runner.manifest.schema import KernelSpec
from runner.manifest.types import is_element_type, require_pixel

LOCAL_NAMES = ("local_x", "local_y", "local_z")
DEVICE_NAMES = ("compute_units", "vector_bytes", "local_bytes", "compute_capability", "itemsize")
# Older manifests may already use this name for a dim, a param or a `let`. So it is not reserved,
# and the manifest's definition takes priority.
DEVICE_KIND = "device_kind"
COUNT = "count"  # In `flops`, `bytes` and `items`, this name is the counting build's total.
WORK_FIELDS = ("flops", "bytes", "items")
# These fields say how the runner launches kernels. A `call` launches its own.
LAUNCH_FIELDS = ("entry", "stages", "global_size", "global_offset", "local_size", "counting")
# A call's function gets the runner's own objects under these names.
CALL_NAMES = ("queue", "stream", "program")


def is_type_name(define: str) -> bool:
    """Return whether a define's value is a type name, such as `float4`, and not a formula."""
    return define == "REAL" or is_element_type(define) or is_pattern(define)


def formulas(spec: KernelSpec) -> Iterator[tuple[str, str]]:
    """Yield (field, formula) for every formula of the variant, such as ("flops", "2 * n")."""
    stages = spec.all_stages if spec.stages else ()
    fields: dict[str, Iterable[str | None] | None] = {
        **{f"let.{name}": [text] for name, text in spec.let.items()},
        "default_when": [spec.default_when],
        "tuned.when": [row.when for row in spec.tuned],
        "tuned.local_size": [text for row in spec.tuned for text in row.local_size or ()],
        "constraints": spec.constraints,
        "ceiling_factor": [spec.ceiling_factor],
        "global_size": spec.global_size,
        "global_offset": spec.global_offset,
        "stages.times": [stage.times for stage in stages],
        "stages.global_size": [text for stage in stages for text in stage.global_size or ()],
        "stages.global_offset": [text for stage in stages for text in stage.global_offset or ()],
        "stages.local_size": [text for stage in stages for text in stage.local_size or ()],
        "local_size": spec.local_size,
        "counting.shape": spec.counting.shape if spec.counting else None,
    }
    fields |= {field: [getattr(spec, field)] for field in WORK_FIELDS}
    for name, text in spec.defines.items():
        fields[f"defines.{name}"] = BRACES.findall(text) if text and is_type_name(text) else [text]
    fields |= {field: BRACES.findall(text) for field, text in type_patterns.written_types(spec)}
    fields |= {f"args.{name}.init": arg.init_formulas for name, arg in spec.args.items()}
    fields |= {f"args.{name}.value": value_formulas(arg.value) for name, arg in spec.args.items()}
    fields |= {f"args.{name}.shape": arg.shape for name, arg in spec.args.items()}
    fields |= {
        f"args.{name}.csr.shape": arg.csr.shape for name, arg in spec.args.items() if arg.csr
    }
    for field, texts in fields.items():
        yield from ((field, text) for text in texts or () if text is not None)


def mistakes(spec: KernelSpec) -> Iterator[str]:
    """Yield a message in the form `field: problem` for each mistake in `spec`."""
    reserved = [*LOCAL_NAMES, *DEVICE_NAMES, *formula.FUNCTIONS]
    if spec.counting:
        reserved.append(COUNT)
    for name, uses in Counter([*spec.dims, *spec.params, *spec.let, *reserved]).items():
        if uses > 1:
            field = "let" if name in spec.let else "dims, params"
            yield f"{field}: the name '{name}' is taken. Rename it"
    for name in spec.params.keys() & spec.defines.keys():
        yield f"defines.{name}: it is a param, so it is defined already"
    for field, names in (
        ("repeats", [spec.repeats] if spec.repeats else []),
        ("tunables", spec.tunables),
        ("tuned.params", [name for row in spec.tuned for name in row.params]),
    ):
        for name in set(names or ()) - spec.params.keys():
            yield f"{field}: {unknown('param', name, spec.params)}"
    yield from _source_mistakes(spec)
    yield from _call_mistakes(spec) if spec.call else _range_mistakes(spec)
    yield from _tuned_mistakes(spec)
    yield from _csr_mistakes(spec)
    yield from _formula_mistakes(spec)
    yield from _type_mistakes(spec)
    if isinstance(spec.reference, dict):
        for output, expression in spec.reference.items():
            if problem := _reference_mistake(spec, output, expression):
                yield f"reference.{output}: {problem}"


def _source_mistakes(spec: KernelSpec) -> Iterator[str]:
    if spec.code is None:
        if not spec.source and not spec.call:
            yield "source: this field is required, unless there is `code` or a `call`"
    elif spec.source:
        yield "code: it takes the place of `source`, so give only one of the two"
    elif not spec.code.strip():
        yield "code: it is empty. Write the kernel below `code: |`, with every line indented"
    elif re.fullmatch(r"[\w ./-]+\.\w+", spec.code.strip()):
        yield f"code: it takes the source as text. For a file, write `source: {spec.code.strip()}`"


def _call_mistakes(spec: KernelSpec) -> Iterator[str]:
    for field in LAUNCH_FIELDS:
        if getattr(spec, field):
            yield f"{field}: a `call` launches its own kernels, so leave this field out"
    if any(row.local_size for row in spec.tuned):
        yield "tuned.local_size: a `call` chooses its own work-groups. Give it a param instead"
    for field, text in formulas(spec):
        for name in formula.names_in(text).intersection(LOCAL_NAMES):
            yield f"{field}: a `call` has no {name}. Give it a param instead"
    for name in set(CALL_NAMES).intersection([*spec.args, *spec.dims, *spec.params, *spec.let]):
        yield f"call: it gets the runner's own `{name}`, so rename the manifest's"


def _range_mistakes(spec: KernelSpec) -> Iterator[str]:
    """Check the global size, offset and work-group size of each launch, and each stage's names."""
    if not spec.stages and not spec.global_size:
        yield "global_size: this field is required, unless there are `stages`"
    elif not spec.stages and spec.rank != len(spec.global_size or ()):
        yield f"local_size: give {len(spec.global_size or ())} sides, as global_size has"
    if spec.stages and spec.global_offset:
        yield "global_offset: with `stages`, give it to each stage that needs it"
    for stage in spec.all_stages:
        if spec.backend_name == "opencl" and not (stage.entry or "_").isidentifier():
            yield f"entry: '{stage.entry}' must be a name of letters, digits and _"
        if stage.global_offset and len(stage.global_offset) != len(stage.global_size or ()):
            field = "stages.global_offset" if spec.stages else "global_offset"
            yield f"{field}: give {len(stage.global_size or ())} sides, as global_size has"
        if stage.local_size and len(stage.local_size) != len(stage.global_size or ()):
            yield f"stages.local_size: give {stage.entry} as many sides as its global_size has"
        if stage.times and stage.index in (*spec.dims, *spec.params, *spec.let):
            yield f"stages.index: the name '{stage.index}' is taken. Give the loop another `index`"
        for name in set(stage.args) - spec.args.keys():
            yield f"stages.args: {unknown('argument', name, spec.args)}"


def _tuned_mistakes(spec: KernelSpec) -> Iterator[str]:
    for row in spec.tuned:
        if row.local_size and len(row.local_size) != spec.rank:
            yield f"tuned.local_size: give {spec.rank} sides, as global_size has"
        if row.local_size == ("driver",):
            yield "tuned.local_size: a row cannot leave it to the driver. Give sides, or omit it"
        for name, value in row.params.items():
            listed = spec.params.get(name, (value,))
            if isinstance(value, str) and not any(isinstance(one, str) for one in listed):
                yield f"tuned.params: {name} must be a number like {listed[0]}, not text"
        for name in row.params.keys() & problem_names(spec):
            yield f"tuned.params: {name} changes the work, so it cannot vary along a curve"


def _csr_mistakes(spec: KernelSpec) -> Iterator[str]:
    free = [name for name, arg in spec.args.items() if arg.role in ("in", "inout") and not arg.init]
    for name, arg in spec.args.items():
        for other in (arg.csr.row_starts, arg.csr.columns) if arg.csr else ():
            if other in free:
                free.remove(other)
            elif other in spec.args:
                yield f"args.{name}.csr: {other} must be an input that gets no other data"
            else:
                yield f"args.{name}.csr: {unknown('argument', other, free)}"


def problem_names(spec: KernelSpec) -> set[str]:
    """Return the names that determine the amount or the kind of work.

    These are the param that `repeats` names, the names in `flops`, `bytes`, `items` and the bounds
    of an `init`, and the params that change the problem through an argument's type.
    """
    texts = [getattr(spec, field) for field in WORK_FIELDS]
    texts += (text for arg in spec.args.values() for text in arg.init_formulas)
    names = {name for text in texts if text for name in spec.dependencies(text)}
    names |= type_patterns.problem_params(spec)
    return names | ({spec.repeats} if spec.repeats else set())


def _type_mistakes(spec: KernelSpec) -> Iterator[str]:
    for name, arg in spec.args.items():
        try:
            # A type that follows a param is checked with that param's default.
            kind = None if arg.type == SAMPLER else type_patterns.planned_type(spec, arg, {})
            if kind and arg.type == IMAGE:
                require_pixel(kind.name if is_pattern(arg.pixel) else arg.pixel, arg.normalized)
            elif kind and arg.value is not None:
                list(kind.components(arg.value))
        except UserError as error:
            yield f"args.{name}.{'pixel' if arg.type == IMAGE else 'type'}: {error}"


def _formula_mistakes(spec: KernelSpec) -> Iterator[str]:
    for field, text in formulas(spec):
        known = _known_names(spec, field)
        try:
            used = formula.names_in(text)
        except UserError as error:
            yield f"{field}: {error}"
            continue
        for name in sorted(used - set(known)):
            yield f"{field}: {unknown('name', name, known)}"
        is_extent = field.endswith(("shape", "_size", "global_offset"))
        if is_extent and spec.repeats in spec.dependencies(text):
            yield f"{field}: it cannot depend on {spec.repeats}, which only repeats the work"
        if not used:
            try:
                if field == "ceiling_factor" and formula.number(text, {}) < 1:
                    yield f"{field}: it must be at least 1, not {text}"
                formula.evaluate(text, {})
            except UserError as error:
                yield f"{field}: {error}"


def _known_names(spec: KernelSpec, field: str) -> list[str]:
    """Return the names that a formula in `field` may use.

    A formula can use only values that are computed before it. The order is: the dims and device
    properties, the `tuned` row, the params, the work-group size, and each `let`.
    """
    known = [*spec.dims, *DEVICE_NAMES, DEVICE_KIND]
    if field in ("default_when", "tuned.when"):
        return known
    known += spec.params
    if field.endswith("local_size"):
        return known
    known += LOCAL_NAMES
    known += itertools.takewhile(lambda name: f"let.{name}" != field, spec.let)
    if spec.counting and field in WORK_FIELDS:
        known.append(COUNT)
    if field.startswith("stages.") or (field.startswith("args.") and field.endswith(".value")):
        known += [stage.index for stage in spec.all_stages if stage.times]
    return known


def _reference_mistake(spec: KernelSpec, output: str, expression: str) -> str | None:
    if output not in spec.outputs:
        return unknown("output", output, spec.outputs)
    try:
        nodes = list(ast.walk(ast.parse(expression.strip(), mode="eval")))
    except (SyntaxError, ValueError):
        problem = f"'{expression}' is not a Python expression"
        if reserved := next(filter(keyword.iskeyword, spec.args), None):
            problem += f". Python reserves '{reserved}': give that argument another name here"
        return problem
    if "np" in (*spec.args, *spec.dims, *spec.params) and "np." in expression:
        return "the name 'np' hides NumPy. An argument's name here need not be the kernel's"
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    readable = (None, "in", "inout", "null_pointer")
    inputs = [name for name, arg in spec.args.items() if arg.role in readable]
    known = list(dict.fromkeys([*inputs, *_known_names(spec, "reference"), "np"]))
    for name in (node.id for node in names):
        if name not in known and name not in bound and not hasattr(builtins, name):
            return unknown("input", name, known)
    return None
