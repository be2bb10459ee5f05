"""Compare a manifest's entries and arguments with the kernels that a compiler reports."""

from collections.abc import Callable, Sequence

from runner.errors import unknown
from runner.manifest.signature import Parameter
from runner.manifest.types import SCALARS, WIDTHS, Member, is_builtin, stored_as
from runner.results.result import Status
from runner.workload.arguments import Array, ImageSampler, NullPointer, ResolvedArgument
from runner.workload.outcome import PointAborted

_KINDS = {
    "global": "a buffer",
    "constant": "a buffer",
    "local": "local memory",
    "private": "a scalar",
    "image": "an image",
    "sampler": "a sampler",
}


class StructMismatch(Exception):
    """A struct in the manifest differs from the struct in the source. The message says how."""

    @classmethod
    def of_field(cls, member: Member, actual: str, count: int) -> "StructMismatch":
        """Describe a field that has `count` elements of the type `actual` in the source."""
        actual += f"[{count}]" if count > 1 else ""
        length = f"[{member.count}]" if member.count else ""
        return cls(
            f"field {member.name} is no {member.type.name}{length} in the source, but {actual}"
        )


def choose_entry(wanted: str | None, names: list[str]) -> str:
    """Return the name of the kernel to launch. With no `entry`, it is the source's only kernel."""
    if wanted is None and len(names) != 1:
        found = f"kernels {', '.join(names)}" if names else "no kernel"
        raise refusal(f"The source has {found}. Name one with `entry` in the manifest.")
    if wanted is not None and wanted not in names:
        raise refusal(unknown("entry", wanted, names))
    return wanted or names[0]


def refusal(reason: str) -> PointAborted:
    """Return a build failure that blames the manifest, and so makes the sweep exit with 2."""
    return PointAborted(Status.BUILD_FAILED, reason, manifest_at_fault=True)


def mismatch(
    arguments: Sequence[ResolvedArgument],
    parameters: Sequence[Parameter],
    same_type: Callable[[str, str], bool],
    is_only_stage: bool,
) -> str | None:
    """Describe the first difference between the arguments and the parameters, or return None.

    `same_type(typedef, name)` says whether a typedef stands for a built-in type. Two checks apply
    only if `is_only_stage`: the order of the names, and that outputs are writable. A stage of a
    pipeline may take its buffers under other names, and may only read an output.
    """
    declared = [argument.name for argument in arguments]
    actual = [parameter.name for parameter in parameters]
    if len(declared) != len(actual):
        more, fewer = sorted((declared, actual), key=len, reverse=True)
        unmatched = [name for name in more if name not in fewer]
        unmatched = unmatched if len(unmatched) == len(more) - len(fewer) else more[len(fewer) :]
        return (
            f"it takes {len(actual)} arguments ({', '.join(actual)}) and the manifest lists "
            f"{len(declared)}. {'Add' if more is actual else 'Remove'} {', '.join(unmatched)}"
        )
    for position, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True)):
        if is_only_stage and argument.name != parameter.name and argument.name in actual:
            return (
                f"argument {argument.name} is number {actual.index(argument.name) + 1} in the "
                f"kernel and number {position + 1} in the manifest. List args in the kernel's order"
            )
        if problem := _difference(argument, parameter, same_type):
            return f"argument {argument.name} {problem}"
        if (
            is_only_stage
            and isinstance(argument, Array)
            and argument.is_output
            and parameter.read_only
        ):
            return (
                f"argument {argument.name} is read-only in the kernel and has role "
                f"{argument.role} in the manifest"
            )
    return None


def _space_of(argument: ResolvedArgument) -> str:
    """Return the `Parameter.space` that the kernel's parameter should have for this argument."""
    if isinstance(argument, ImageSampler):
        return "sampler"
    if not isinstance(argument, Array):
        return "global" if isinstance(argument, NullPointer) else "private"
    if argument.image:
        return "image"
    return "local" if argument.role == "local" else "global"


def _difference(
    argument: ResolvedArgument, parameter: Parameter, same_type: Callable[[str, str], bool]
) -> str | None:
    """Describe how one argument differs in kind or type from its parameter, or return None."""
    space = _space_of(argument)
    if _KINDS[space] != _KINDS[parameter.space]:
        return f"is {_KINDS[parameter.space]} in the kernel and {_KINDS[space]} in the manifest"
    if isinstance(argument, ImageSampler):
        return None
    written = stored_as(parameter.type)
    wanted = "image2d_t" if space == "image" else argument.type.name
    if written in (wanted, "void"):
        return None
    if space != "image" and not is_builtin(written):
        # A struct passes here, because its fields are compared when its layout is read.
        if argument.type.members or same_type(written, wanted):
            return None
        builtins = (scalar + width for scalar in SCALARS for width in WIDTHS)
        if actual := next((name for name in builtins if same_type(written, name)), None):
            written += f" (that is, {actual})"
    return f"has type {written} in the kernel and {wanted} in the manifest"
