"""Detect a source that overrides a macro which the point sets.

If the point sets TILE=32 and the source has `#define TILE 16`, the source wins and the compiler
only warns. The result would then be labelled with a value that never ran.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.code.literals import c_number
from runner.manifest.code.preprocessor import Definition, MacroUses


def replaced_macro(
    defines: Sequence[tuple[str, str]],
    uses: MacroUses,
    expand: Callable[[list[str]], list[str] | None],
) -> str | None:
    """Return a message if the source overrides one of `defines`, and otherwise None.

    `expand(texts)` asks the compiler what each text expands to at the end of the source. It gives
    None if the compiler cannot say.
    """
    for name, given in defines:
        in_source = [one for one in uses.definitions.get(name, ()) if not one.is_default]
        if all(one.value is not None and _same_value(one.value, given) for one in in_source):
            continue
        suspects = list(_overriding(name, given, in_source, uses))
        # The source's definition may be in an `#if` branch that is not taken. So the compiler is
        # asked what the macro expands to at the end of the source.
        if expanded := expand([name, given]):
            final, wanted = expanded
            if _same_value(final, wanted):
                continue
            if final != name:
                exact = [one for one in suspects if _same_value(one.value or "", final)]
                suspects = exact or suspects or in_source
        if suspects:
            return (
                f"{name}={given} has no effect, because {suspects[0].line} overrides it. Remove "
                f"that line, or give the default between `#ifndef {name}` and `#endif`."
            )
    return None


def _overriding(
    name: str, given: str, in_source: list[Definition], uses: MacroUses
) -> Iterator[Definition]:
    """Yield each `#define` that gives another value, then each `#undef` that precedes a use."""
    yield from (
        one for one in in_source if one.value is not None and not _same_value(one.value, given)
    )
    lines = list(uses.reads.get(name, ()))
    if name in uses.switches:
        lines.append(uses.switches[name])
    for one in in_source:
        later = (line.file == one.line.file and line.number > one.line.number for line in lines)
        if one.value is None and any(later):
            yield one


def _same_value(text: str, given: str) -> bool:
    """Whether two macro texts have the same value. An empty `#define FAST` counts as 1."""
    text, given = "".join(text.split()) or "1", "".join(given.split())
    return text == given or (_number(text) is not None and _number(text) == _number(given))


def _number(text: str) -> int | float | None:
    """Return the value of a C literal or of simple arithmetic, or None for any other text."""
    if (number := c_number(text.strip("()"))) is not None:
        return number
    with suppress(UserError):
        # A division is not evaluated, because C and Python divide integers differently.
        if "/" not in text:
            return formula.number(text, {})
    return None
