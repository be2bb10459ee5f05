"""Arithmetic over a point's dims and params, evaluated by `simpleeval`."""

import ast
import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import simpleeval

from runner.errors import UserError

Value = int | float | str
Names = Mapping[str, Value]

MAX_LENGTH = 500
MAX_BITS = 256

_SYNTAX = (
    *(ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call, ast.Name, ast.Constant),
    *(ast.operator, ast.boolop, ast.unaryop, ast.cmpop, ast.Load),
)


class Undefined(UserError):
    """A formula has no value at these numbers, as after a division by zero. Others may do."""


def _power(base: float, exponent: float) -> Any:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > MAX_BITS:
        raise OverflowError(f"the result is over the limit of 2**{MAX_BITS}")
    return base**exponent


def _multiply(left: Value, right: Value) -> float:
    if isinstance(left, str) or isinstance(right, str):
        raise TypeError("text cannot be multiplied")
    return left * right


def _remainder(left: Value, right: Any) -> Any:
    if isinstance(left, str):  # Python would format it, to any length.
        raise TypeError("text has no remainder")
    return left % right


def _log2(value: float) -> float:
    result = math.log2(value)
    return int(result) if result.is_integer() else result


FUNCTIONS = {"cdiv": lambda a, b: -(-a // b), "min": min, "max": max, "log2": _log2}
_OPERATORS = {
    **simpleeval.DEFAULT_OPERATORS,
    ast.Add: operator.add,
    ast.Mult: _multiply,
    ast.Mod: _remainder,
    ast.Pow: _power,
    ast.LShift: lambda a, b: _multiply(a, _power(2, b)),
}
_EVALUATOR = simpleeval.SimpleEval(operators=_OPERATORS, functions=FUNCTIONS)


@functools.cache
def _parse(formula: str) -> ast.expr:
    if len(formula) > MAX_LENGTH:
        raise UserError(f"the formula is over the limit of {MAX_LENGTH} characters")
    try:
        tree = ast.parse(" ".join(formula.split()), mode="eval").body
    except (SyntaxError, ValueError):
        raise UserError(
            f"'{formula}' is no formula. Write it as in Python, such as 2 * n**3 or a > 0 and b > 0"
        ) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.BitXor):
            raise UserError(f"'{formula}' has a ^. Write a power as **")
        called = isinstance(node, ast.Call) and getattr(node.func, "id", "") not in FUNCTIONS
        if called or not isinstance(node, _SYNTAX):
            raise UserError(
                f"'{formula}' may hold only numbers, names, operators and {', '.join(FUNCTIONS)}"
            )
    return tree


@functools.cache
def names_in(formula: str) -> frozenset[str]:
    """The variables that `formula` reads. Raises UserError if it is malformed."""
    found = (node.id for node in ast.walk(_parse(formula)) if isinstance(node, ast.Name))
    return frozenset(found).difference(FUNCTIONS)  # `- FUNCTIONS.keys()` would give a mutable set


def evaluate(formula: str, names: Names) -> Value:
    if formula in names:  # as most are
        return names[formula]
    read = tuple(name for name in names_in(formula) if name in names)
    return _evaluate(formula, read, *(names[name] for name in read))


@functools.lru_cache(4096, typed=True)  # Most formulas do not change with the size.
def _evaluate(formula: str, read: tuple[str, ...], *values: Value) -> Value:
    _EVALUATOR.names = names = dict(zip(read, values, strict=True))
    try:
        value = _EVALUATOR.eval(formula, previously_parsed=_parse(formula))
        if not isinstance(value, Value):
            raise TypeError("the result is no real number")
        if not isinstance(value, str) and not abs(value) <= 2**MAX_BITS:
            raise OverflowError(f"the result is over the limit of 2**{MAX_BITS}")
    except (
        ArithmeticError,
        TypeError,
        ValueError,
        RecursionError,
        simpleeval.InvalidExpression,
    ) as error:
        kind = Undefined if isinstance(error, ZeroDivisionError | ValueError) else UserError
        raise kind(f"The formula '{formula}' fails{_at(formula, names)}: {error}.") from None
    return value


def number(formula: str, names: Names) -> int | float:
    value = evaluate(formula, names)
    if isinstance(value, str):
        raise UserError(f"The formula '{formula}' gives the text '{value}', not a number.")
    return value


def integer(formula: str, names: Names) -> int:
    value = number(formula, names)
    if value != int(value):
        raise UserError(
            f"The formula '{formula}' gives {value:g}{_at(formula, names)}, not a whole number. "
            "Divide with // or cdiv."
        )
    return int(value)


def bindings(formula: str, names: Names) -> str:
    """The values that `formula` reads, such as `TILE=8, n=100`."""
    return ", ".join(f"{name}={names[name]}" for name in sorted(names_in(formula) & names.keys()))


def _at(formula: str, names: Names) -> str:
    values = bindings(formula, names)
    return f" at {values}" if values else ""
