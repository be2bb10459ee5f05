"""The fields of a manifest, as pydantic models.

Editors show the docstrings of these classes and fields to users. After changing one, regenerate
`conf/manifest.schema.json` as `json_schema.py` describes.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.arguments import Argument, DeclaredTolerance
from runner.manifest.fields import (
    FUNCTION,
    Define,
    Entry,
    Formula,
    Identifier,
    LocalSize,
    Section,
    Several,
    Sides,
    Text,
    TypeName,
)
from runner.manifest.signature import function_name
from runner.manifest.types import parse_dtype

Choices = Annotated[Several[int | float | str], Field(min_length=1)]
Range = Annotated[Sides, Field(max_length=3)]
_DefinesInput = dict[str, Any] | list[str] | str


class Counting(Section):
    """A second build of the kernel that counts its work, for work that depends on the data.

    That build takes one extra last argument: a zeroed buffer, to which it adds its counts. The
    formulas `flops`, `bytes` and `items` can use the buffer's sum under the name `count`.
    """

    define: Identifier
    """The macro that is defined only in the counting build."""
    type: Literal["uint", "ulong"] = "uint"
    """The type of the counters. Use `ulong` if a counter can reach 2**32."""
    shape: Sides = ("1",)
    """The shape of the buffer of counters. By default there is one counter."""


class Stage(Section):
    """One step of a pipeline: either a kernel launch, or a loop with `times` and `stages`."""

    entry: Entry | None = None
    """The name of the kernel function that this stage launches."""
    name: Identifier | None = None
    """The NAME in the result column `stage.NAME_s`, which has this stage's time.

    The default is the stage's `entry`.
    """
    args: Several[Identifier] = ()
    """The arguments of this kernel function in order, as names from the top-level `args`."""
    global_size: Range | None = None
    """The number of work-items in each dimension, as one to three formulas."""
    global_offset: Range | None = None
    """The first global id in each dimension. The default is 0."""
    local_size: LocalSize = None
    """The work-group size of this stage.

    The default is the top-level `local_size`, or else that of the first stage.
    """
    times: Formula | None = None
    """For a loop: the formula for the number of iterations."""
    index: Identifier = "step"
    """For a loop: the name by which formulas read the iteration number, which starts at 0."""
    stages: tuple["Stage", ...] = ()
    """For a loop: the stages that run in each iteration."""

    @model_validator(mode="after")
    def _launch_or_loop(self) -> Self:
        loop = self.model_fields_set & {"times", "index", "stages"}
        if loop and not (self.times and self.stages and loop == self.model_fields_set):
            raise ValueError("a loop has `times`, `stages`, and at most an `index` besides")
        if not loop and not (self.entry and self.global_size):
            raise ValueError("a stage needs an entry, its args and a global_size")
        return self

    @property
    def label(self) -> str:
        """The stage's name in results. A CUDA entry loses its namespace and template arguments."""
        return self.name or function_name(self.entry or "")

    def walk(self) -> Iterator["Stage"]:
        """Yield this stage and every stage that is nested in it."""
        yield self
        for stage in self.stages:
            yield from stage.walk()


class Tuned(Section):
    """Default params and a default work-group size for certain devices and problem sizes."""

    devices: Several[Text] = ()
    """The devices to which this row applies: `gpu`, `cpu`, or part of a device or platform name.

    One match is enough. By default, the row applies to every device.
    """
    when: Formula | None = None
    """The condition under which this row applies, such as `n <= 512`.

    It can use the dims, `itemsize`, and device properties such as `compute_units`.
    """
    params: dict[Identifier, int | float | str] = Field(default_factory=dict)
    """The default values of params where this row applies, such as {TILE: 32}."""
    local_size: Sides | None = None
    """The default work-group size where this row applies."""


