"""Types that follow a param, such as `float{VW}` or `{T}`.

Each pair of braces holds a formula, and its value at a point takes the place of the braces. The
spelling has no `$`, because Hydra would take `${VW}` for an interpolation of its own.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.arguments import IMAGE, Argument
from runner.manifest.code.literals import python_value
from runner.manifest.fields import BRACES, is_pattern
from runner.manifest.formula import Names, Value
from runner.manifest.schema import KernelSpec
from runner.manifest.types import ElementType, canonical, element_type, without_width_one

# A name that is not known while planning, such as a dim, is tried at this value. Every vector
# width divides it.
_ANY_SIZE = 48 * 1024


def fill(text: str, names: Names) -> str:
    """Return the type name that `text` stands for at a point. A width of 1 gives the scalar."""

    def value(braces: re.Match[str]) -> str:
        found = formula.evaluate(braces[1].strip(), names)
        return str(int(found) if isinstance(found, float) and found.is_integer() else found)

    if not is_pattern(text):
        return text
    name = re.sub(r"^REAL(?=\d*$)", "real", canonical(BRACES.sub(value, text)))
    return without_width_one(name)


def written_types(spec: KernelSpec) -> Iterator[tuple[str, str]]:
    """Yield (field, text) for the type of each argument and of each struct's field."""
    for name, arg in spec.args.items():
        yield f"args.{name}.{'pixel' if arg.type == IMAGE else 'type'}", _written(arg)
    for name, fields in spec.structs.items():
        yield from ((f"structs.{name}.{field}", text) for field, text in fields.items())


def argument_type(spec: KernelSpec, arg: Argument, names: Names, dtype: str) -> ElementType:
    """Return the type of an argument's elements at a point. For an image, that is its pixel's."""
    text = _written(arg)
    name = fill(text, names)
    structs = _filled_structs(spec, name, names)
    kind = element_type(name, dtype, structs, packed=spec.backend_name == "cuda")
    if not is_pattern(text):
        return kind
    is_flat = arg.type != IMAGE and kind.width != 3 and _width_varies(spec, text)
    return replace(kind, is_generic=True, is_flat=is_flat)


def sample_names(spec: KernelSpec, text: str, params: Names) -> dict[str, Value]:
    """Return names with which `text` can be evaluated before any size or device is known.

    The params that are not in `params` have their defaults.
    """
    chosen = {name: values[0] for name, values in spec.params.items()} | dict(params)
    names: dict[str, Value] = {name: python_value(value) for name, value in chosen.items()}
    needed = spec.dependencies(text)
    names |= dict.fromkeys(needed.difference(names, spec.let), _ANY_SIZE)
    for name, definition in spec.let.items():
        if name in needed:
            names[name] = formula.evaluate(definition, names)
    return names


def planned_type(spec: KernelSpec, arg: Argument, params: Names) -> ElementType | None:
    """Return an argument's type for these params. None means that it needs a size or a device."""
    fields = (text for struct in spec.structs.values() for text in struct.values())
    names: dict[str, Value] = {}
    for text in BRACES.findall(" ".join([_written(arg), *fields])):
        if spec.dependencies(text).difference(spec.params, spec.let):
            return None
        names |= sample_names(spec, text, params)
    return argument_type(spec, arg, names, "float")


def problem_params(spec: KernelSpec) -> set[str]:
    """Return the params that change the problem through a type.

    Such a param changes the type of an argument's numbers, as `T` does in `{T}`, or how many
    numbers an input has, as `VW` does in `{type: "float{VW}", shape: [n]}`.
    """
    found = set()
    for arg in (arg for arg in spec.args.values() if arg.role not in ("local", "scratch")):
        for param in _type_params(spec, arg):
            contents = _contents(spec, arg, param)
            is_input = arg.role in ("in", "inout")
            if len(contents if is_input else {scalar for scalar, _ in contents}) > 1:
                found.add(param)
    return found


def only_regroups(spec: KernelSpec, arg: Argument, param: str) -> bool:
    """Whether a param changes only how many of a buffer's numbers make one vector.

    `VW` does that in `{type: "float{VW}", shape: [n // VW]}`, so `tune` may search it.
    """
    return param in _type_params(spec, arg) and len(_contents(spec, arg, param)) == 1


def _written(arg: Argument) -> str:
    return arg.pixel if arg.type == IMAGE else arg.type


def _filled_structs(spec: KernelSpec, name: str, names: Names) -> dict[str, dict[str, str]]:
    if name not in spec.structs:
        return spec.structs
    return {
        struct: {field: fill(text, names) for field, text in fields.items()}
        for struct, fields in spec.structs.items()
    }


def _width_varies(spec: KernelSpec, text: str) -> bool:
    """Whether a pattern's braces hold the vector width, or a param that lists several widths."""
    whole = BRACES.fullmatch(text)
    if not whole:
        return text.endswith("}")
    listed = spec.params.get(whole[1].strip(), ())
    return len({re.sub(r"^(bfloat16|\D*)", "", str(value)) for value in listed}) > 1


def _type_params(spec: KernelSpec, arg: Argument) -> set[str]:
    names = (name for text in BRACES.findall(_written(arg)) for name in spec.dependencies(text))
    return spec.params.keys() & names


def _contents(spec: KernelSpec, arg: Argument, param: str) -> set[tuple[str, float]]:
    """Return the scalar type and the count of an argument's numbers, for each value of a param."""
    found = set()
    for value in spec.params[param]:
        try:
            if kind := planned_type(spec, arg, {param: value}):
                count: float = kind.width
                for side in arg.shape or ():
                    count *= formula.number(side, sample_names(spec, side, {param: value}))
                found.add((kind.dtype.str, count))
        except UserError:  # A point with this value will be skipped.
            continue
    return found
