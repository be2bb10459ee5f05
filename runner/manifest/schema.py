"""The fields of a manifest, with one variant's overrides already merged in."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from runner.manifest import formula
from runner.manifest.arguments import Argument, DeclaredTolerance
from runner.manifest.fields import (
    FUNCTION,
    Formula,
    Identifier,
    LocalSize,
    Section,
    Several,
    Sides,
    Text,
)

Choices = Annotated[Several[int | float | str], Field(min_length=1)]
Range = Annotated[Sides, Field(max_length=3)]


class Counting(Section):
    """A second build, with `define` set, whose extra last argument tallies the work done."""

    define: Identifier
    type: Literal["uint", "ulong"] = "uint"
    shape: Sides = ("1",)


class Stage(Section):
    """One launch of a pipeline, or with `times`, a loop over further `stages`."""

    entry: Identifier | None = None
    name: Identifier | None = None
    """What its time is called; by default its entry."""
    args: Several[Identifier] = ()
    """Names from the manifest's `args`, in this kernel's order."""
    global_size: Range | None = None
    global_offset: Range | None = None
    """The first global id on each side; by default 0."""
    local_size: LocalSize = None
    times: Formula | None = None
    index: Identifier = "step"
    """The name under which formulas see the loop's turn, from 0."""
    stages: tuple["Stage", ...] = ()

    @model_validator(mode="after")
    def _launch_or_loop(self) -> Self:
        loop = self.model_fields_set & {"times", "index", "stages"}
        if loop and not (self.times and self.stages and loop == self.model_fields_set):
            raise ValueError("a loop has `times`, `stages`, and at most an `index` besides")
        if not loop and not (self.entry and self.global_size):
            raise ValueError("a stage needs an entry, its args and a global_size")
        return self

    def walk(self) -> Iterator["Stage"]:
        yield self
        for stage in self.stages:
            yield from stage.walk()


class Tuned(Section):
    """Defaults for some devices and sizes."""

    devices: Several[Text] = ()
    """gpu, cpu, or part of a device's or platform's name. One of them must suit."""
    when: Formula | None = None
    """Over the dims, `itemsize` and the device's names."""
    params: dict[Identifier, int | float | str] = Field(default_factory=dict)
    local_size: Sides | None = None


class KernelSpec(Section):
    name: Text | None = None
    """By default, the manifest's file name without its ending."""
    source: Annotated[Several[Text], Field(min_length=1)]
    """One file, or several that are concatenated. Paths are relative to the manifest."""
    entry: Identifier | None = None
    """The kernel function; by default the source's only one."""
    include_dirs: Several[Text] = ()
    options: Several[Text] = ()
    """Build options."""
    devices: Several[Literal["gpu", "cpu"]] = ()
    """The kinds of device on which this variant can be the default."""
    dims: Annotated[Several[Identifier], Field(min_length=1)]
    """The names that `size` fills, in order."""
    size: Text | None = None
    params: dict[Identifier, Choices] = Field(default_factory=dict)
    """Sweepable macros, each with its default first."""
    tunables: Several[Identifier] | None = None
    """The params that `tune` searches; by default those that leave the problem the same."""
    tuned: tuple[Tuned, ...] = ()
    """The first row that suits a point replaces the defaults of `params` and `local_size`."""
    let: dict[Identifier, Formula] = Field(default_factory=dict)
    """Names for formulas. Each can use those before it."""
    defines: dict[Identifier, Formula | None] = Field(default_factory=dict)
    """Macros from formulas. One with no value is 1."""
    constraints: Several[Formula] = ()
    """A false one skips the point."""
    structs: dict[Identifier, dict[Identifier, str]] = Field(default_factory=dict)
    """Each struct's fields and their types, such as float4 or int[3]."""
    args: dict[Identifier, Argument]
    """In the kernel's order."""
    global_size: Range | None = None
    global_offset: Range | None = None
    """The first global id on each side; by default 0. In a pipeline, each stage has its own."""
    local_size: LocalSize = None
    stages: tuple[Stage, ...] = ()
    """A pipeline, in place of `entry` and `global_size`."""
    round_up: bool = True
    """Whether global_size grows to a multiple of local_size. If not, such sizes are skipped."""
    flops: Formula | None = None
    """Counted from the algorithm, not from the code."""
    bytes: Formula | None = None
    """By default, each `in` and `out` once and each `inout` twice."""
    items: Formula | None = None
    repeats: Identifier | None = None
    """The param that repeats the work inside the kernel."""
    counting: Counting | None = None
    ceiling_factor: Formula = "1"
    """Multiplies the arithmetic ceiling, for matrix units."""
    reference: dict[Identifier, Text] | str | None = None
    """A NumPy expression for each output, or file.py:function."""
    check: str | None = None
    """A file.py:function that judges the outputs, in place of the reference."""
    tolerance: DeclaredTolerance = None
    """A relative one, or {rtol: R, atol: A}."""

    @field_validator("size", mode="before", json_schema_input_type=str | float | list[str | int])
    @classmethod
    def _list_is_a_shape(cls, size: Any) -> Any:
        return f"[{','.join(map(str, size))}]" if isinstance(size, list) else size

    @field_validator(
        "defines", mode="before", json_schema_input_type=dict[str, Any] | list[str] | str
    )
    @classmethod
    def _names_alone(cls, defines: Any) -> Any:
        names = [defines] if isinstance(defines, str) else defines
        return dict.fromkeys(map(str, names)) if isinstance(names, list) else defines

    @field_validator("tuned", mode="before", json_schema_input_type=list[Tuned] | Tuned)
    @classmethod
    def _one_row(cls, rows: Any) -> Any:
        return [rows] if isinstance(rows, dict) else rows

    @field_validator("reference", "check")
    @classmethod
    def _names_a_function(cls, value: Any) -> Any:
        if isinstance(value, str) and not FUNCTION.fullmatch(value):
            raise ValueError(
                f"'{value}' is not file.py:function. "
                "An expression goes under its output's name: reference: {y: a * x}"
            )
        return value

    @property
    def outputs(self) -> list[str]:
        return [name for name, arg in self.args.items() if arg.role in ("out", "inout")]

    def names_behind(self, text: str) -> frozenset[str]:
        """The names that a formula reads, directly or through `let`."""
        names = formula.names_in(text)
        for name, definition in reversed(self.let.items()):
            names |= formula.names_in(definition) if name in names else frozenset()
        return names

    @cached_property
    def pipeline(self) -> tuple[Stage, ...]:
        """The stages; a single kernel is a pipeline of one."""
        own = {
            "entry": self.entry,
            "args": tuple(self.args),
            "global_size": self.global_size,
            "global_offset": self.global_offset,
        }
        return self.stages or (Stage.model_construct(None, **own),)

    @cached_property
    def all_stages(self) -> tuple[Stage, ...]:
        return tuple(inner for stage in self.pipeline for inner in stage.walk())

    @property
    def default_local_size(self) -> tuple[str, ...] | None:
        """The work-group that `local_size=` replaces: the top-level one, or the first stage's."""
        return self.local_size or next(s.local_size for s in self.all_stages if not s.times)

    @property
    def rank(self) -> int:
        first = next(stage.global_size for stage in self.all_stages if not stage.times)
        return len(self.default_local_size or first or ())
