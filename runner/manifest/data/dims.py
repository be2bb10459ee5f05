"""Find the dims that a variant's data files determine.

An argument with `shape: [rows + 2, cols]` and a file of shape (482, 640) gives two equations:
`rows + 2 = 482` and `cols = 640`. This module writes down those equations and solves them.
"""

import ast
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.code.literals import python_value
from runner.manifest.data.files import Header, is_data_file, read_csr, read_header
from runner.manifest.formula import Names, Value
from runner.manifest.manifest import Variant
from runner.manifest.schema import KernelSpec
from runner.manifest.type_patterns import planned_type
from runner.manifest.types import ElementType

_CANDIDATES = range(1, 2**40)  # A dim is looked for among these values.


class DataMismatch(UserError):
    """No values of the dims let every data file fit its argument."""


@dataclass(frozen=True)
class _Equation:
    """A formula of an argument's `shape`, and the value that the argument's file gives it."""

    text: str
    value: int
    origin: str  # This describes the argument and its file, for a message.


def data_dims(variant: Variant, params: Names | None = None) -> dict[str, int]:
    """Return the dims that the variant's data files determine, in the order of its `dims`.

    Only headers are read, except for a CSR matrix, whose values must be counted. A shape that uses
    a param gets its value from `params`, or else its default. Raise `DataMismatch` if the files do
    not fit the shapes or each other, and `UserError` if a file cannot be read.
    """
    spec = variant.spec
    chosen = {name: values[0] for name, values in spec.params.items()} | dict(params or {})
    known = {name: python_value(value) for name, value in chosen.items()}
    pending = list(_equations(variant, chosen))
    origins: dict[str, str] = {}
    while solvable := [one for one in pending if _is_solvable(spec, one.text, known)]:
        # A side that is a plain dim comes first, because it has exactly one solution.
        equation = min(solvable, key=lambda one: one.text not in spec.dims)
        pending.remove(equation)
        if unknowns := _unknowns(spec, equation.text, known):
            (dim,) = unknowns
            if (solution := _solve(spec, equation, dim, known)) is not None:
                known[dim], origins[dim] = solution, equation.origin
        elif (found := _evaluate(spec, equation.text, known)) != equation.value:
            read = sorted(spec.dependencies(equation.text) & origins.keys())
            causes = "".join(f" {origins[dim]}, so {dim} is {known[dim]}." for dim in read)
            raise DataMismatch(
                f"{equation.origin}: the file has {equation.value} where `{equation.text}` is "
                f"{found}.{causes} Use files that fit, or change the `shape`."
            )
    return {dim: int(known[dim]) for dim in spec.dims if dim in origins}


def image_channels(shape: Sequence[str], kind: ElementType) -> int | None:
    """Return how many channels a buffer takes from an image file. None means the file's own.

    `shape` has the formulas of the buffer's shape, and `kind` is the type of its elements.
    """
    if kind.width > 1 and not kind.is_flat:
        return kind.width
    sides = _factors(shape[0]) if len(shape) == 1 else shape
    if len(sides) == 2 and not any(side.isdecimal() for side in sides):
        return 1
    counts = (int(side) for side in sides if side in ("1", "2", "3", "4"))
    return next(counts, 1 if len(shape) == 2 else None)


def _equations(variant: Variant, params: Names) -> Iterator[_Equation]:
    spec = variant.spec
    for name, arg in spec.args.items():
        if not (is_data_file(arg.init) and arg.shape) or arg.role == "null_pointer":
            continue
        path, file = variant.sources.folder / str(arg.init), f"its file {arg.init}"
        if arg.csr:
            matrix = read_csr(path, name)
            yield from _fitted(f"args.{name}.csr", arg.csr.shape, None, file, Header(matrix.shape))
            for part, values in matrix.arrays(name, arg.csr.row_starts, arg.csr.columns).items():
                declared, header = spec.args[part], Header(values.shape, values.dtype.kind == "c")
                if kind := planned_type(spec, declared, params):
                    source = f"its part of {arg.init}"
                    yield from _fitted(f"args.{part}", declared.shape or (), kind, source, header)
        elif kind := planned_type(spec, arg, params):
            header = read_header(path, name, image_channels(arg.shape, kind))
            yield from _fitted(f"args.{name}", arg.shape, kind, file, header)


