"""Guess from a source's text what its signature does not say."""

import re

from runner.manifest.signature import Parameter, Signature
from runner.manifest.sources import without_comments

_INDEX = r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]"


def body(source: str, entry: str) -> str:
    """The text of one kernel, or the whole source if a macro hides where it is."""
    text = without_comments(source)
    start = re.search(rf"\b{entry}\s*\([^{{;]*\{{", text)
    if not start:
        return text
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start.end()):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[start.end() : brace.start()]
    return text


def rank(text: str) -> int:
    used = re.findall(r"get_(?:global|local|group)_id\s*\(\s*([012])\s*\)", text)
    return 1 + int(max(used, default=0))


def role(parameter: Parameter, text: str) -> str:
    if parameter.space == "local":
        return "local"
    if parameter.read_only or parameter.space == "image":
        return "in" if parameter.read_only else "out"
    name = rf"(?<![\w.]){parameter.name}\b"
    element = rf"{name}\s*{_INDEX}(?:\.\w+)*\s*"
    uses = len(re.findall(name, text))
    indexed = len(re.findall(rf"(?<![&+-]){element}(?![-+*/|&^]=|\+\+|--|<<=|>>=)(?=[^\s.])", text))
    assigned = len(re.findall(rf"{element}=(?!=)", text))
    if indexed < uses:  # It is updated, or its address goes elsewhere.
        return "inout"
    return "in" if not assigned else "out" if assigned == uses else "inout"


def has_bounds_test(text: str, signature: Signature) -> bool:
    counts = "|".join(_counts(signature)) or "(?!)"
    return bool(re.search(rf"\bif\s*\([^;{{]*[<>]=?\s*\(?\s*({counts})\b", text))


def _counts(signature: Signature) -> list[str]:
    scalars = (one for one in signature.parameters if one.space == "private")
    return [one.name for one in scalars if one.type.endswith(("int", "long"))]


def indexes_rows(text: str, signature: Signature) -> bool:
    """Whether an index multiplies by an integer argument, as `a[i * n + j]` does."""
    indices = " ".join(re.findall(_INDEX, text))
    return any(re.search(rf"\*\s*{name}\b|\b{name}\s*\*", indices) for name in _counts(signature))
