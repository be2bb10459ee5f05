"""Evaluate the next point's formulas while the device is still busy with this point's samples."""

from collections.abc import Mapping
from contextlib import suppress

from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.results.device import Device
from runner.results.point import Point
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import ResolvedPoint, resolve_point
from runner.workload.workload import Workload, build_workload


class Lookahead:
    """Computes the next point's workload early, and keeps it. The `PointRunner` owns it.

    That work uses only the host. The point's kernels are built and its buffers allocated later,
    because those steps could disturb the samples that are running.
    """

    def __init__(self, manifests: Mapping[str, Manifest], device: Device) -> None:
        self._manifests = manifests
        self._device = device
        self._prepared: Workload | None = None

    def prepare(self, point: Point | None) -> None:
        """Compute the point's workload. Any error is reported later, when the point is measured."""
        if point:
            with suppress(PointAborted, UserError):
                self._prepared = build_workload(self.resolve(point))

    def resolve(self, point: Point) -> ResolvedPoint:
        """Resolve the point, or reuse the resolved point from `prepare` if it is the same one."""
        ready = self._prepared.resolved if self._prepared else None
        # The ids are compared too, because `==` does not tell a param of 1 from a param of 1.0.
        if ready and ready.point == point and ready.point.id == point.id:
            return ready
        return resolve_point(point, self._manifests[point.manifest_key], self._device)

    def workload(self, resolved: ResolvedPoint) -> Workload | None:
        """Return the workload that `prepare` computed for this point, or None if there is none."""
        return self._prepared if self._prepared and self._prepared.resolved is resolved else None
