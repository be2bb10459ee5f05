"""Find the fields of a struct by reading the source text, because no driver reports them.

This module finds only the names and the types as they are written. The caller asks the compiler
what a typedef or a macro in them means.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from runner.manifest.code.sources import without_comments

_ATTRIBUTE = r"\b(?:__attribute__|alignas)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_DECLARATOR = r"\b([A-Za-z_]\w*)\s*((?:\[[^\[\]]+\]\s*)*)"
_HOLDS_NO_DATA = r"\s*(static|using|typedef|friend|template|static_assert)\b"
_BODY = "{}"  # `_declarations` replaces each `{...}` block with this placeholder.


@dataclass(frozen=True)
class Field:
    """One data member of a struct, as the source text declares it."""

    name: str
    type: str
    lengths: tuple[str, ...]  # For `int a[2][N]`, the lengths are ("2", "N").
    body: str | None  # For a field like `struct { int id; } tag;`, this is the text in the braces.


def find_body(source: str, name: str) -> str | None:
    """Return the text between the braces of the struct `name`, or None if it is not found.

    `name` can be the struct's tag, or a typedef or `using` alias of the struct.
    """
    text = re.sub(_ATTRIBUTE, " ", without_comments(source))
    followed = set()
    while (name := _unqualified(name)) not in followed:
        followed.add(name)
        for start in re.finditer(r"\b(?:struct|class)\b\s*(\w*)\s*\{", text):
            end = block_end(text, start.end())
            aliases = re.findall(r"\w+", text[end:].partition(";")[0])
            is_typedef = text[: start.start()].rstrip().endswith("typedef")
            if name == start[1] or (is_typedef and name in aliases):
                return text[start.end() : end]
        word = re.escape(name)
        typedef_or_using = rf"\btypedef\s([^;{{}}]+)\s{word}\s*;|\busing\s+{word}\s*=([^;{{}}]+);"
        if alias := re.search(typedef_or_using, text):
            name = alias[1] or alias[2]
    return None


def fields(body: str) -> list[Field] | None:
    """Parse the fields from the body of a struct.

    Return None if a manifest cannot describe the struct, for example because it has a pointer, a
    bit field or a union.
    """
    if "#" in body:  # Only the preprocessor knows which fields there are.
        return None
    found = []
    for text, block in _declarations(re.sub(r"\b(public|protected|private)\s*:", " ", body)):
        if re.match(_HOLDS_NO_DATA, text) or _is_function(text):
            continue
        defines_type = re.match(rf"\s*(?:const\s+)?(struct|class|union|enum)\b[^=]*?{_BODY}", text)
        start = defines_type.end() if defines_type else 0
        rest = re.sub(rf"=[^,]*|{_BODY}", "", text[start:])  # This drops C++ default values.
        if not rest.strip():
            if defines_type and re.match(rf"\s*(struct|union)\s*{_BODY}", text):
                # The fields of an anonymous struct or union belong to the outer struct, which is
                # not supported.
                return None
            continue
        parts = re.fullmatch(rf"(.*?)((?:{_DECLARATOR},\s*)*{_DECLARATOR})", rest, re.DOTALL)
        if not parts or not re.fullmatch(r"[\w\s:<>,]*", parts[1]):
            return None
        kind = text[: start - len(_BODY)] if defines_type else parts[1]
        kind = " ".join(re.sub(r"\b(const|volatile)\b", " ", kind).split())
        if not kind or kind.startswith("union") or kind.endswith(":"):
            return None
        inner = block if defines_type and defines_type[1] != "enum" else None
        for name, brackets in re.findall(_DECLARATOR, parts[2]):
            lengths = tuple(map(str.strip, re.findall(r"\[(.*?)\]", brackets, re.DOTALL)))
            found.append(Field(name, kind, lengths, inner))
    return found or None


def _declarations(body: str) -> Iterator[tuple[str, str | None]]:
    """Split a struct's body into declarations.

    Yield each one's text with every block replaced by `{}`, and the content of its first block.
    """
    text, block, position = "", None, 0
    while mark := re.compile("[;{]").search(body, position):
        text += body[position : mark.start()]
        position = mark.end()
        if mark[0] == "{":
            end = block_end(body, position)
            block = body[position:end] if block is None else block
            text, position = text + _BODY, end + 1
        if mark[0] == ";" or _is_function(text):
            yield text, block
            text, block = "", None


def _is_function(text: str) -> bool:
    before_value = re.sub(r"\[[^\[\]]*\]", "", text).partition("=")[0]
    return bool(re.search(r"\(|\boperator\b", before_value))


def block_end(text: str, start: int) -> int:
    """Return the position of the `}` that closes the block whose content begins at `start`.

    If the block is never closed, return the length of `text`.
    """
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return len(text)


def _unqualified(name: str) -> str:
    """Reduce `const struct Point`, `geometry::Point` or `Point<float>` to `Point`."""
    words = re.findall(r"\w+", name.partition("<")[0])
    return str(words[-1]) if words else ""
