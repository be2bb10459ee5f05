"""From a choice to a case with its kernels built, all within the device's limits."""

from dataclasses import replace

from runner.manifest import scripts
from runner.measure import limits
from runner.measure.case import Case, lay_out
from runner.measure.choice import Choice
from runner.measure.programs import Built, Programs


def prepare(choice: Choice, programs: Programs, guard_overhead: int) -> tuple[Case, Built]:
    """Raises Stop. What the device rules out costs no build."""
    sources = choice.variant.sources
    scripts.set_start_folder(sources.folder, sources.started_in)
    case = lay_out(choice)
    limits.require_device(case, guard_overhead)
    built = programs.get(case)
    if built.structs:  # Only the compiler knows their padding.
        case = lay_out(choice, built.structs)
        limits.require_device(case, guard_overhead)
    limits.require_kernels(case, built)
    constant = (array.name for one in case.launches for array in built.in_constant_memory(one))
    return replace(case, constant_buffers=frozenset(constant)), built
