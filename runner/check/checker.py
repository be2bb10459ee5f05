"""Choose the points that `check` launches, and give each to the tool for its back end."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from runner.check.hazard import CheckResult
from runner.check.oclgrind import OclgrindTool
from runner.check.sanitizer import SanitizerTool
from runner.check.small_sizes import small_shapes
from runner.devices.selection import DeviceFinder
from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.point import Point
from runner.results.result import Status
from runner.workload.resolved_point import resolve_point


class Tool(Protocol):
    """A program that watches a launch for races and bad accesses."""

    @property
    def device(self) -> Device:
        """The device on which it launches."""

    def launch(self, manifest: Manifest, point: Point, seed: int, timeout_s: float) -> CheckResult:
        """Launch the point, and return what the program found."""


class Checker:
    """Launches a plan's points under Oclgrind or compute-sanitizer. The verb closes it."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._finder = DeviceFinder(notify, "check")
        self._sanitizers: dict[str, SanitizerTool | UserError] = {}  # The keys are selectors.

    def find(self, selector: str) -> list[Device]:
        """Return a device to make the plan for. A machine may have only one of the two tools."""
        try:
            return [self._oclgrind.device]
        except UserError:
            if isinstance(sanitizer := self._sanitizer(selector), UserError):
                raise
            return [sanitizer.device]

    def run(self, plan: Plan, choose_sizes: bool) -> Iterator[CheckResult]:
        """Launch each distinct point. With `choose_sizes`, small sizes replace the plan's."""
        seen: set[object] = set()
        for planned in (point for selector in plan.devices for point in plan.points(selector)):
            manifest = plan.manifests[planned.manifest_key]
            is_cuda = manifest.variant(planned.variant, "cpu").spec.backend_name == "cuda"
            tool: Tool | UserError = self._sanitizer(planned.device) if is_cuda else self._oclgrind
            if isinstance(tool, UserError):
                yield self._skipped(plan, planned, tool)
                continue
            seed = plan.settings.seed if planned.seed is None else planned.seed
            for changed, point in _cases(manifest, planned, tool.device, choose_sizes):
                resolved = resolve_point(point, changed, tool.device)
                identity = (point, resolved.local_size, *resolved.params.items())
                if identity not in seen:
                    seen.add(identity)
                    yield tool.launch(changed, point, seed, plan.settings.timeout_s)

    def close(self) -> None:
        if "_oclgrind" in vars(self):
            self._oclgrind.close()
        self._finder.close()

    @cached_property
    def _oclgrind(self) -> OclgrindTool:
        return OclgrindTool()

    def _sanitizer(self, selector: str) -> SanitizerTool | UserError:
        """Return the tool on the card that `selector` means, or the reason why there is none."""
        if selector not in self._sanitizers:
            try:
                card = self._finder.card(selector)
                self._sanitizers[selector] = SanitizerTool(card)
                self._finder.reserve([card], "check")
            except UserError as error:
                self._sanitizers[selector] = error
        return self._sanitizers[selector]

    def _skipped(self, plan: Plan, point: Point, error: UserError) -> CheckResult:
        """Skip a CUDA point that cannot be checked here. Raise `error` if no point can be."""
        if plan.backends == {"cuda"}:
            raise error
        manifest = plan.manifests[point.manifest_key]
        blank = resolve_point(point, manifest, self._oclgrind.device).blank_result(0)
        return CheckResult(replace(blank, status=Status.SKIPPED, reason=str(error)), [], False)


def _cases(
    manifest: Manifest, planned: Point, device: Device, choose_sizes: bool
) -> Iterator[tuple[Manifest, Point]]:
    """Yield what to launch for a planned point: each of its `tuned` rows at each size."""
    build = planned.local_size, planned.params, planned.dtype
    for changed in _with_each_row(manifest, planned, device):
        small = choose_sizes and small_shapes(planned, changed, device)
        for shape in small or [planned.shape]:
            head = planned.kernel, planned.variant, shape
            yield changed, Point(*head, *build, seed=planned.seed, fields=planned.fields)


def _with_each_row(manifest: Manifest, point: Point, device: Device) -> Iterator[Manifest]:
    """Yield the manifest without `tuned` rows, and then once with each row as the only one.

    A row's conditions are removed, so that rows for other devices and sizes are checked too.
    """
    variant = manifest.variant(point.variant, device.kind)
    rows = (row.model_copy(update={"devices": (), "when": None}) for row in variant.spec.tuned)
    for tuned in ((), *((row,) for row in rows)):
        changed = replace(variant, spec=variant.spec.model_copy(update={"tuned": tuned}))
        yield replace(manifest, variants=manifest.variants | {variant.name: changed})
