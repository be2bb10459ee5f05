"""How a kernel's code uses macros: where it reads, tests and defines each.

This reads every line, and evaluates no condition. Where it matters which branch is taken,
`measure.macro_check` asks the compiler.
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
    """One logical line of a source or header, without its comments."""

    file: str
    number: int
    text: str

    def __str__(self) -> str:
        return f"`{' '.join(self.text.split())}` ({self.file}, line {self.number})"


@dataclass(frozen=True)
class Definition:
    """A `#define`, or with no value an `#undef`."""

    line: Line
    value: str | None
    is_default: bool  # inside `#ifndef NAME`, so that a value from outside wins


@dataclass
class _Conditional:
    """An `#if` whose `#endif` has not been reached."""

    undefined: str | None  # the macro that is known not to be defined in the current branch
    tests: dict[str, Line] = field(default_factory=dict)  # of whether a macro is defined
    mentioned: set[str] = field(default_factory=set)  # read or defined, up to the `#endif`


class MacroUses:
    """What a variant's files do with each name. It belongs to that variant's `Sources`."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self.reads: dict[str, list[Line]] = defaultdict(list)  # every use of a name's value
        self.conditions: dict[str, Line] = {}  # the first `#if` that reads the value
        self.tested: set[str] = set()  # by `#ifdef`, `#ifndef` or `defined`
        # The first such test that chooses between branches, and does not just guard the value.
        self.switches: dict[str, Line] = {}
        self.definitions: dict[str, list[Definition]] = defaultdict(list)
        self.enumerators: set[str] = set()
        self.pastes = False  # whether `##` builds names that are nowhere spelled out
        for name, text in files.items():
            lines = list(logical_lines(name, text))
            self._scan(lines)
            for body in _ENUM.findall("\n".join(line.text for line in lines)):
                self.enumerators.update(_IDENTIFIER.findall(body))

    def depends_on(self, name: str) -> bool:
        """To give a macro a default with `#ifndef` is not yet to use it."""
        return self.is_read(name) or name in self.switches

    def is_read(self, name: str) -> bool:
        """Directly, or by pasting two halves of the name together with `##`."""
        halves = ((name[:cut], name[cut:]) for cut in range(1, len(name)))
        return name in self.reads or (
            self.pastes
            and any(
                head in self.reads and (tail in self.reads or tail.isdecimal())
                for head, tail in halves
            )
        )

    def is_flag(self, name: str) -> bool:
        """Whether all that counts is that the macro is defined, and the code never defines it."""
        return name in self.switches and not self.is_read(name) and name not in self.definitions

    def _scan(self, lines: list[Line]) -> None:
        enclosing: list[_Conditional] = []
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
            elif keyword == "error" and enclosing:  # A test that only leads here is no switch.
                tests = enclosing[-1].tests
                enclosing[-1].mentioned.update(name for name in tests if tests[name] is previous)
            else:
                self._note_reads(line, rest, enclosing)
            previous = line

    def _note_condition(
        self, line: Line, keyword: str, rest: str, enclosing: list[_Conditional]
    ) -> None:
        expression = f"defined {rest}" if keyword in ("ifdef", "ifndef") else rest
        for name in _DEFINED.findall(expression):
            self.tested.add(name)
            enclosing[-1].tests.setdefault(name, line)
        for name in self._note_reads(line, _DEFINED.sub(" ", expression), enclosing):
            self.conditions.setdefault(name, line)

    def _note_definition(
        self, line: Line, keyword: str, rest: str, enclosing: list[_Conditional]
    ) -> None:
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

    def _note_reads(self, line: Line, text: str, enclosing: list[_Conditional]) -> set[str]:
        names = set(_IDENTIFIER.findall(re.sub(r'"(?:\\.|[^"\\])*"', " ", text)))
        for name in names:
            self.reads[name].append(line)
        for conditional in enclosing:
            conditional.mentioned |= names
        return names


def logical_lines(file: str, text: str) -> Iterator[Line]:
    """The lines that hold code, with those that a backslash or a comment continues joined."""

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
    if keyword == "ifndef":
        return rest.strip()
    match = re.fullmatch(rf"!\s*{_DEFINED.pattern}\s*", rest)
    return match[1] if match and keyword == "if" else None
