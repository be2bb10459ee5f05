"""Ask the compiler about the types in a source. Drivers report only a type's name, as written."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from runner.backends.opencl.context import Queue
from runner.backends.opencl.program import BuildError, Program
from runner.manifest.types import SCALARS, WIDTHS, ElementType, Member, struct

# C++ for OpenCL lacks C's built-in for comparing types. There, passing a value to a template
# drops its qualifiers and its address space, and an enum counts as its underlying type, as in C.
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


class StructMismatch(Exception):
    """A struct of the manifest is not the one in the source."""


class _FieldMismatch(Exception):
    """A field of the manifest has another type or length in the source."""

    def __init__(self, member: Member, element: str, count: int) -> None:
        self.member = member
        self.element = element  # the source's type of one element, as C text
        self.count = count  # of elements in the source


class TypeIntrospector:
    """Answers for one source and its macros. Each question costs a build and a launch."""

    def __init__(self, queue: Queue, compile_with: Callable[[str], Program]) -> None:
        """`compile_with` builds the source with some text appended."""
        self._queue = queue
        self._compile_with = compile_with
        self._builtin_types: dict[str, str | None] = {}

    def builtin_type(self, alias: str) -> str | None:
        """The scalar or vector type behind a typedef. None for any other type."""
        if alias not in self._builtin_types:
            self._builtin_types[alias] = self._find_builtin_type(alias)
        return self._builtin_types[alias]

    def same_type(self, alias: str, name: str) -> bool:
        """After one answer of no, the others for that typedef cost no build.

        In C++ a typedef is taken on trust, since valid manifests may already rely on that.
        """
        if alias in self._builtin_types:
            return self._builtin_types[alias] == name
        try:
            if self._ask([f"RUNNER_IS_CXX || {_compatible(alias, name)}"])[0]:
                return True
        except BuildError:
            return True  # This compiler cannot say. Verification still sees a wrong type.
        return self.builtin_type(alias) == name

    def lengths(self, alias: str, field: str, rank: int) -> list[int]:
        """The sides of a struct's field that is an array with `rank` indices."""
        rows = [f"sizeof({element_type_name(alias, field, depth)})" for depth in range(rank + 1)]
        return self._ask([f"{outer} / {inner}" for outer, inner in itertools.pairwise(rows)])

    def layout(self, alias: str, declared: ElementType) -> ElementType:
        """`declared` with the device's own offsets and size, whatever attributes changed them."""
        try:
            answers = self._ask(list(_about(alias, declared)))
        except BuildError as error:
            first = next((line for line in str(error).splitlines() if "error" in line), "")
            raise StructMismatch(f"a field differs from {alias}'s ({first.strip()})") from None
        try:
            return _answered(alias, declared, iter(answers))
        except _FieldMismatch as error:
            member = error.member
            fallback = member.type.name if member.type.members else "something else"
            actual = self.builtin_type(error.element) or fallback
            actual += f"[{error.count}]" if error.count > 1 else ""
            length = f"[{member.count}]" if member.count else ""
            raise StructMismatch(
                f"field {member.name} is no {member.type.name}{length} in the source, but {actual}"
            ) from None

    def _find_builtin_type(self, alias: str) -> str | None:
        """Half has its own question, which a compiler without cl_khr_fp16 may reject."""
        absent = {"half"} if self._queue.device.fp64 else {"half", "double"}
        ordinary = [name + width for name in SCALARS if name not in absent for width in WIDTHS]
        has_fp16 = "cl_khr_fp16" in self._queue.handle.extensions.split()
        halves = [f"half{width}" for width in WIDTHS] if has_fp16 else ["half"]
        for names in (ordinary, halves):
            with suppress(BuildError):
                answers = self._ask([_compatible(alias, name) for name in names])
                if any(answers):
                    return names[answers.index(1)]
        return None

    def _ask(self, expressions: list[str]) -> list[int]:
        body = "".join(f"answers[{index}] = {text};\n" for index, text in enumerate(expressions))
        question = (
            f'{_PRELUDE}#line 1 "structs"\n'
            f"kernel void runner_question(global uint *answers) {{\n{body}}}"
        )
        kernel = self._compile_with(question).kernel("runner_question")
        answers = np.empty(len(expressions), np.uint32)
        buffer = self._queue.allocate(answers.nbytes)
        kernel.bind(buffer).launch([1], None)
        self._queue.download(answers, buffer).wait()
        return list(map(int, answers))


def element_type_name(alias: str, field: str, rank: int) -> str:
    """C text for the type of a struct's field, after `rank` indices."""
    return f"__typeof__((({alias} *)0)->{field}{'[0]' * rank})"


def _compatible(alias: str, name: str) -> str:
    names = [name, "bool"] if name == "uchar" else [name]
    return " || ".join(f"RUNNER_SAME(__typeof__({alias}), {one})" for one in names)


def _about(alias: str, declared: ElementType) -> Iterator[str]:
    for member in declared.members:
        element = element_type_name(alias, member.name, member.rank)
        yield f"__builtin_offsetof({alias}, {member.name})"
        yield f"sizeof({element_type_name(alias, member.name, 0)}) / sizeof({element})"
        if member.type.members:
            yield from _about(element, member.type)
        else:
            yield _compatible(element, member.type.name)
    yield f"sizeof({alias})"


def _answered(alias: str, declared: ElementType, answers: Iterator[int]) -> ElementType:
    """Reads the answers in the order in which `_about` asks."""
    members = []
    for member in declared.members:
        element = element_type_name(alias, member.name, member.rank)
        offset, count = next(answers), next(answers)
        kind = _answered(element, member.type, answers) if member.type.members else member.type
        same = bool(member.type.members) or bool(next(answers))
        if not same or count != (member.count or 1):
            raise _FieldMismatch(member, element, count)
        members.append(replace(member, type=kind, offset=offset))
    return struct(declared.name, members, next(answers))
