"""Run a plan's points on inputs and at sizes that are chosen to break them."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from runner.devices.selection import DeviceFinder
from runner.devices.supervisor import Supervisor
from runner.errors import UserError
from runner.manifest.formula import Undefined
from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.point import Point
from runner.results.result import Result, Status
from runner.workload.audit_inputs import INPUTS, USUAL, AuditPoint
from runner.workload.outcome import Outcome, PointAborted, WorkerOptions
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import Workload, build_workload

# These inputs are also tried at sizes that are no multiple of the work-group's size. They find a
# kernel that leaves out its last elements.
AT_OTHER_SIZES = (USUAL, "large_last")
SIZES_TO_TRY = 256  # How far to search for a size that the manifest's constraints allow.


@dataclass(frozen=True)
class Audited:
    """The result of launching a kernel on one audit input. Launch `point` to repeat it."""

    point: AuditPoint
    result: Result
    refused: bool  # The manifest itself has an error, whatever the input.
    is_other_size: bool = False

    @property
    def broke(self) -> bool:
        return self.result.status.failed and self.result.status is not Status.SCRIPT_FAILED


class Auditor:
    """Runs the audit of a plan. It keeps a worker on each device until the verb closes it."""

    def __init__(self, plan: Plan, finder: DeviceFinder, notify: Callable[[str], None]) -> None:
        self._plan = plan
        self._finder = finder
        self._notify = notify
        self._supervisors: dict[str, Supervisor] = {}

    def points(self) -> Iterator[AuditPoint]:
        """Yield the plan's points. Points that differ only in how they are timed count once."""
        seen = set()
        for selector in self._plan.devices:
            device = self._finder.find(selector)[0]
            for planned in self._plan.points(selector):
                # The variant is named, since a CPU may run the point first and has another default.
                variant = resolve_point(
                    planned, self._plan.manifests[planned.manifest_key], device
                ).variant
                point = AuditPoint(
                    planned.kernel,
                    variant.name,
                    planned.shape,
                    planned.local_size,
                    planned.params,
                    planned.dtype,
                    device=selector,
                    seed=planned.seed,
                    fields=planned.fields,
                    follows=planned.follows,
                )
                if point not in seen:
                    seen.add(point)
                    yield point

    def audit(self, point: AuditPoint, only: str | None) -> Iterator[Audited]:
        """Try every input at the point's size, then other sizes. `only` selects one input."""
        device = self._finder.find(point.device)[0]
        workload = self._workload_of(point, device)
        if only:
            if only != USUAL and workload and not INPUTS[only].applies_to(workload):
                raise UserError(
                    f"--input {only} ({INPUTS[only].description}) applies to no argument of "
                    f"{point.kernel}. An `init` keeps an argument inside its range."
                )
            yield self._try(replace(point, input=only), device)
            return
        yield (usual := self._try(point, device))
        if not workload or usual.result.status is not Status.OK:
            return
        names = [name for name, one in INPUTS.items() if one.applies_to(workload)]
        timed_out = False
        for name in names:
            if not (timed_out and INPUTS[name].widens_integers):  # Wait for `timeout` only once.
                yield (audited := self._try(replace(point, input=name), device))
                timed_out |= audited.result.status is Status.TIMED_OUT
        for shape in self._other_sizes(point, workload, device):
            for name in (name for name in AT_OTHER_SIZES if name in (USUAL, *names)):
                audited = self._try(replace(point, shape=shape, input=name), device)
                if audited.result.status is not Status.SKIPPED:
                    yield replace(audited, refused=False, is_other_size=True)
                if audited.result.status is not Status.OK:
                    break

    def close(self) -> None:
        for supervisor in self._supervisors.values():
            supervisor.stop()

    def _try(self, point: AuditPoint, device: Device) -> Audited:
        widens = point.input != USUAL and INPUTS[point.input].widens_integers
        if widens and device.kind != "cpu" and (held_back := self._try_on_cpu(point, device)):
            return held_back
        outcome = self._launch(point, device)
        return Audited(point, outcome.result, outcome.manifest_at_fault and point.input == USUAL)

    def _try_on_cpu(self, point: AuditPoint, device: Device) -> Audited | None:
        """Run the point on a CPU, where a bad index is harmless. Returns None if it passes."""
        cpu, problem = None, "CUDA cannot run on one."
        if not self._is_cuda(point, device):
            problem = "no CPU device works here."
            with suppress(UserError):
                cpu = self._finder.find("cpu")[0]
        if cpu:
            usual = self._launch(replace(point, input=USUAL), cpu).result
            if usual.status is Status.OK:
                result = self._launch(point, cpu).result
                if result.status is Status.OK:
                    return None
                reason = f"It was tried on the CPU first, and not on {device.name}. {result.reason}"
                return Audited(point, replace(result, reason=reason), refused=False)
            problem = f"there the kernel is {usual.status}: {usual.reason}"
        blank = resolve_point(point, self._plan.manifests[point.manifest_key], device).blank_result(
            0
        )
        reason = f"Integers may be indices, so they are tried on a CPU first, and {problem}"
        return Audited(point, replace(blank, status=Status.SKIPPED, reason=reason), refused=False)

    def _launch(self, point: AuditPoint, device: Device) -> Outcome:
        if device.id not in self._supervisors:
            settings = self._plan.settings
            options = WorkerOptions(settings.seed, settings.timeout_s, False, {}, quiet_host=False)
            self._supervisors[device.id] = Supervisor(
                self._finder.worker, device, self._plan.manifests, options, None, self._notify
            )
        return self._supervisors[device.id].measure(point, 0, math.inf)

    def _other_sizes(
        self, point: AuditPoint, workload: Workload, device: Device
    ) -> list[tuple[int, ...]]:
        """Find two odd sizes: one just over the point's size, and one just over a work-group."""
        group = math.lcm(*(workload.resolved.local_size or (16,)))
        starts = [point.shape, tuple(min(side, max(group, 16)) for side in point.shape)]
        found: list[tuple[int, ...]] = []
        for start in dict.fromkeys(starts):
            # Unequal sides first, and then equal ones, for a manifest that needs them.
            steps = itertools.product(range(1, SIZES_TO_TRY), (2, 0))
            shapes = (
                tuple(side + step + apart * dim for dim, side in enumerate(start))
                for step, apart in steps
            )
            allowed = (s for s in shapes if self._workload_of(replace(point, shape=s), device))
            found += itertools.islice(allowed, 1)
        return found

    def _is_cuda(self, point: Point, device: Device) -> bool:
        variant = self._plan.manifests[point.manifest_key].variant(point.variant, device.kind)
        return variant.spec.backend_name == "cuda"

    def _workload_of(self, point: Point, device: Device) -> Workload | None:
        """The point's workload, or None if the manifest's constraints exclude the point."""
        if self._is_cuda(point, device):
            device = self._finder.through_cuda(device)
        try:
            return build_workload(
                resolve_point(point, self._plan.manifests[point.manifest_key], device)
            )
        except (PointAborted, Undefined):
            return None
