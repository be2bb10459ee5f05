"""Split C++ text into its declarations, without running the preprocessor.

This finds where each function, class and variable starts and ends. What a declaration means, and
whether it is valid, is left to the compiler.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

_COMMENT_OR_LITERAL = re.compile(
    r"//(?:\\\n|[^\n])*|/\*.*?\*/"
    r'|\b(?:u8|[uUL])?R"([^ ()\\\n]*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"'
    r"|\b\d[\w.']*|'(?:\\.|[^'\\\n])+'",  # A number is matched for its separators, as in 1'000.
    re.DOTALL,
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)(?:\\\r?\n|.)*", re.MULTILINE)
_SCOPE = re.compile(r"(?:(?:inline\s+)?namespace\b\s*([\w:]*)|extern)\s*\{")
_BETWEEN = re.compile(r"(?:[\s;})]|\b(?:public|protected|private)\s*:(?!:))*")
_ATTRIBUTE = r"\b(?:__(?!global__|device__|host__)\w+__|__declspec|alignas|decltype)\s*\(\)"
_TYPE_WORDS = re.compile(
    r"const|volatile|__restrict(__)?|struct|(un)?signed|char|short|int|long|float|double|bool|void"
)


@dataclass(frozen=True)
class Declaration:
    """One declaration in a file, in a namespace or in a class."""

    start: int  # This and `end` are positions in the file's text.
    end: int
    heading: str  # The code before the first block, with no comments, strings or directives.
    has_block: bool
    namespaces: tuple[str, ...]
    members: tuple["Declaration", ...] = ()

    @cached_property
    def outline(self) -> str:
        return _outline(self.heading)

    @property
    def is_function(self) -> bool:
        """Whether this declares a function. A variable such as `dim3 grid(4)` looks the same."""
        return _is_function(self.outline)

    @property
    def is_template(self) -> bool:
        return self.outline.startswith("template")

    @property
    def name(self) -> str:
        """The name that is declared, with no scope. It is "" if the declaration has none."""
        start = re.split(r"[(=\[;]|(?<!:):(?!:)", self.outline)[0]
        return "".join(re.findall(r"[A-Za-z_]\w*", start)[-1:])

    @property
    def qualified_name(self) -> str:
        return "::".join([*self.namespaces, self.name])

    def has(self, *words: str) -> bool:
        """Whether the heading has one of these words."""
        return not set(words).isdisjoint(re.findall(r"\w+", self.heading))

    def parameter_names(self) -> list[str]:
        """Return the names of a function's parameters. One that has no name gives ""."""
        opening = re.search(rf"\b{self.name}\s*(?:<[^()]*>\s*)?\(", self.heading)
        if not opening:
            return []
        inside = self.heading[opening.end() : _closing(self.heading, opening.end() - 1)]
        return [parameter_name(one) for one in split_list(inside) if one not in ("", "void")]

    def template_parameters(self) -> list[str]:
        """Return each parameter of a template as it is written, such as `int TILE = 16`."""
        return next(template_parameter_lists(self.heading), []) if self.is_template else []


def find_declarations(text: str, specifier_macros: Collection[str] = ()) -> list[Declaration]:
    """Return the declarations of a file in order. Those in a namespace are listed too.

    A line such as `REGISTER(scale)` is taken for a whole declaration, unless its macro is one of
    `specifier_macros`. Those expand to a part of the declaration that follows.
    """
    code = only_code(text)
    return list(_split(code, 0, len(code), (), specifier_macros))


def only_code(text: str) -> str:
    """Replace comments, strings and directives with spaces, so that every position stays the same.

    If each branch of an `#if` opens or closes the same block, only the first branch is kept.
    """
    code = _without_literals(text)
    parts, position = [], 0
    # For each open `#if`: how many blocks its branch has opened, and whether it is being left out.
    balances: list[int] = []
    hidden: list[bool] = []
    for directive in _DIRECTIVE.finditer(code):
        before, position = code[position : directive.start()], directive.end()
        parts += [_blank(before) if any(hidden) else before, _blank(directive[0])]
        opened = parts[-2].count("{") - parts[-2].count("}")
        balances = [balance + opened for balance in balances]
        if directive[1] in ("if", "ifdef", "ifndef"):
            balances.append(0)
            hidden.append(False)
        elif directive[1] in ("else", "elif") and balances:
            hidden[-1] = balances[-1] != 0
        elif directive[1] == "endif" and balances:
            del balances[-1], hidden[-1]
    return "".join([*parts, code[position:]])


def blanked(text: str) -> str:
    """Replace a declaration with spaces. Its macros and conditionals stay, for later code."""
    kept = ("define", "undef", "if", "ifdef", "ifndef", "elif", "else", "endif", "error", "line")
    parts, position = [], 0
    for directive in _DIRECTIVE.finditer(_without_literals(text)):
        if directive[1] in kept:
            line = text[directive.start() : directive.end()]
            # A comment that starts in the directive may end on a line that is blanked.
            line = re.sub(r"/\*(?!.*\*/).*", lambda comment: _blank(comment[0]), line)
            parts += [_blank(text[position : directive.start()]), line]
            position = directive.end()
    return "".join([*parts, _blank(text[position:])])


