"""Ask the OpenCL compiler about the types in a source.

A driver reports only the name of a parameter's type, as it is written. To see through a typedef or
to learn a struct's layout, this module appends a small kernel to the source, and runs it to
evaluate expressions such as `sizeof(Body)`.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from runner.backends.opencl.program import BuildError, Program
from runner.backends.opencl.queue import Queue
from runner.backends.signature import StructMismatch
from runner.manifest.code.sources import Sources, without_comments
from runner.manifest.types import SCALARS, WIDTHS, ElementType, Member, struct

# RUNNER_SAME(a, b) tests whether two types are the same. C has a built-in for that, and C++ for
# OpenCL does not. In C++, the macro passes a value to a template, which drops its qualifiers and
# its address space. An enum counts as its underlying type, as it does in C.
_PRELUDE = """
#ifdef __cplusplus
template <class Runner_T, bool = __is_enum(Runner_T)> struct Runner_Stored {
    typedef Runner_T Runner_Type;
};
template <class Runner_T> struct Runner_Stored<Runner_T, true> {
    typedef __underlying_type(Runner_T) Runner_Type;
};
template <class Runner_T> typename Runner_Stored<Runner_T>::Runner_Type *runner_plain(Runner_T);
#define RUNNER_SAME(a, b) \\
    __is_same(decltype(runner_plain(*(a *)0)), decltype(runner_plain(*(b *)0)))
#define RUNNER_IS_CXX 1
#else
#define RUNNER_SAME(a, b) __builtin_types_compatible_p(a, b)
#define RUNNER_IS_CXX 0
#endif
"""
_MAX_MACRO_BYTES = 1024  # This is the longest expansion of one macro that can be read back.
# This kernel copies the expanded macros to the host as text. Every name in it starts with `runner_`
# or `__`, because a user's macro could replace any ordinary name.
_MACRO_PROBE = """#line 1 "macros"
#define runner_quote(runner_text) #runner_text
#define runner_expand(runner_text) runner_quote(runner_text)
__constant char runner_texts[] = {texts};
__kernel void runner_macros(__global char *runner_copy) {{
    for (int runner_i = 0; runner_i < sizeof(runner_texts) && runner_i < {limit}; runner_i++)
        runner_copy[runner_i] = runner_texts[runner_i];
}}"""


class _FieldMismatch(Exception):
    """A field of the manifest has another type or length in the source."""

    def __init__(self, member: Member, element: str, count: int) -> None:
        self.member = member
        self.element = element  # This C text names the source's type of one element.
        self.count = count  # The field has this many elements in the source.


class TypeIntrospector:
    """Answers questions about the types of one source, built with one set of macros.

    Each question costs a build and a launch. In the methods, `alias` is a type as the source writes
    it, such as the name of a typedef.
    """

    def __init__(self, queue: Queue, compile_with: Callable[[str], Program]) -> None:
        """`compile_with(text)` builds the source with `text` appended."""
        self._queue = queue
        self._compile_with = compile_with
        self._builtin_types: dict[str, str | None] = {}

    def builtin_type(self, alias: str) -> str | None:
        """Return the scalar or vector type behind a typedef, or None for any other type."""
        if alias not in self._builtin_types:
            self._builtin_types[alias] = self._find_builtin_type(alias)
        return self._builtin_types[alias]

    def same_type(self, alias: str, name: str) -> bool:
        """Whether the typedef `alias` stands for the built-in type `name`.

        After a mismatch the real type is looked up and cached, so further questions about that
        typedef need no build. In C++ for OpenCL the answer is always yes, because existing
        manifests may rely on typedefs not being checked there.
        """
        if alias in self._builtin_types:
            return self._builtin_types[alias] == name
        try:
            if self._evaluate([f"RUNNER_IS_CXX || {_compatible(alias, name)}"])[0]:
                return True
        except BuildError:
            # This compiler cannot compare types. A wrong type will still fail verification.
            return True
        return self.builtin_type(alias) == name

    def field_type(self, alias: str, field: str, rank: int) -> str:
        """Return C text for the type of a struct's field, after it is indexed `rank` times."""
        return _field_type(alias, field, rank)

    def lengths(self, alias: str, field: str, rank: int) -> list[int]:
        """Return the lengths of a struct's array field, such as [2, 3] for `float m[2][3]`."""
        rows = [f"sizeof({_field_type(alias, field, depth)})" for depth in range(rank + 1)]
        return self._evaluate([f"{outer} / {inner}" for outer, inner in itertools.pairwise(rows)])

    def layout(self, alias: str, declared: ElementType) -> ElementType:
        """Return the struct `declared` with the offsets and size that the compiler gives it.

        Attributes such as `packed` can change those. Raise `StructMismatch` if a field differs from
        the source.
        """
        try:
            answers = self._evaluate(list(_layout_queries(alias, declared)))
        except BuildError as error:
            first = next((line for line in str(error).splitlines() if "error" in line), "")
            raise StructMismatch(f"a field differs from {alias}'s ({first.strip()})") from None
        try:
            return _layout_from_answers(alias, declared, iter(answers))
        except _FieldMismatch as error:
            member = error.member
            fallback = member.type.name if member.type.members else "something else"
            actual = self.builtin_type(error.element) or fallback
            raise StructMismatch.of_field(member, actual, error.count) from None

    def _find_builtin_type(self, alias: str) -> str | None:
        """Compare `alias` with every built-in type.

        The half types get a build of their own, because a compiler without cl_khr_fp16 may reject
        them.
        """
        absent = {"half"} if self._queue.device.fp64 else {"half", "double"}
        ordinary = [name + width for name in SCALARS if name not in absent for width in WIDTHS]
        has_fp16 = "cl_khr_fp16" in self._queue.handle.extensions.split()
        halves = [f"half{width}" for width in WIDTHS] if has_fp16 else ["half"]
        for names in (ordinary, halves):
            with suppress(BuildError):
                answers = self._evaluate([_compatible(alias, name) for name in names])
                if any(answers):
                    return names[answers.index(1)]
        return None

    def _evaluate(self, expressions: list[str]) -> list[int]:
        """Evaluate integer C expressions on the device, after the end of the source."""
        body = "".join(f"answers[{index}] = {text};\n" for index, text in enumerate(expressions))
        question = (
            f'{_PRELUDE}#line 1 "structs"\n'
            f"kernel void runner_question(global uint *answers) {{\n{body}}}"
        )
        kernel = self._compile_with(question).kernel("runner_question")
        answers = np.empty(len(expressions), np.uint32)
        kernel.run_into(answers)
        return list(map(int, answers))


