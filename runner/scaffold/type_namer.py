"""Give the types of a kernel's parameters the names that a manifest uses, for `init`."""

import re
from dataclasses import replace
from typing import Protocol

from runner import locations
from runner.errors import UserError
from runner.manifest.signature import Parameter
from runner.manifest.types import canonical, is_builtin, stored_as
from runner.scaffold import struct_text


class Introspector(Protocol):
    """Asks a back end's compiler about types. `alias` is text that names a type to the compiler."""

    def builtin_type(self, alias: str) -> str | None:
        """Return the scalar or vector type behind `alias`, or None for any other type."""

    def field_type(self, alias: str, field: str, rank: int) -> str:
        """Return text for the type of a struct's field, after it is indexed `rank` times."""

    def lengths(self, alias: str, field: str, rank: int) -> list[int]:
        """Return the lengths of a struct's array field."""


class TypeNamer:
    """Names the types of one source, and collects its structs."""

    def __init__(self, code: str, introspector: Introspector, build_error: type[Exception]) -> None:
        """`introspector` raises `build_error` if a question does not compile."""
        self._build_error = build_error
        self._code = code
        self._introspector = introspector
        # This maps the C text of a struct's type to the struct's name in the manifest.
        self._names: dict[str, str] = {}
        self.structs: dict[str, dict[str, str]] = {}

    def resolved(self, parameter: Parameter, alias: str | None = None) -> Parameter:
        """Return the parameter with its type named as in a manifest.

        `alias` is C++ text for the type. Pass it if the compiler would not understand the type's
        own name outside the kernel.
        """
        written = stored_as(parameter.type)
        if is_builtin(written) or written == "void" or parameter.space in ("image", "sampler"):
            return replace(parameter, type=written)
        body = struct_text.find_body(self._code, written)
        return replace(parameter, type=self._name(alias or written, written, body, parameter.name))

    def _name(self, c_text: str, written: str, body: str | None, owner: str) -> str:
        """Return the manifest's name for a type, and add the type to `structs` if it is a struct.

        `c_text` names the type to the compiler, and `written` is its name in the source. `body` is
        the text between a struct's braces. `owner` is the parameter or field that has this type.
        """
        if c_text in self._names:
            return self._names[c_text]
        if body is None and (builtin := self._introspector.builtin_type(c_text)):
            return builtin
        try:
            fields = {
                field.name: self._field(c_text, field, f"{owner}.{field.name}")
                for field in struct_text.fields(body or "") or ()
            }
        except self._build_error:
            fields = {}
        if not fields:
            raise UserError(
                f"init cannot read the type {written} of {owner}. A struct may hold numbers, "
                "vectors, arrays and other structs, but no pointer, union, bit field, base class "
                f"or #if. Write this manifest yourself; {locations.DOCS}/manifest.md shows how."
            )
        words = [word for word in re.findall(r"\w+", written) if word not in ("struct", "class")]
        name = "_".join(words) or owner.replace(".", "_")
        # A different struct in another scope already has this name.
        while self.structs.get(name, fields) != fields:
            name += "_"
        self.structs[name], self._names[c_text] = fields, name
        return name

    def _field(self, struct: str, field: struct_text.Field, owner: str) -> str:
        """Return a field's type as a manifest writes it, such as `float[3]`."""
        kind, rank = canonical(field.type), len(field.lengths)
        if not is_builtin(kind):
            body = field.body or struct_text.find_body(self._code, field.type)
            kind = self._name(
                self._introspector.field_type(struct, field.name, rank), field.type, body, owner
            )
        lengths: tuple[object, ...] = field.lengths
        if not all(re.fullmatch(r"[1-9]\d*", length) for length in field.lengths):
            lengths = tuple(self._introspector.lengths(struct, field.name, rank))
        return kind + "".join(f"[{length}]" for length in lengths)
