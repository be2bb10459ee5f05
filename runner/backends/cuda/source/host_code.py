"""Leave the host code out of a CUDA source, because NVRTC compiles only device code.

A kernel cannot call a host function or read a host variable, so it stays the same without them. If
it does need something that was left out, the build fails, and `HostCodeRemover.explain` says why.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.backends.cuda.source.declarations import (
    Declaration,
    blanked,
    find_declarations,
    macro_bodies,
)

_DEVICE_WORDS = ("__global__", "__device__", "__constant__", "__shared__", "__managed__")
_ERROR = re.compile(r"^(.+?):(\d+): error(?: #\S+)?: (.*)", re.MULTILINE)
_IS_ON_HOST = re.compile(r"host (function|variable)s are not allowed")
# A word of this form may be a library's macro for `__device__`, such as CUTLASS_DEVICE.
_MACRO_LIKE = re.compile(r"_*[A-Z][A-Z0-9]*_[A-Z0-9_]*|__(?!host__|(?:force)?inline__)\w+")


@dataclass
class File:
    """A source or a header. `name` is what the compiler's messages call it."""

    name: str
    text: str


@dataclass(frozen=True)
class LeftOut:
    """A declaration that was removed, and the compiler's error if one led to that."""

    name: str
    place: str
    text: str
    error: str | None


class HostCodeRemover:
    """Edits the texts of one build's files. Every line keeps its number."""

    def __init__(self, files: Sequence[File], defines: Sequence[tuple[str, str]]) -> None:
        self._files = files
        macros = [*defines, *(macro for file in files for macro in macro_bodies(file.text))]
        self._macros = {name for name, _ in macros}
        self._specifier_macros = self._macros - _expanding_to(macros, {"{", ";"})
        foreign = {word for _, body in macros for word in self._foreign_macros(body)}
        self._device_words = _expanding_to(macros, set(_DEVICE_WORDS))
        self._unclear_words = _expanding_to(macros, foreign)
        self.left_out: list[LeftOut] = []

    def remove_functions(self) -> None:
        """Remove the functions that are plainly host code. This saves most repeated builds.

        `constexpr` functions are kept, and are marked as device code.
        """
        for file in self._files:
            declarations = self._declarations(file)
            members = [member for one in declarations for member in one.members]
            self._edit(file, {one: None for one in declarations + members if self._is_host(one)})

    def remove_rejected(self, log: str) -> bool:
        """Remove the host code that has errors in this build log. Return whether there was any."""
        declarations = {file.name: self._declarations(file) for file in self._files}
        edits: dict[str, dict[Declaration, str | None]] = {}
        follows_other_error = False
        for name, line, message in _ERROR.findall(log):
            is_on_host = bool(_IS_ON_HOST.search(message))
            text = next((file.text for file in self._files if file.name == name), "")
            for one in self._removable(declarations.get(name, ()), *_span(text, int(line))):
                # After a syntax error the compiler skips some code, which can cause false errors.
                # Those are gone in the next build, so a type or a constant waits for that.
                is_function = one.is_function and not one.has("constexpr")
                if is_on_host or not follows_other_error or (is_function and self._is_plain(one)):
                    error = None if is_on_host else f"{name}:{line}: error: {message}"
                    edits.setdefault(name, {}).setdefault(one, error)
            follows_other_error |= not is_on_host
        before = [file.text for file in self._files]
        for file in self._files:
            self._edit(file, edits.pop(file.name, {}))
        return before != [file.text for file in self._files]

    def explain(self, log: str) -> str:
        """Explain the errors in a build log that name a declaration which was removed."""
        quoted = " ".join(re.findall(r'"[^"]*"', " ".join(m[2] for m in _ERROR.findall(log))))
        missing = set(re.findall(r"\w+", quoted))
        lines = []
        for one in self.left_out:
            if one.name in missing and one.error:
                lines.append(f"{one.name} was left out, because of {one.error}")
            elif one.name in missing:
                lines.append(
                    f"{one.name} ({one.place}) was left out as host code. "
                    "If a kernel needs it, mark it __device__."
                )
        return "\n".join(dict.fromkeys(lines))

    def _declarations(self, file: File) -> list[Declaration]:
        return find_declarations(file.text, self._specifier_macros)

    def _foreign_macros(self, code: str) -> set[str]:
        """Return the words in `code` that may be macros of headers which are not the user's."""
        return set(filter(_MACRO_LIKE.fullmatch, re.findall(r"\w+", code))) - self._macros

    def _is_plain(self, one: Declaration) -> bool:
        """Whether it is certain that no macro hides a `__device__` in this function's heading."""
        specifiers = one.outline.partition("(")[0]
        words = re.findall(r"\w+", specifiers)
        return self._unclear_words.isdisjoint(words) and not self._foreign_macros(specifiers)

    def _is_host(self, one: Declaration) -> bool:
        is_definition = one.is_function and one.has_block and not one.has("virtual")
        return is_definition and not one.has(*self._device_words) and self._is_plain(one)

    def _removable(
        self, declarations: Sequence[Declaration], start: int, end: int
    ) -> Iterator[Declaration]:
        """Yield the declarations between two positions whose absence cannot change a kernel."""
        for one in declarations:
            if one.end <= start or end <= one.start or one.has("static_assert"):
                continue
            members = [m for m in one.members if start < m.end and m.start < end]
            if methods := [m for m in members if m.is_function and not m.has("virtual")]:
                yield from self._removable(methods, start, end)
            elif any(m.members for m in members):
                yield from (m for m in self._removable(members, start, end) if m.is_function)
            elif not _is_specialization(one) and not one.has(*self._device_words):
                # A class is removed whole, because its size would change without a data member.
                yield one

    def _edit(self, file: File, edits: dict[Declaration, str | None]) -> None:
        """Remove declarations from a file. `edits` has the error of each, if it had one."""
        for one in sorted(edits, key=lambda one: -one.start):
            before, text = file.text[: one.start], file.text[one.start : one.end]
            constexpr = re.search(r"\bconstexpr\b", one.heading)
            if constexpr and edits[one] is None and not one.members:
                new = f"{text[: constexpr.start()]}__device__ {text[constexpr.start() :]}"
            else:
                new = blanked(text)
                place = f"{file.name}:{before.count(chr(10)) + 1}"
                self.left_out.append(LeftOut(one.name, place, text, edits[one]))
            file.text = before + new + file.text[one.end :]


def _is_specialization(one: Declaration) -> bool:
    """Whether this is a special case of a class or variable template, which has a general case."""
    has_arguments = re.search(rf"\b{one.name} ?<>", one.outline)
    return one.is_template and not one.is_function and bool(has_arguments)


def _expanding_to(macros: Sequence[tuple[str, str]], tokens: set[str]) -> set[str]:
    """Return `tokens`, and every macro that expands to one of them, even through others."""
    used = [(name, set(re.findall(r"\w+|[{;]", body))) for name, body in macros]
    found = set(tokens)
    while new := {name for name, words in used if name not in found and words & found}:
        found |= new
    return found


def _span(text: str, line: int) -> tuple[int, int]:
    """Return the positions at which a line starts and ends."""
    lines = text.split("\n")
    start = sum(len(one) + 1 for one in lines[: line - 1])
    return start, start + len("".join(lines[line - 1 : line]))