def _field_type(alias: str, field: str, rank: int) -> str:
    return f"__typeof__((({alias} *)0)->{field}{'[0]' * rank})"


def _compatible(alias: str, name: str) -> str:
    """Return a C expression that is true if `alias` is the type `name`. A bool counts as uchar."""
    names = [name, "bool"] if name == "uchar" else [name]
    return " || ".join(f"RUNNER_SAME(__typeof__({alias}), {one})" for one in names)


def _layout_queries(alias: str, declared: ElementType) -> Iterator[str]:
    """Yield C expressions for each field's offset, length and type, and then the struct's size."""
    for member in declared.members:
        element = _field_type(alias, member.name, member.rank)
        yield f"__builtin_offsetof({alias}, {member.name})"
        yield f"sizeof({_field_type(alias, member.name, 0)}) / sizeof({element})"
        if member.type.members:
            yield from _layout_queries(element, member.type)
        else:
            yield _compatible(element, member.type.name)
    yield f"sizeof({alias})"


def _layout_from_answers(alias: str, declared: ElementType, answers: Iterator[int]) -> ElementType:
    """Build a struct's layout from the values of the expressions of `_layout_queries`."""
    members = []
    for member in declared.members:
        element = _field_type(alias, member.name, member.rank)
        offset, count = next(answers), next(answers)
        kind = (
            _layout_from_answers(element, member.type, answers)
            if member.type.members
            else member.type
        )
        same = bool(member.type.members) or bool(next(answers))
        if not same or count != (member.count or 1):
            raise _FieldMismatch(member, element, count)
        members.append(replace(member, type=kind, offset=offset))
    return struct(declared.name, members, next(answers))


def expand_macros(compile_with: Callable[[str], Program], texts: list[str]) -> list[str] | None:
    """Return what the preprocessor expands each text to at the end of the source, if it can say."""
    # The extra parentheses keep a comma in the text from splitting the macro's argument.
    quoted = " ".join(f'runner_expand(({text})) "\\n"' for text in texts)
    answer = np.zeros(_MAX_MACRO_BYTES * len(texts), np.uint8)
    try:
        program = compile_with(_MACRO_PROBE.format(texts=quoted, limit=answer.nbytes))
    except BuildError:
        return None
    program.kernel("runner_macros").run_into(answer)
    lines = answer.tobytes().decode(errors="replace").split("\n")
    if len(lines) <= len(texts):  # An expansion was too long.
        return None
    return [line[1:-1].strip() for line in lines[: len(texts)]]


def has_program_variables(sources: Sources) -> bool:
    """Whether the source declares a writable variable that keeps its value between launches."""
    texts = sources.kernel_texts().values()
    # Strings are removed too, because inline PTX has instructions such as `ld.global [%0]`.
    code = re.sub(r'"(?:\\.|[^"\\\n])*"', '""', without_comments("\n".join(texts)))
    directive = r"(?m)^\s*#(?:.*\\\n)*.*"
    if any(re.search(r"\b(__)?global\b[^*()]*[\[;=]", one) for one in re.findall(directive, code)):
        return True  # A macro declares a variable in global memory that is not a pointer.
    code = re.sub(directive, "", code)
    code = re.sub(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)", "", code)
    statics = re.findall(r"\bstatic\b[^;(){}=]*[;=]", code)
    while (outer := re.sub(r"\{[^{}]*\}", "@", code)) != code:
        code = outer
    # The substitution removes the function definitions, which leaves the top-level declarations.
    statements = re.sub(r"[^;@]*\)\s*@", "", code).split(";")[:-1]
    no_variable = r"\b(typedef|(__)?constant|const|using|sampler_t)\b|^([^=]*[@)])?\s*$"
    return any(not re.search(no_variable, one) for one in (*statements, *statics))
