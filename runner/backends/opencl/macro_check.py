"""Make sure that the source does not replace a macro that the point sets.

A `#define` in the source wins over ours with only a warning, and the row would then name a value
that never ran.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from runner.backends.opencl.context import Queue
from runner.backends.opencl.program import BuildError, Program
from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.code.literals import c_number
from runner.manifest.code.preprocessor import Definition, MacroUses

_MAX_BYTES = 1024  # of one macro's expansion
# Every name starts with `runner_` or `__`, because a param may have any ordinary name.
_PROBE = """#line 1 "macros"
#define runner_quote(runner_text) #runner_text
#define runner_expand(runner_text) runner_quote(runner_text)
__constant char runner_texts[] = {texts};
__kernel void runner_macros(__global char *runner_copy) {{
    for (int runner_i = 0; runner_i < sizeof(runner_texts) && runner_i < {limit}; runner_i++)
        runner_copy[runner_i] = runner_texts[runner_i];
}}"""


def replaced_macro(
    defines: Sequence[tuple[str, str]],
    uses: MacroUses,
    queue: Queue,
    compile_with: Callable[[str], Program],
) -> str | None:
    """The reason, if the source overrides one of `defines`. `compile_with` appends text to it."""
    for name, given in defines:
        own = [one for one in uses.definitions.get(name, ()) if not one.is_default]
        if all(one.value is not None and _same_value(one.value, given) for one in own):
            continue
        suspects = list(_overriding(name, given, own, uses))
        # A definition may be in a branch that is not taken, so ask what the macro is in the end.
        with suppress(BuildError):
            final, wanted = _expansions([name, given], queue, compile_with)
            if _same_value(final, wanted):
                continue
            if final != name:
                exact = [one for one in suspects if _same_value(one.value or "", final)]
                suspects = exact or suspects or own
        if suspects:
            return (
                f"{name}={given} has no effect, because {suspects[0].line} overrides it. Remove "
                f"that line, or give the default between `#ifndef {name}` and `#endif`."
            )
    return None


def _overriding(
    name: str, given: str, own: list[Definition], uses: MacroUses
) -> Iterator[Definition]:
    """Each `#define` with another value, then each `#undef` that comes before a use."""
    yield from (one for one in own if one.value is not None and not _same_value(one.value, given))
    lines = [*uses.reads.get(name, ()), *([uses.switches[name]] if name in uses.switches else [])]
    for one in own:
        later = (line.file == one.line.file and line.number > one.line.number for line in lines)
        if one.value is None and any(later):
            yield one


def _expansions(
    texts: list[str], queue: Queue, compile_with: Callable[[str], Program]
) -> list[str]:
    """What the preprocessor makes of each text at the end of the source."""
    # The parentheses protect a comma.
    quoted = " ".join(f'runner_expand(({text})) "\\n"' for text in texts)
    answer = np.zeros(_MAX_BYTES * len(texts), np.uint8)
    program = compile_with(_PROBE.format(texts=quoted, limit=answer.nbytes))
    buffer = queue.allocate(answer.nbytes)
    kernel = program.kernel("runner_macros").bind(buffer)
    kernel.launch([1], None)
    queue.download(answer, buffer).wait()
    lines = answer.tobytes().decode(errors="replace").split("\n")
    if len(lines) <= len(texts):
        raise BuildError(f"A macro expands to more than {_MAX_BYTES} bytes.")
    return [line[1:-1].strip() for line in lines[: len(texts)]]


def _same_value(own: str, given: str) -> bool:
    """`#define FAST` with no value agrees with 1."""
    own, given = "".join(own.split()) or "1", "".join(given.split())
    return own == given or (_number(own) is not None and _number(own) == _number(given))


def _number(text: str) -> int | float | None:
    if (number := c_number(text.strip("()"))) is not None:
        return number
    with suppress(UserError):
        if "/" not in text:  # C and Python divide integers differently.
            return formula.number(text, {})
    return None
