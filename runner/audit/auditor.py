"""Run a plan's points on inputs and at sizes that are chosen to break them."""

import itertools
import math
from collections.abc import Callable, Iterator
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

# A tail that is left out shows on the first input, or else on the second.
AT_OTHER_SIZES = (USUAL, "large_last")
SIZES_TO_TRY = 256  # in search of one that the manifest's constraints allow


@dataclass(frozen=True)
class Audited:
    """What came of one input. `point` repeats it."""

    point: AuditPoint
    result: Result
    refused: bool  # the manifest is at fault, whatever the input
    is_other_size: bool = False

    @property
    def broke(self) -> bool:
        return self.result.status.failed and self.result.status is not Status.SCRIPT_FAILED


class Auditor:
    """Keeps a worker for each device that the audit uses, until it is closed."""

    def __init__(self, plan: Plan, finder: DeviceFinder, notify: Callable[[str], None]) -> None:
        self._plan = plan
        self._finder = finder
        self._notify = notify
        self._supervisors: dict[str, Supervisor] = {}

    def points(self) -> Iterator[AuditPoint]:
        """The plan's points, each once, however many ways of timing it the plan has."""
        seen = set()
        for selector in self._plan.devices:
            device = self._finder.find(selector)[0]
            for planned in self._plan.points(selector):
                # By name, since a CPU that tries the point first may have another default.
                variant = resolve_point(
                    planned, self._plan.manifests[planned.kernel], device
                ).variant
                point = AuditPoint(
                    planned.kernel,
                    variant.name,
                    planned.shape,
                    planned.local_size,
                    planned.params,
                    planned.dtype,
                    device=selector,
                )
                if point not in seen:
                    seen.add(point)
                    yield point

    def audit(self, point: AuditPoint, only: str | None) -> Iterator[Audited]:
        """Every input at the point's own size, and then other sizes; or `only` that input."""
        device = self._finder.find(point.device)[0]
        workload = self._lay_out(point, device)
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
        spins = False
        for name in names:
            if not (spins and INPUTS[name].widens_integers):  # One wait for `timeout` is enough.
                yield (audited := self._try(replace(point, input=name), device))
                spins |= audited.result.status is Status.TIMED_OUT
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
        return Audited(point, outcome.result, outcome.refusal and point.input == USUAL)

    def _try_on_cpu(self, point: AuditPoint, device: Device) -> Audited | None:
        """A wild access costs a CPU one process, and can hang a GPU. None if the point is safe."""
        try:
            cpu = self._finder.find("cpu")[0]
        except UserError:
            problem = "no CPU device works here"
        else:
            usual = self._launch(replace(point, input=USUAL), cpu).result
            if usual.status is Status.OK:
                result = self._launch(point, cpu).result
                if result.status is Status.OK:
                    return None
                reason = f"It was tried on the CPU first, and not on {device.name}. {result.reason}"
                return Audited(point, replace(result, reason=reason), refused=False)
            problem = f"there the kernel is {usual.status}: {usual.reason}"
        blank = resolve_point(point, self._plan.manifests[point.kernel], device).blank_result(0)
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
        """Just over the point's size, and just over one work-group, with unequal sides."""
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
            allowed = (s for s in shapes if self._lay_out(replace(point, shape=s), device))
            found += itertools.islice(allowed, 1)
        return found

    def _lay_out(self, point: Point, device: Device) -> Workload | None:
        """None where the manifest rules the point out."""
        try:
            return build_workload(resolve_point(point, self._plan.manifests[point.kernel], device))
        except (PointAborted, Undefined):
            return None
