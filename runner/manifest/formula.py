"""Parse and evaluate a manifest's formulas, such as `cdiv(n, TILE) * TILE`.

A formula is a Python expression with only arithmetic, comparisons and a few functions. It is
evaluated by `simpleeval`, never by `eval`.
"""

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

_EXPRESSION_NODES = ast.BinOp | ast.BoolOp | ast.UnaryOp | ast.Compare | ast.IfExp | ast.Call
_OPERATOR_NODES = ast.operator | ast.boolop | ast.unaryop | ast.cmpop
_ALLOWED_NODES = _EXPRESSION_NODES | _OPERATOR_NODES | ast.Name | ast.Constant | ast.Load
_FAILURES = (ArithmeticError, TypeError, ValueError, RecursionError, simpleeval.InvalidExpression)


class Undefined(UserError):
    """A formula has no value at this point, for example because it divides by zero.

    The formula may still be valid at other points of the sweep.
    """


def _power(base: float, exponent: float) -> Any:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > MAX_BITS:
        raise OverflowError(f"the result is over the limit of 2**{MAX_BITS}")
    return base**exponent


def _multiply(left: Value, right: Value) -> float:
    if isinstance(left, str) or isinstance(right, str):
        raise TypeError("text cannot be multiplied")
    return left * right


def _remainder(left: Value, right: Any) -> Any:
    # On a string, % does formatting, which can produce text of any length.
    if isinstance(left, str):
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
def parse(formula: str) -> ast.expr:
    """Return the formula's syntax tree. Raise UserError if it uses anything that is not allowed."""
    if len(formula) > MAX_LENGTH:
        raise UserError(f"the formula is over the limit of {MAX_LENGTH} characters")
    try:
        tree = ast.parse(" ".join(formula.split()), mode="eval").body
    except (SyntaxError, ValueError):
        raise UserError(
            f"'{formula}' is not a formula. Use Python's syntax, as in 2 * n**3 or a > 0 and b > 0"
        ) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.BitXor):
            raise UserError(f"'{formula}' has a ^. Write a power as **")
        unknown_call = isinstance(node, ast.Call) and getattr(node.func, "id", "") not in FUNCTIONS
        if unknown_call or not isinstance(node, _ALLOWED_NODES):
            raise UserError(
                f"'{formula}' may hold only numbers, names, operators and {', '.join(FUNCTIONS)}"
            )
    return tree


@functools.cache
def names_in(formula: str) -> frozenset[str]:
    """Return the variables that `formula` reads. Raise UserError if it is malformed."""
    found = (node.id for node in ast.walk(parse(formula)) if isinstance(node, ast.Name))
    # The result is cached, so it must be immutable. `- FUNCTIONS.keys()` would give a mutable set.
    return frozenset(found).difference(FUNCTIONS)


def evaluate(formula: str, names: Names) -> Value:
    if formula in names:  # Most formulas are a single name, such as `n`.
        return names[formula]
    read = tuple(name for name in names_in(formula) if name in names)
    return _evaluate(formula, read, *(names[name] for name in read))


# The cache helps because most formulas have the same inputs at every size of a sweep.
@functools.lru_cache(4096, typed=True)
def _evaluate(formula: str, read: tuple[str, ...], *values: Value) -> Value:
    _EVALUATOR.names = names = dict(zip(read, values, strict=True))
    try:
        value = _EVALUATOR.eval(formula, previously_parsed=parse(formula))
        if not isinstance(value, Value):
            raise TypeError("the result is not a real number")
        if not isinstance(value, str) and not abs(value) <= 2**MAX_BITS:
            raise OverflowError(f"the result is over the limit of 2**{MAX_BITS}")
    except _FAILURES as error:
        kind = Undefined if isinstance(error, ZeroDivisionError | ValueError) else UserError
        raise kind(f"The formula '{formula}' fails{_where(formula, names)}: {error}.") from None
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
            f"The formula '{formula}' gives {value:g}{_where(formula, names)}, not a whole number. "
            "Divide with // or cdiv."
        )
    return int(value)


def bindings(formula: str, names: Names) -> str:
    """Describe the values that `formula` reads, for a message: `TILE=8, n=100`."""
    return ", ".join(f"{name}={names[name]}" for name in sorted(names_in(formula) & names.keys()))


def _where(formula: str, names: Names) -> str:
    values = bindings(formula, names)
    return f" at {values}" if values else ""