class KernelSpec(Section):
    """How to build and launch a kernel, how much work it does, and how to verify its output."""

    name: Text | None = None
    """The kernel's name in results. The default is the manifest's file name without `.yaml`."""
    source: Annotated[Several[Text], Field(min_length=1)] = ()
    """The OpenCL C or CUDA file, or a list of files to concatenate, relative to the manifest."""
    code: str | None = None
    """The source as text, in place of `source`. Write it as an indented block: `code: |`.

    `#include` looks for headers in the manifest's folder.
    """
    entry: Entry | None = None
    """The name of the kernel function. It can be left out if the source has only one.

    For a CUDA template, give its arguments too, as in `gemm<float, TILE>`.
    """
    call: str | None = None
    """A `file.py:function` that enqueues the work, in place of `entry` and `global_size`.

    It takes what it needs by name: arguments, dims, params, `queue` or `stream`, and `program`.
    """
    backend: Literal["opencl", "cuda"] | None = None
    """The API of this variant. The default is `cuda` for a `.cu` or `.cuh` source, or `opencl`."""
    rival: bool = False
    """If true, this variant is used only when it is named, or by `variant=all` in a sweep.

    Its points are skipped if its `call` cannot import a library.
    """
    include_dirs: Several[Text] = ()
    """More folders in which `#include` looks for headers, relative to the manifest."""
    options: Several[Text] = ()
    """Options for the compiler, such as `-cl-mad-enable`."""
    devices: Several[Literal["gpu", "cpu"]] = ()
    """The kinds of device on which this variant can be chosen as the default variant."""
    default_when: Formula | None = None
    """A condition such as `m <= 128`. Where it is true, this variant runs if none is named.

    It can use the dims, `itemsize`, and device properties such as `compute_units`. It has no effect
    if the command sets a param or `local_size`.
    """
    dtypes: Several[Text] = ()
    """The values of `dtype=` for which the kernel is written, such as [float, double].

    A point with another value is skipped. By default, every value is tried.
    """
    dims: Annotated[Several[Identifier], Field(min_length=1)]
    """The names of the problem's dimensions. With [m, n], `size=640x480` sets m=640 and n=480."""
    size: Text | None = None
    """The problem size to use when the command has no `size=`, such as `1M` or `640x480`."""
    params: dict[Identifier, Choices] = Field(default_factory=dict)
    """Macros that can be swept or tuned, each with a list of values: {TILE: [16, 8, 32]}.

    The first value is the default.
    """
    tunables: Several[Identifier] | None = None
    """The params that `tune` searches.

    By default, it searches every param that does not change the work, the inputs or the answer.
    """
    tuned: tuple[Tuned, ...] = ()
    """Rows of defaults for particular devices and sizes.

    The first row that applies to a point replaces the defaults of `params` and `local_size`.
    """
    let: dict[Identifier, Formula] = Field(default_factory=dict)
    """Named formulas that other formulas can use, such as {tiles: "cdiv(n, TILE)"}.

    Each one can use the names that are defined before it.
    """
    defines: dict[Identifier, Define | None] = Field(default_factory=dict)
    """Macros whose values are computed by formulas, such as {GROUP: local_x}.

    A macro without a value is defined as 1. A value can also be a type, such as "float{VW}".
    """
    constraints: Several[Formula] = ()
    """Conditions that a point must meet, such as `n % TILE == 0`. Other points are skipped."""
    structs: dict[Identifier, dict[Identifier, TypeName]] = Field(default_factory=dict)
    """The struct types that arguments use, each with the types of its fields.

    For example: {Body: {pos: float4, id: "int[3]"}}.
    """
    args: dict[Identifier, Argument]
    """The kernel's arguments by name, in the order of the kernel function's parameters."""
    global_size: Range | None = None
    """The number of work-items in each dimension, as one to three formulas."""
    global_offset: Range | None = None
    """The first global id in each dimension. The default is 0.

    In a pipeline, set it on each stage that needs it.
    """
    local_size: LocalSize = None
    """The work-group size, with one formula for each dimension. By default the driver chooses."""
    stages: tuple[Stage, ...] = ()
    """A pipeline of several kernel launches. It replaces `entry` and `global_size`."""
    round_up: bool = True
    """If true, `global_size` is rounded up to a multiple of `local_size`.

    Set it to false if the kernel has no bounds check. Sizes that would need rounding are then
    skipped.
    """
    flops: Formula | None = None
    """The formula for the floating-point operations in one launch, such as `2 * n**3`.

    Count what the algorithm requires, not what this code executes. A multiply-add counts as two.
    """
    bytes: Formula | None = None
    """The formula for the bytes that one launch reads and writes.

    By default, each `in` and `out` buffer counts once and each `inout` buffer counts twice.
    """
    items: Formula | None = None
    """The formula for the items, such as pixels or random numbers, that one launch processes."""
    repeats: Identifier | None = None
    """The name of the param that sets how many times the kernel repeats its work in a loop.

    The runner then checks that the compiler has not removed that loop.
    """
    counting: Counting | None = None
    """A second build that counts the work, for a kernel whose work depends on its data."""
    ceiling_factor: Formula = "1"
    """The factor by which this kernel may exceed the device's measured peak arithmetic rate.

    Raise it for a kernel that uses matrix units, such as tensor cores.
    """
    reference: dict[Identifier, Text] | str | None = None
    """The expected outputs: a NumPy expression for each, such as {y: a * x + y}.

    It can also be a `file.py:function` that returns them.
    """
    check: str | None = None
    """A `file.py:function` that decides whether the outputs are correct.

    It is used instead of a comparison with `reference`.
    """
    tolerance: DeclaredTolerance = None
    """The error allowed in the outputs: a relative tolerance, or {rtol: R, atol: A}."""

    @field_validator("size", mode="before", json_schema_input_type=str | float | list[str | int])
    @classmethod
    def _list_is_a_shape(cls, size: Any) -> Any:
        return f"[{','.join(map(str, size))}]" if isinstance(size, list) else size

    @field_validator("dtypes")
    @classmethod
    def _opencl_names(cls, dtypes: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return tuple(map(parse_dtype, dtypes))
        except UserError as error:
            raise ValueError(str(error)) from None

    @field_validator("defines", mode="before", json_schema_input_type=_DefinesInput)
    @classmethod
    def _names_without_values(cls, defines: Any) -> Any:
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

    @field_validator("call")
    @classmethod
    def _call_is_a_function(cls, call: str | None) -> str | None:
        if call is not None and not FUNCTION.fullmatch(call):
            raise ValueError(f"'{call}' is not file.py:function")
        return call

    @property
    def backend_name(self) -> str:
        return backend_of(self.backend, self.source)

    @property
    def outputs(self) -> list[str]:
        return [name for name, arg in self.args.items() if arg.role in ("out", "inout")]

    def csr_values(self, name: str) -> str | None:
        """If an argument is one of a CSR matrix's arrays, name the one that has the values."""
        for values, arg in self.args.items():
            if arg.csr and name in (values, arg.csr.row_starts, arg.csr.columns):
                return values
        return None

    def takes_dtype(self, dtype: str) -> bool:
        return not self.dtypes or dtype in self.dtypes

    def has_same_task(self, other: "KernelSpec") -> bool:
        """Whether this variant and `other` compute the same result on the same back end."""
        fields = ("dims", "reference", "check", "backend_name")
        return all(getattr(self, field) == getattr(other, field) for field in fields)

    def dependencies(self, text: str) -> frozenset[str]:
        """Return the names on which the formula `text` depends, directly or through `let`."""
        names = formula.names_in(text)
        for name, definition in reversed(self.let.items()):
            if name in names:
                names |= formula.names_in(definition)
        return names

    @cached_property
    def pipeline(self) -> tuple[Stage, ...]:
        """The top-level stages. A single kernel is treated as one stage, and a call has none."""
        if self.stages or self.call:
            return self.stages
        launch = {name: getattr(self, name) for name in ("entry", "global_size", "global_offset")}
        return (Stage.model_construct(None, args=tuple(self.args), **launch),)

    @cached_property
    def all_stages(self) -> tuple[Stage, ...]:
        """Every stage, including the loops and the stages inside them."""
        return tuple(inner for stage in self.pipeline for inner in stage.walk())

    @property
    def default_local_size(self) -> tuple[str, ...] | None:
        """The work-group size that `local_size=` replaces.

        It is the top-level `local_size`, or else that of the first stage that launches a kernel.
        """
        return self.local_size or next((s.local_size for s in self.all_stages if not s.times), None)

    @property
    def rank(self) -> int:
        """The number of dimensions of the work-group: 1, 2 or 3. It is 0 for a call."""
        first = next((stage.global_size for stage in self.all_stages if not stage.times), None)
        return len(self.default_local_size or first or ())


def backend_of(declared: str | None, source: Iterable[object]) -> str:
    """Return the back end that the manifest's fields `backend` and `source` select."""
    is_cuda = any(str(name).lower().endswith((".cu", ".cuh")) for name in source)
    return declared or ("cuda" if is_cuda else "opencl")
