"""Ask the compiler about the types in a source. Drivers report only a type's name, as written."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from runner.manifest.cltypes import ClType, struct
from runner.opencl.program import BuildError, Program
from runner.opencl.queue import Queue


class StructMismatch(Exception):
    """A struct of the manifest is not the one in the source."""


class Questions:
    def __init__(self, queue: Queue, compile_with: Callable[[str], Program]) -> None:
        """`compile_with` builds the source with some text appended."""
        self._queue = queue
        self._compile_with = compile_with

    def which_type(self, alias: str, candidates: list[str]) -> str | None:
        answers = self._ask([_compatible(alias, name) for name in candidates])
        return next((name for name, same in zip(candidates, answers, strict=True) if same), None)

    def same_type(self, alias: str, name: str) -> bool:
        try:
            return self.which_type(alias, [name]) is not None
        except BuildError:
            return True  # This compiler cannot say. Verification still sees a wrong type.

    def layout(self, alias: str, declared: ClType) -> ClType:
        """`declared` with the device's own offsets and size, whatever attributes changed them."""
        try:
            answers = self._ask(list(_about(alias, declared)))
        except BuildError as error:
            first = next((line for line in str(error).splitlines() if "error" in line), "")
            raise StructMismatch(f"a field differs from {alias}'s ({first.strip()})") from None
        return _answered(declared, iter(answers))

    def _ask(self, expressions: list[str]) -> list[int]:
        body = "".join(f"answers[{index}] = {text};\n" for index, text in enumerate(expressions))
        question = (
            f'#line 1 "structs"\nkernel void runner_question(global uint *answers) {{\n{body}}}'
        )
        kernel = self._compile_with(question).kernel("runner_question")
        answers = np.empty(len(expressions), np.uint32)
        buffer = self._queue.allocate(answers.nbytes)
        kernel.bind(buffer).launch([1], None)
        self._queue.download(answers, buffer).wait()
        return list(map(int, answers))


def _compatible(alias: str, name: str) -> str:
    names = [name, "bool"] if name == "uchar" else [name]
    return " || ".join(f"__builtin_types_compatible_p({alias}, {one})" for one in names)


def _about(alias: str, declared: ClType) -> Iterator[str]:
    for member in declared.members:
        field = f"(({alias} *)0)->{member.name}"
        element = f"__typeof__({field}{'[0]' * member.rank})"
        yield f"__builtin_offsetof({alias}, {member.name})"
        yield f"sizeof({field}) / sizeof({element})"
        if member.type.members:
            yield from _about(element, member.type)
        else:
            yield _compatible(element, member.type.name)
    yield f"sizeof({alias})"


def _answered(declared: ClType, answers: Iterator[int]) -> ClType:
    """Reads the answers in the order in which `_about` asks."""
    members = []
    for member in declared.members:
        offset, count = next(answers), next(answers)
        kind = _answered(member.type, answers) if member.type.members else member.type
        same = bool(member.type.members) or bool(next(answers))
        if not same or count != (member.count or 1):
            length = f"[{member.count}]" if member.count else ""
            raise StructMismatch(f"field {member.name} is no {kind.name}{length} in the source")
        members.append(replace(member, type=kind, offset=offset))
    return struct(declared.name, members, next(answers))