def _fitted(
    field: str, shape: tuple[str, ...], kind: ElementType | None, source: str, header: Header
) -> list[_Equation]:
    """Return the equations under which data with this header has the `shape` of a field."""
    origin = f"{field} has the shape [{', '.join(shape)}], and {source} has {header.shape}"
    if 0 in header.shape:
        raise DataMismatch(f"{origin}, which is empty.")
    sides = _array_sides(shape, kind) if kind else shape
    if (pairs := _paired(sides, header)) is None:
        vector = (
            f" (the last for the parts of a {kind.name})" if kind and sides[len(shape) :] else ""
        )
        raise DataMismatch(
            f"{origin}. The file needs {len(sides)} dimensions{vector}, or a single one."
        )
    return [_Equation(text, value, origin) for text, value in pairs]


def _array_sides(shape: tuple[str, ...], kind: ElementType) -> tuple[str, ...]:
    """Return the formulas of a buffer's shape in NumPy, where vector components count too."""
    if kind.width == 1:
        return shape
    if kind.is_flat:
        return (*shape[:-1], f"({shape[-1]}) * {kind.width}")
    return (*shape, str(kind.width))


def _paired(sides: Sequence[str], header: Header) -> list[tuple[str, int]] | None:
    """Pair each formula with the file's length on that side. Return None if the ranks differ."""
    shape = header.shape
    if header.is_complex:  # Each number is stored as two, on a side of their own or interleaved.
        is_interleaved = len(shape) == len(sides)
        shape = (*shape[:-1], 2 * shape[-1]) if is_interleaved else (*shape, 2)
    if len(shape) == len(sides):
        return list(zip(sides, shape, strict=True))
    if 1 not in (len(shape), len(sides)):
        return None
    total = [
        (" * ".join(f"({side})" for side in sides) if sides[1:] else sides[0], math.prod(shape))
    ]
    # A flat buffer such as [rows * cols] names the file's sides in order. Numbers are left out,
    # because the number of channels can be written first or last.
    named = [factor for factor in _factors(sides[0]) if not factor.isdecimal()]
    if len(sides) == 1 and len(set(named)) > 1 and len(shape) - len(named) in (0, 1):
        return [*zip(named, shape, strict=False), *total]
    return total


def _factors(text: str) -> list[str]:
    """Split a product such as `rows * cols` into its factors."""
    node = formula.parse(text)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return [*_factors(ast.unparse(node.left)), *_factors(ast.unparse(node.right))]
    return [text]


def _unknowns(spec: KernelSpec, text: str, known: Names) -> frozenset[str]:
    return spec.dependencies(text).difference(known, spec.let)


def _is_solvable(spec: KernelSpec, text: str, known: Names) -> bool:
    """Whether a formula lacks at most one dim, and reads nothing that depends on the device."""
    unknowns = _unknowns(spec, text, known)
    return len(unknowns) <= 1 and unknowns <= set(spec.dims)


def _evaluate(spec: KernelSpec, text: str, known: Names) -> float:
    """Evaluate a formula and the `let` names that it needs. One with no value counts as 0."""
    names: dict[str, Value] = dict(known)
    try:
        for name, definition in spec.let.items():
            if name in spec.dependencies(text):
                names[name] = formula.evaluate(definition, names)
        return formula.number(text, names)
    except formula.Undefined:
        return 0


def _solve(spec: KernelSpec, equation: _Equation, dim: str, known: Names) -> int | None:
    """Return the value of `dim` at which the equation holds, or None if it does not settle one."""

    def side(value: int) -> float:
        try:
            return _evaluate(spec, equation.text, {**known, dim: value})
        except UserError:  # A formula such as 2**n overflows for large candidates.
            return math.inf

    # The search assumes that a side grows with its dim, as nearly all do.
    wanted = float(equation.value)
    first = bisect_left(_CANDIDATES, wanted, key=side)
    solutions = _CANDIDATES[first : bisect_right(_CANDIDATES, wanted, key=side)]
    if not solutions:
        if side(_CANDIDATES[-1]) > side(1) and 0 < first < len(_CANDIDATES):
            raise DataMismatch(
                f"{equation.origin}: no whole {dim} makes `{equation.text}` equal to "
                f"{equation.value}. Use a file that fits, or change the `shape`."
            )
        return None
    if solutions[-1] == _CANDIDATES[-1]:  # The side is capped, as by min(n, 64).
        return None
    # Four values of n give the same `n // 4` or `cdiv(n, 4)`. The one with no remainder is meant.
    solution = solutions[0] + -solutions[0] % len(solutions)
    return solution if side(solution) == equation.value else None
