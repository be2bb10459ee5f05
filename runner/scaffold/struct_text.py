"""Find a struct's fields in a source's text. No driver lists them.

The text gives the fields' names. What a typedef or a macro in them means is left to the compiler.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from runner.manifest.code.sources import without_comments

_ATTRIBUTE = r"\b(?:__attribute__|alignas)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_DECLARATOR = r"\b([A-Za-z_]\w*)\s*((?:\[[^\[\]]+\]\s*)*)"
_HOLDS_NO_DATA = r"\s*(static|using|typedef|friend|template|static_assert)\b"
_BODY = "{}"  # stands for a block in a declaration's text


@dataclass(frozen=True)
class Field:
    """One data member of a struct, as it is written."""

    name: str
    type: str
    lengths: tuple[str, ...]  # the text between each pair of brackets
    body: str | None  # of a struct that is defined in place


def find_body(source: str, name: str) -> str | None:
    """The text between the braces of the struct `name`, which may be a tag or a typedef."""
    text = re.sub(_ATTRIBUTE, " ", without_comments(source))
    followed = set()
    while (name := _unqualified(name)) not in followed:
        followed.add(name)
        for start in re.finditer(r"\b(?:struct|class)\b\s*(\w*)\s*\{", text):
            end = _block_end(text, start.end())
            aliases = re.findall(r"\w+", text[end:].partition(";")[0])
            is_typedef = text[: start.start()].rstrip().endswith("typedef")
            if name == start[1] or (is_typedef and name in aliases):
                return text[start.end() : end]
        word = re.escape(name)
        alias = re.search(
            rf"\btypedef\s([^;{{}}]+)\s{word}\s*;|\busing\s+{word}\s*=([^;{{}}]+);", text
        )
        if alias:
            name = alias[1] or alias[2]
    return None


def fields(body: str) -> list[Field] | None:
    """None if a manifest cannot describe one: a pointer, a bit field or a union."""
    if "#" in body:  # Only the preprocessor knows which fields there are.
        return None
    found = []
    for text, block in _declarations(re.sub(r"\b(public|protected|private)\s*:", " ", body)):
        if re.match(_HOLDS_NO_DATA, text) or _is_function(text):
            continue
        defines_type = re.match(rf"\s*(?:const\s+)?(struct|class|union|enum)\b[^=]*?{_BODY}", text)
        start = defines_type.end() if defines_type else 0
        rest = re.sub(rf"=[^,]*|{_BODY}", "", text[start:])  # without C++'s default values
        if not rest.strip():
            if defines_type and re.match(rf"\s*(struct|union)\s*{_BODY}", text):
                return None  # Its fields belong to the outer struct.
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
    """Each declaration's text with its blocks emptied, and the content of its first block."""
    text, block, position = "", None, 0
    while mark := re.compile("[;{]").search(body, position):
        text += body[position : mark.start()]
        position = mark.end()
        if mark[0] == "{":
            end = _block_end(body, position)
            block = body[position:end] if block is None else block
            text, position = text + _BODY, end + 1
        if mark[0] == ";" or _is_function(text):
            yield text, block
            text, block = "", None


def _is_function(text: str) -> bool:
    before_value = re.sub(r"\[[^\[\]]*\]", "", text).partition("=")[0]
    return bool(re.search(r"\(|\boperator\b", before_value))


def _block_end(text: str, start: int) -> int:
    """The position of the brace that closes the block whose content begins at `start`."""
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return len(text)


def _unqualified(name: str) -> str:
    """`Point` for `const struct Point`, `geometry::Point` and `Point<float>`."""
    words = re.findall(r"\w+", name.partition("<")[0])
    return str(words[-1]) if words else ""
