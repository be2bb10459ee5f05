"""Compare a manifest's arguments with the parameters that the driver reports."""

from collections.abc import Callable, Sequence

from runner.manifest.cltypes import canonical, is_builtin
from runner.measure.case import Array, Scalar
from runner.opencl.program import Parameter

_KINDS = {
    "global": "a buffer",
    "constant": "a buffer",
    "local": "local memory",
    "private": "a scalar",
}


def mismatch(
    arguments: Sequence[Array | Scalar],
    parameters: Sequence[Parameter],
    same_type: Callable[[str, str], bool],
) -> str | None:
    """The first difference, in words. `same_type` resolves a typedef against a built-in type."""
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
        if argument.name != parameter.name and argument.name in actual:
            return (
                f"argument {argument.name} is number {actual.index(argument.name) + 1} in the "
                f"kernel and number {position + 1} in the manifest. List args in the kernel's order"
            )
        if problem := _difference(argument, parameter, same_type):
            return f"argument {argument.name} {problem}"
    return None


def _difference(
    argument: Array | Scalar, parameter: Parameter, same_type: Callable[[str, str], bool]
) -> str | None:
    role = argument.role if isinstance(argument, Array) else None
    kind = _KINDS["private" if role is None else "local" if role == "local" else "global"]
    if kind != _KINDS[parameter.space]:
        return f"is {_KINDS[parameter.space]} in the kernel and {kind} in the manifest"
    if role in ("out", "inout") and (parameter.const or parameter.space == "constant"):
        return f"is read-only in the kernel and has role {role} in the manifest"
    written, wanted = canonical(parameter.type), argument.type.name
    if written in (wanted, "void") or (not is_builtin(written) and same_type(written, wanted)):
        return None
    return f"has type {written} in the kernel and {wanted} in the manifest"
