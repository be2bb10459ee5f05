"""Write the first manifest of a source file, with every guess marked.

Guess from a source's text what its signature does not say.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from runner import locations
from runner.manifest.code.sources import without_comments
from runner.manifest.signature import Interface, Parameter, Signature
from runner.manifest.types import element_type

SCHEMA = locations.CONF / "manifest.schema.json"
SIZES = {1: "64k", 2: "256", 3: "32"}  # by the rank of the range
LOCAL_SIZES = {1: (64,), 2: (8, 8), 3: (4, 4, 4)}


@dataclass(frozen=True)
class Draft:
    """A manifest's text, from what the compiler said and what the source's text suggests."""

    build: dict[str, list[str]]  # the fields `source`, `include_dirs` and `options`
    code: str  # of the sources and their headers
    interface: Interface
    whole_outputs: bool = True  # whether a buffer that is only assigned to gets role `out`

    def text(self) -> str:
        return "\n".join(self._lines()) + "\n"

    def _lines(self) -> Iterator[str]:
        yield f"# yaml-language-server: $schema={SCHEMA.as_uri()}"
        yield "# Types and their order come from the compiler. Check each line marked GUESS."
        yield from self._build_fields()
        yield "dims: [n] # GUESS: one size for everything. size=640x480 would fill [w, h]"
        if self.interface.macros:
            yield "params: # macros that the source needs; list more values to sweep or tune them"
            yield from (
                f"  {name}: [{json.dumps(value)}] # GUESS"
                for name, value in self.interface.macros.items()
            )
        if structs := self.interface.structs:
            yield "structs:"
            yield from (f"  {name}: {json.dumps(fields)}" for name, fields in structs.items())
        if len(self.interface.signatures) == 1:
            yield from self._kernel(self.interface.signatures[0])
            return
        yield "variants: # one for each kernel. If they run in turn, make them `stages`"
        for signature in self.interface.signatures:
            yield f"  {signature.entry}:"
            yield f"    entry: {signature.entry}"
            yield from (f"    {line}" for line in self._kernel(signature))

    def _build_fields(self) -> Iterator[str]:
        fields = dict(self.build)
        if standard := self.interface.standard:
            fields["options"] = [f"-cl-std={standard}", *fields["options"]]
        for name, values in fields.items():
            if values:
                value = values[0] if len(values) == 1 else values
                yield f"{name}: {json.dumps(value, ensure_ascii=False)}"

    def _kernel(self, signature: Signature) -> Iterator[str]:
        text = body(self.code, signature.entry)
        required = signature.required_local_size or (1,)
        rank = max(guess_rank(text), *(dim + 1 for dim, side in enumerate(required) if side > 1), 1)
        # A 1-D kernel that computes `row * n + column` reads a matrix.
        buffer_rank = max(rank, 1 + indexes_rows(text, signature))
        sides = ", ".join(["n"] * rank)
        yield f"size: {SIZES[buffer_rank]} # GUESS"
        yield "args:" if signature.parameters else "args: {}"
        outputs = []
        for parameter in signature.parameters:
            role = guess_role(parameter, text)
            role = "inout" if role == "out" and not self.whole_outputs else role
            outputs += [parameter.name] * (parameter.space in ("global", "image") and role != "in")
            yield f"  {parameter.name}: {self._argument(parameter, role, buffer_rank)}"
        yield f"global_size: [{sides}] # GUESS"
        if signature.required_local_size:
            yield f"local_size: {list(required[:rank])} # the kernel requires it"
        else:
            tile = next(
                (name for name, value in self.interface.macros.items() if isinstance(value, int)),
                None,
            )
            local = [tile] * rank if tile and rank < 3 and "local" in text else LOCAL_SIZES[rank]
            yield f"local_size: [{', '.join(map(str, local))}] # GUESS"
        if has_bounds_test(text, signature):
            yield "round_up: true # GUESS: it seems to test its bounds, so every size can run"
        else:
            yield "round_up: false # GUESS: with a bounds test, true allows every size"
        yield "# flops: 2 * n # Count them from the algorithm, for GFLOPS."
        yield "# reference: # A NumPy expression for each output, or figures are unverified."
        yield from (f"#   {name}: ..." for name in outputs)

    def _argument(self, parameter: Parameter, role: str, rank: int) -> str:
        kind = "uchar" if parameter.type == "void" else parameter.type
        if parameter.space == "sampler":
            return "{type: sampler_t, addressing: clamp_to_edge, filter: nearest} # GUESS"
        if parameter.space == "private":
            return f"{{type: {kind}, value: {self._value(parameter.type)}}} # GUESS: the value"
        if parameter.space == "image":
            fields = f"type: {kind}, pixel: float4, shape: [n, n], role: {role}"
            return f"{{{fields}}} # GUESS: pixel and shape"
        if parameter.space == "local":
            fields = f"type: {kind}, shape: [local_x * local_y * local_z], role: local"
            return f"{{{fields}}} # GUESS: the shape"
        shape = "1024" if parameter.space == "constant" else ", ".join(["n"] * rank)
        return f"{{type: {kind}, shape: [{shape}], role: {role}}} # GUESS: shape and role"

    def _value(self, kind: str) -> str:
        if fields := self.interface.structs.get(kind):
            values = (
                f"{name}: {self._value(text.partition('[')[0])}" for name, text in fields.items()
            )
            return f"{{{', '.join(values)}}}"
        number = element_type(kind, "float").dtype
        return "1.5" if number.kind == "f" else "n" if number.itemsize >= 4 else "1"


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


def guess_rank(text: str) -> int:
    used = re.findall(r"get_(?:global|local|group)_id\s*\(\s*([012])\s*\)", text)
    return 1 + int(max(used, default=0))


def guess_role(parameter: Parameter, text: str) -> str:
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
