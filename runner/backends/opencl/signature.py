"""Compare a manifest's arguments with the parameters that the driver reports."""

from collections.abc import Callable, Sequence

from runner.manifest.signature import Parameter
from runner.manifest.types import SCALARS, WIDTHS, is_builtin, stored_as
from runner.workload.arguments import Array, ImageSampler, NullPointer, ResolvedArgument

_KINDS = {
    "global": "a buffer",
    "constant": "a buffer",
    "local": "local memory",
    "private": "a scalar",
    "image": "an image",
    "sampler": "a sampler",
}


def mismatch(
    arguments: Sequence[ResolvedArgument],
    parameters: Sequence[Parameter],
    same_type: Callable[[str, str], bool],
    alone: bool,
) -> str | None:
    """The first difference, in words. `same_type` resolves a typedef against a built-in type.

    A kernel that is not `alone` may get its buffers in any order, and only read an output.
    """
    declared = [argument.name for argument in arguments]
    actual = [parameter.name for parameter in parameters]
    if len(declared) != len(actual):
        more, fewer = sorted((declared, actual), key=len, reverse=True)
        odd = [name for name in more if name not in fewer]
        odd = odd if len(odd) == len(more) - len(fewer) else more[len(fewer) :]
        return (
            f"it takes {len(actual)} arguments ({', '.join(actual)}) and the manifest lists "
            f"{len(declared)}. {'Add' if more is actual else 'Remove'} {', '.join(odd)}"
        )
    for position, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True)):
        if alone and argument.name != parameter.name and argument.name in actual:
            return (
                f"argument {argument.name} is number {actual.index(argument.name) + 1} in the "
                f"kernel and number {position + 1} in the manifest. List args in the kernel's order"
            )
        if problem := _difference(argument, parameter, same_type):
            return f"argument {argument.name} {problem}"
        if alone and isinstance(argument, Array) and argument.is_output and parameter.read_only:
            return (
                f"argument {argument.name} is read-only in the kernel and has role "
                f"{argument.role} in the manifest"
            )
    return None


def _difference(
    argument: ResolvedArgument, parameter: Parameter, same_type: Callable[[str, str], bool]
) -> str | None:
    if isinstance(argument, Array):
        space = "image" if argument.image else "local" if argument.role == "local" else "global"
    elif isinstance(argument, NullPointer):
        space = "global"
    else:
        space = "sampler" if isinstance(argument, ImageSampler) else "private"
    if _KINDS[space] != _KINDS[parameter.space]:
        return f"is {_KINDS[parameter.space]} in the kernel and {_KINDS[space]} in the manifest"
    if isinstance(argument, ImageSampler):
        return None
    written = stored_as(parameter.type)
    wanted = "image2d_t" if space == "image" else argument.type.name
    if written in (wanted, "void"):
        return None
    # A struct's fields are compared one by one, when its layout is read.
    if (
        space != "image"
        and not is_builtin(written)
        and (argument.type.members or same_type(written, wanted))
    ):
        return None
    if space != "image" and not is_builtin(written):
        builtins = (scalar + width for scalar in SCALARS for width in WIDTHS)
        if actual := next((name for name in builtins if same_type(written, name)), None):
            written += f" (that is, {actual})"
    return f"has type {written} in the kernel and {wanted} in the manifest"
