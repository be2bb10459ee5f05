"""Write the text of a first manifest for a kernel, with every guess marked GUESS.

The compiler reports the arguments and their types. The rest, such as each buffer's role and the
number of dimensions, is guessed by searching the source text.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from runner import locations
from runner.manifest.code.sources import without_comments
from runner.manifest.signature import Interface, Parameter, Signature, function_name
from runner.manifest.types import element_type, is_float
from runner.scaffold.struct_text import block_end

SCHEMA = locations.CONF / "manifest.schema.json"
# These three tables give the defaults for a kernel with 1, 2 or 3 dimensions.
SIZES = {1: "64k", 2: "256", 3: "32"}
SIDES = {1: "n", 2: "n, n", 3: "n, n, n"}
LOCAL_SIZES = {1: (64,), 2: (8, 8), 3: (4, 4, 4)}
_INDEX = r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]"  # This matches an index such as [i] or [rows[i] + 1].


@dataclass(frozen=True)
class Draft:
    """The facts from which `init` writes a manifest. `text` returns the manifest as YAML."""

    # These are the manifest's fields `source`, `include_dirs` and `options`.
    build: dict[str, list[str]]
    code: str  # This is the text of the source files and their headers.
    interface: Interface
    # If this is false, a buffer that the kernel only writes gets the role `inout` and not `out`.
    # That suits a kernel that writes only part of the buffer.
    whole_outputs: bool = True

    def text(self) -> str:
        return "\n".join(self._lines()) + "\n"

    def _lines(self) -> Iterator[str]:
        yield f"# yaml-language-server: $schema={SCHEMA.as_uri()}"
        yield "# Types and their order come from the compiler. Check each line marked GUESS."
        yield from self._build_fields()
        yield "dims: [n] # GUESS: one size for everything. size=640x480 would fill [w, h]"
        if self.interface.macros:
            yield "params: # macros that the source needs; list more values to sweep or tune them"
            for name, value in self.interface.macros.items():
                yield f"  {name}: [{json.dumps(value)}] # GUESS"
        if structs := self.interface.structs:
            yield "structs:"
            yield from (f"  {name}: {json.dumps(fields)}" for name, fields in structs.items())
        if len(self.interface.signatures) == 1:
            (signature,) = self.interface.signatures
            if "<" in signature.entry:
                yield _entry_line(signature)
            yield from self._kernel(signature)
            return
        yield "variants: # one for each kernel. If they run one after another, make them `stages`"
        names = [function_name(signature.entry) for signature in self.interface.signatures]
        for name, signature in zip(names, self.interface.signatures, strict=True):
            whole = "_".join(re.findall(r"\w+", signature.entry))
            yield f"  {name if names.count(name) == 1 else whole}:"
            yield f"    {_entry_line(signature)}"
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
        """Yield the manifest's lines for one kernel function."""
        text = kernel_body(self.code, function_name(signature.entry))
        required = signature.required_local_size or (1,)
        rank = max(guess_rank(text), *(dim + 1 for dim, side in enumerate(required) if side > 1), 1)
        # A 1-D kernel that computes `row * n + column` reads a matrix.
        buffer_rank = max(rank, 2) if indexes_rows(text, signature) else rank
        yield f"size: {SIZES[buffer_rank]} # GUESS"
        yield "args:" if signature.parameters else "args: {}"
        outputs = []
        for parameter in signature.parameters:
            role = guess_role(parameter, text)
            role = "inout" if role == "out" and not self.whole_outputs else role
            if parameter.space in ("global", "image") and role != "in":
                outputs.append(parameter.name)
            yield f"  {parameter.name}: {self._argument(parameter, role, buffer_rank)}"
        yield f"global_size: [{SIDES[rank]}] # GUESS"
        if signature.required_local_size:
            yield f"local_size: {list(required[:rank])} # the kernel requires it"
        else:
            macros = self.interface.macros.items()
            tile = next((name for name, value in macros if isinstance(value, int)), None)
            has_tile = tile and rank < 3 and re.search("local|__shared__", text)
            local = [tile] * rank if has_tile else LOCAL_SIZES[rank]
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
        shape = "1024" if parameter.space == "constant" else SIDES[rank]
        return f"{{type: {kind}, shape: [{shape}], role: {role}}} # GUESS: shape and role"

    def _value(self, kind: str) -> str:
        """Return a plausible `value` for a scalar or struct argument of the type `kind`."""
        if fields := self.interface.structs.get(kind):
            types = {name: text.partition("[")[0] for name, text in fields.items()}
            values = (f"{name}: {self._value(element)}" for name, element in types.items())
            return f"{{{', '.join(values)}}}"
        number = element_type(kind, "float").dtype
        if is_float(number):
            return "1.5"
        return "n" if number.itemsize >= 4 else "1"  # A char or a short might not hold n.


def _entry_line(signature: Signature) -> str:
    is_instance = "<" in signature.entry
    return f"entry: {signature.entry}{' # GUESS: the arguments' if is_instance else ''}"


def kernel_body(source: str, entry: str) -> str:
    """Return the body of the kernel function `entry`.

    If the function cannot be found, for example because a macro defines it, return the whole
    source.
    """
    text = without_comments(source)
    start = re.search(rf"\b{entry}\s*\([^{{;]*\{{", text)
    if start and (end := block_end(text, start.end())) < len(text):
        return text[start.end() : end]
    return text


def guess_rank(text: str) -> int:
    """Guess a kernel's number of dimensions from `get_global_id(1)` or `blockIdx.y` in it."""
    used = re.findall(r"get_(?:global|local|group)_id\s*\(\s*([012])\s*\)", text)
    used += [str("xyz".index(axis)) for axis in re.findall(r"(?:block|thread)Idx\.([xyz])", text)]
    return 1 + int(max(used, default=0))


def guess_role(parameter: Parameter, text: str) -> str:
    """Guess a buffer's role from how `text`, the kernel's body, reads and writes it."""
    if parameter.space == "local":
        return "local"
    if parameter.read_only or parameter.space == "image":
        return "in" if parameter.read_only else "out"
    name = rf"(?<![\w.]){parameter.name}\b"
    element = rf"{name}\s*{_INDEX}(?:\.\w+)*\s*"
    uses = len(re.findall(name, text))
    indexed = len(re.findall(rf"(?<![&+-]){element}(?![-+*/|&^]=|\+\+|--|<<=|>>=)(?=[^\s.])", text))
    assigned = len(re.findall(rf"{element}=(?!=)", text))
    # A use that is not a plain x[i] updates the buffer in place or passes its address on.
    if indexed < uses or assigned not in (0, uses):
        return "inout"
    return "out" if assigned else "in"


def has_bounds_test(text: str, signature: Signature) -> bool:
    """Return whether the kernel tests against an integer argument, as in `if (i < n)`."""
    counts = "|".join(_integer_arguments(signature)) or "(?!)"
    return bool(re.search(rf"\bif\s*\([^;{{]*[<>]=?\s*\(?\s*({counts})\b", text))


def _integer_arguments(signature: Signature) -> list[str]:
    scalars = (one for one in signature.parameters if one.space == "private")
    return [one.name for one in scalars if one.type.endswith(("int", "long"))]


def indexes_rows(text: str, signature: Signature) -> bool:
    """Return whether an array index multiplies by an integer argument, as in `a[i * n + j]`."""
    indices = " ".join(re.findall(_INDEX, text))
    names = _integer_arguments(signature)
    return any(re.search(rf"\*\s*{name}\b|\b{name}\s*\*", indices) for name in names)
