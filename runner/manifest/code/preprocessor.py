"""Scan kernel source text to find where each macro is read, tested and defined.

The scan covers every branch of every `#if`, and evaluates no condition. When it matters which
branch is taken, the worker asks the real compiler.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

_COMMENT_OR_STRING = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
_DIRECTIVE = re.compile(r"\s*#\s*(\w+)\s*(.*)")
_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*")
_DEFINED = re.compile(r"\bdefined\b\s*\(?\s*(\w+)\s*\)?")
_ENUM = re.compile(r"\benum\b[^;{}]*\{([^}]*)\}")


@dataclass(frozen=True)
class Line:
    """One line of a source or header, with comments removed and continuation lines joined."""

    file: str
    number: int
    text: str

    def __str__(self) -> str:
        return f"`{' '.join(self.text.split())}` ({self.file}, line {self.number})"


@dataclass(frozen=True)
class Definition:
    """One `#define` or `#undef` of a macro. For an `#undef`, `value` is None."""

    line: Line
    value: str | None
    # This is true inside `#ifndef NAME`, where a value from the runner has priority.
    is_default: bool


@dataclass
class _Conditional:
    """An `#if`, `#ifdef` or `#ifndef` whose `#endif` the scan has not reached yet."""

    undefined: str | None  # In the first branch of `#ifndef NAME`, this is NAME.
    # These are the macros that the condition tests with `defined` or `#ifdef`, each with its line.
    tests: dict[str, Line] = field(default_factory=dict)
    # These names are read or defined anywhere between the `#if` and its `#endif`.
    mentioned: set[str] = field(default_factory=set)


_Nesting = list[_Conditional]  # These conditionals enclose a line. The outermost comes first.


class MacroUses:
    """An index of how a variant's sources and headers use each name. Its `Sources` owns it."""

    def __init__(self, files: Mapping[str, str]) -> None:
        # `reads` has every line that uses a name's value.
        self.reads: dict[str, list[Line]] = defaultdict(list)
        # `conditions` has the first `#if` or `#elif` that uses a name's value.
        self.conditions: dict[str, Line] = {}
        # `tested` has the names that `#ifdef`, `#ifndef` or `defined` tests.
        self.tested: set[str] = set()
        # `switches` has the first `#ifdef`-style test of a name whose block never mentions that
        # name. Such a test selects code. In contrast, `#ifndef N` followed by `#define N 4` only
        # sets a default.
        self.switches: dict[str, Line] = {}
        self.definitions: dict[str, list[Definition]] = defaultdict(list)
        self.enumerators: set[str] = set()
        # `pastes` is true if a macro uses `##`, which can build names that the text does not show.
        self.pastes = False
        for name, text in files.items():
            lines = list(logical_lines(name, text))
            self._scan(lines)
            for body in _ENUM.findall("\n".join(line.text for line in lines)):
                self.enumerators.update(_IDENTIFIER.findall(body))

    def depends_on(self, name: str) -> bool:
        """Return whether the code reads the macro `name` or selects code by it.

        A macro that only gets a default value under `#ifndef` does not count as used.
        """
        return self.is_read(name) or name in self.switches

    def is_read(self, name: str) -> bool:
        """Return whether the code uses the value of `name`.

        The code may spell the name out, or build it from two halves with `##`.
        """
        if name in self.reads:
            return True
        halves = ((name[:cut], name[cut:]) for cut in range(1, len(name)))
        tails = (tail for head, tail in halves if head in self.reads)
        return self.pastes and any(tail in self.reads or tail.isdecimal() for tail in tails)

    def is_flag(self, name: str) -> bool:
        """Return whether the code only tests if `name` is defined, and never reads or sets it."""
        return name in self.switches and not self.is_read(name) and name not in self.definitions

    def _scan(self, lines: list[Line]) -> None:
        enclosing: _Nesting = []
        previous: Line | None = None
        for line in lines:
            match = _DIRECTIVE.fullmatch(line.text)
            keyword, rest = match.groups() if match else ("", line.text)
            if keyword in ("if", "ifdef", "ifndef"):
                enclosing.append(_Conditional(_known_undefined(keyword, rest)))
            elif keyword in ("elif", "else") and enclosing:
                enclosing[-1].undefined = None

            if keyword in ("if", "ifdef", "ifndef", "elif") and enclosing:
                self._note_condition(line, keyword, rest, enclosing)
            elif keyword in ("define", "undef"):
                self._note_definition(line, keyword, rest, enclosing)
            elif keyword == "endif" and enclosing:
                closed = enclosing.pop()
                for name in closed.tests.keys() - closed.mentioned:
                    self.switches.setdefault(name, closed.tests[name])
            # A test that is followed directly by `#error` only demands the macro. It selects no
            # code.
            elif keyword == "error" and enclosing:
                tests = enclosing[-1].tests
                enclosing[-1].mentioned.update(name for name in tests if tests[name] is previous)
            else:
                self._note_reads(line, rest, enclosing)
            previous = line

    def _note_condition(self, line: Line, keyword: str, rest: str, enclosing: _Nesting) -> None:
        expression = f"defined {rest}" if keyword in ("ifdef", "ifndef") else rest
        for name in _DEFINED.findall(expression):
            self.tested.add(name)
            enclosing[-1].tests.setdefault(name, line)
        for name in self._note_reads(line, _DEFINED.sub(" ", expression), enclosing):
            self.conditions.setdefault(name, line)

    def _note_definition(self, line: Line, keyword: str, rest: str, enclosing: _Nesting) -> None:
        if not (match := _IDENTIFIER.match(rest)):
            return
        name, value = match[0], rest[match.end() :].strip()
        is_default = any(conditional.undefined == name for conditional in enclosing)
        definition = Definition(line, value if keyword == "define" else None, is_default)
        self.definitions[name].append(definition)
        self.pastes |= "##" in value
        self._note_reads(line, value, enclosing)
        for conditional in enclosing:
            conditional.mentioned.add(name)

    def _note_reads(self, line: Line, text: str, enclosing: _Nesting) -> set[str]:
        names = set(_IDENTIFIER.findall(re.sub(r'"(?:\\.|[^"\\])*"', " ", text)))
        for name in names:
            self.reads[name].append(line)
        for conditional in enclosing:
            conditional.mentioned |= names
        return names


def logical_lines(file: str, text: str) -> Iterator[Line]:
    """Yield the non-empty lines of `text`, without comments.

    Lines that a backslash or a multi-line comment connects are joined, as the preprocessor does.
    """

    def without_comment(match: re.Match[str]) -> str:
        return " " + "\\\n" * match[0].count("\n") if match[0].startswith("/") else match[0]

    joined, first = "", 1
    for number, part in enumerate(_COMMENT_OR_STRING.sub(without_comment, text).split("\n"), 1):
        if not joined.strip():
            first = number
        joined += part.removesuffix("\\")
        if not part.endswith("\\"):
            if joined.strip():
                yield Line(file, first, joined)
            joined = ""


def _known_undefined(keyword: str, rest: str) -> str | None:
    """Return NAME for `#ifndef NAME` or `#if !defined(NAME)`, and None for other conditions."""
    if keyword == "ifndef":
        return rest.strip()
    match = re.fullmatch(rf"!\s*{_DEFINED.pattern}\s*", rest)
    return match[1] if match and keyword == "if" else None
