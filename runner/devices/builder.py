"""The object in a builder process, which compiles points before the worker measures them.

Importing this module loads no driver. `Builder.open` does.
"""

import os

from runner.backends import load_backend
from runner.backends.base import Precompiler
from runner.manifest.code import scripts
from runner.manifest.manifest import Manifest
from runner.process.watchdog import Watchdog
from runner.results.device import Device
from runner.results.point import Point
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload


class Builder:
    """Fills the cache that the worker's builds read. It never runs anything on the device."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._precompilers: dict[str, Precompiler] = {}
        os.nice(10)  # The worker must never wait for a core.

    def open(self, device: Device, manifests: dict[str, Manifest], backends: set[str]) -> set[str]:
        """Get ready to build for `device`. Return those `backends` that can build ahead for it."""
        self._device, self._manifests = device, manifests
        for name in backends:
            if precompiler := load_backend(name).open_precompiler(device):
                self._precompilers[name] = precompiler
        return set(self._precompilers)

    def build(self, point: Point, timeout_s: float) -> float | None:
        """Compile the point's source, and return the seconds that it took.

        Return None if the build fails, or if the point's back end cannot build ahead.
        """
        self._watchdog.expect("build", timeout_s)
        resolved = resolve_point(point, self._manifests[point.manifest_key], self._device)
        variant = resolved.variant
        scripts.set_start_folder(variant.sources.folder, variant.sources.started_in)
        precompiler = self._precompilers.get(variant.spec.backend_name)
        return precompiler.precompile(build_workload(resolved)) if precompiler else None