def macro_bodies(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name of each macro that the text defines, and the rest of its definition."""
    for directive in _DIRECTIVE.finditer(_without_literals(text)):
        if found := re.match(r"\s*#\s*define\s+(\w+)(.*)", directive[0], re.DOTALL):
            yield found[1], found[2]


def template_parameter_lists(code: str) -> Iterator[list[str]]:
    """Yield the parameters between the brackets of each `template <...>` in the code."""
    for opening in re.finditer(r"\btemplate\s*<", code):
        yield [one for one in split_list(code, opening.end()) if one]


def split_list(text: str, start: int = 0) -> list[str]:
    """Split a C++ list at the commas outside brackets. An unmatched bracket ends it."""
    items: list[str] = []
    opened: list[str] = []
    end = len(text)
    for mark in re.compile(r"->|[<>()\[\]{},]").finditer(text, start):
        sign, in_parentheses = mark[0], opened[-1:] not in ([], ["<"])
        if sign == "->" or (sign in "<>" and in_parentheses):
            continue
        if sign in "<([{":
            opened.append(sign)
        elif sign == "," and not opened:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
        elif sign != ",":
            if not opened:
                end = mark.start()
                break
            opened.pop()
    return [*items, text[start:end].strip()]


def _split(
    code: str, start: int, end: int, namespaces: tuple[str, ...], specifier_macros: Collection[str]
) -> Iterator[Declaration]:
    while (start := _skip_between(code, start, end)) < end:
        if scope := _SCOPE.match(code, start, end):
            close = min(_closing(code, scope.end() - 1), end)
            inner = (*namespaces, scope[1]) if scope[1] else namespaces
            yield from _split(code, scope.end(), close, inner, specifier_macros)
            start = close
            continue
        stop, block = _extent(code, start, end, specifier_macros)
        heading = code[start : stop if block is None else block]
        members: tuple[Declaration, ...] = ()
        if block is not None and _is_class(_outline(heading)):
            close = min(_closing(code, block), stop)
            members = tuple(_split(code, block + 1, close, namespaces, specifier_macros))
        yield Declaration(start, stop, heading, block is not None, namespaces, members)
        start = stop


def _skip_between(code: str, start: int, end: int) -> int:
    between = _BETWEEN.match(code, min(start, end), end)
    return between.end() if between else start


def _extent(
    code: str, start: int, end: int, specifier_macros: Collection[str]
) -> tuple[int, int | None]:
    """Return where the declaration at `start` ends, and where its first block opens, if any."""
    position, block = start, None
    while mark := re.compile(r"[({;]").search(code, position, end):
        if mark[0] == ";":
            return mark.end(), block
        position = min(_closing(code, mark.start()) + 1, end)
        if mark[0] == "(":
            macro = re.fullmatch(r"([A-Z][A-Z0-9_]+)\s*", code[start : mark.start()])
            ends_line = re.compile(r"[ \t\r]*\n\s*(?:\w|\Z)").match(code, position, end)
            if macro and ends_line and macro[1] not in specifier_macros:
                return position, None
            continue
        block = mark.start() if block is None else block
        # In a constructor, `: a{1}, b{2}` comes before the body.
        goes_on = re.compile(r"\s*[,{]").match(code, position, end)
        if _is_function(_outline(code[start:block])) and not goes_on:
            return position, block
    return end, block


def _closing(code: str, opening: int) -> int:
    """Return the position of the bracket that closes the one at `opening`, or the code's length."""
    depth = 0
    for mark in re.compile("[{}]" if code[opening] == "{" else "[()]").finditer(code, opening):
        depth += 1 if mark[0] == code[opening] else -1
        if not depth:
            return mark.start()
    return len(code)


def _outline(heading: str) -> str:
    """Empty a heading's brackets and drop its attributes, as in `template<> void scale()`."""
    outline = re.sub(r"\boperator\b\s*(?:\(\s*\)|[^\w\s(]+)?|\[\[.*?\]\]", _operator, heading)
    for innermost, mark in ((r"\([^()]*\)", "\1"), (r"<[^<>]*>", "\2")):
        while (shorter := re.sub(innermost, mark, outline)) != outline:
            outline = shorter
    outline = outline.replace("\1", "()").replace("\2", "<>")
    return " ".join(re.sub(_ATTRIBUTE, " ", outline).split())


def _operator(match: re.Match[str]) -> str:
    return "operator " if match[0].startswith("operator") else " "


def _is_function(outline: str) -> bool:
    return "(" in outline.partition("=")[0] and not re.match(r"typedef\b|using\b", outline)


def _is_class(outline: str) -> bool:
    return bool(re.match(r"(template ?<> ?|typedef )*(struct|class|union)\b[^(=]*$", outline))


def parameter_name(parameter: str) -> str:
    """Return TILE for `const int TILE = 16`, and "" for a parameter that has no name."""
    declared = parameter.partition("=")[0]
    if pointer_to_array := re.search(r"\(\s*\*[^()]*?(\w*)\s*\)\s*\[", declared):
        return pointer_to_array[1]
    # A type alone, such as `const Body *` or `geometry::Body`, does not end in a separate name.
    last = re.search(r"(.*[\s*&>.])([A-Za-z_]\w*)\s*(?:\[.*)?$", declared, re.DOTALL)
    if not last or _TYPE_WORDS.fullmatch(last[2]) or last[1].strip() in ("", "const", "struct"):
        return ""
    return last[2]


def _without_literals(text: str) -> str:
    return _COMMENT_OR_LITERAL.sub(lambda m: m[0] if m[0][0].isdigit() else _blank(m[0]), text)


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)
