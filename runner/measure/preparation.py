"""From a choice to a case with its kernels built, all within the device's limits."""

from dataclasses import replace

from runner.manifest.code import scripts
from runner.measure import limits
from runner.measure.programs import Built, Programs
from runner.workload.resolved_point import ResolvedPoint
from runner.workload.workload import Workload, build_workload


def prepare(
    resolved: ResolvedPoint, programs: Programs, guard_overhead: int
) -> tuple[Workload, Built]:
    """Raises Stop. What the device rules out costs no build."""
    sources = resolved.variant.sources
    scripts.set_start_folder(sources.folder, sources.started_in)
    workload = build_workload(resolved)
    limits.require_device(workload, guard_overhead)
    built = programs.get(workload)
    if built.structs:  # Only the compiler knows their padding.
        workload = build_workload(resolved, built.structs)
        limits.require_device(workload, guard_overhead)
    limits.require_kernels(workload, built)
    constant = (array.name for one in workload.launches for array in built.in_constant_memory(one))
    return replace(workload, constant_buffers=frozenset(constant)), built
