"""Load the user's CUDA kernels on a card, and bind their arguments. `source/` builds them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from runner.backends import nvidia, remarks
from runner.backends.base import BoundLaunch, CallProgram, Memory
from runner.backends.cuda.calls.program import CallKernels, as_pointer
from runner.backends.cuda.loader import Loader
from runner.backends.cuda.source import limits
from runner.backends.cuda.source.kernels import BuiltKernels, CallSource, build_kernels
from runner.results.resources import Resources
from runner.workload.arguments import NullPointer, ResolvedArgument, Scalar
from runner.workload.workload import Launch, Workload


class Executable:
    """The kernels of one cubin, loaded on a card. It implements `base.Executable`."""

    def __init__(self, loader: Loader, built: BuiltKernels, round_up: bool) -> None:
        """`round_up` is the manifest's field, which limits the choice of a default block."""
        self._loader = loader
        self._built = built
        self._round_up = round_up
        module = loader.load(built.cubin.image)
        self._functions = {entry: module.function(one) for entry, one in built.symbols.items()}
        self.build_s = built.build_s
        self.build_log = built.cubin.log
        self.structs = built.structs
        self.keeps_state = built.keeps_state
        report, warning = (
            nvidia.read_report(self.build_log),
            remarks.describe_warnings(self.build_log),
        )
        self._resources = {
            entry: replace(
                report.get(one, Resources()), compiler_warning=warning, printf=built.printf
            )
            for entry, one in built.symbols.items()
        }

    def require_limits(self, workload: Workload) -> None:
        for launch in workload.launches:
            self._geometry(launch)

    def constant_buffers(self, workload: Workload) -> frozenset[str]:
        return frozenset()  # A CUDA kernel cannot take a buffer in constant memory.

    def bind(self, workload: Workload, memory: Mapping[str, Memory]) -> BoundLaunch:
        steps = []
        for launch in workload.launches:
            geometry, function = self._geometry(launch), self._functions[launch.entry]
            arguments = (one for one in launch.arguments if not limits.is_shared_memory(one))
            values = [self._value(argument, memory) for argument in arguments]
            steps.append(
                function.prepare(geometry.grid, geometry.block, geometry.shared_bytes, values)
            )
        stages = [launch.stage for launch in workload.launches]
        return BoundLaunch(partial(self._loader.timed, steps), stages)

    def resources(self, launch: Launch) -> Resources:
        built, geometry = self._resources[launch.entry], self._geometry(launch)
        local_bytes = (built.local_bytes or 0) + geometry.shared_bytes
        found = replace(built, local_bytes=local_bytes, stage=launch.stage)
        capability = self._loader.device.compute_capability
        return nvidia.with_occupancy(found, math.prod(geometry.block), capability)

    def generated_code(self) -> bytes:
        return self._built.cubin.ptx.encode()

    def with_counter_copies(self, workload: Workload) -> Workload | None:
        return None  # Adding the copies means rewriting the source, which works only for OpenCL C.

    def _geometry(self, launch: Launch) -> limits.Geometry:
        max_threads = self._functions[launch.entry].max_threads
        static_bytes = self._resources[launch.entry].local_bytes or 0
        device = self._loader.device
        return limits.geometry(launch, max_threads, static_bytes, self._round_up, device)

    def _value(self, argument: ResolvedArgument, memory: Mapping[str, Memory]) -> bytes:
        """Return the bytes that the kernel gets for one argument of the manifest."""
        if isinstance(argument, NullPointer):
            return as_pointer(0)
        if isinstance(argument, Scalar):
            return argument.packed.tobytes()
        return as_pointer(self._loader.address(memory[argument.name]))


class Compiler:
    """Builds the user's kernels for one card. It implements `base.Compiler`."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def require_limits(self, workload: Workload, guard_overhead: int) -> None:
        limits.require_device(workload, guard_overhead)

    def build(self, workload: Workload) -> Executable:
        built = build_kernels(workload, self._loader.device.compute_capability)
        return Executable(self._loader, built, workload.resolved.variant.spec.round_up)

    def build_call(self, workload: Workload) -> CallProgram:
        """Build the source of a `call`, whose function launches the kernels itself."""
        source = CallSource(workload, self._loader.device.compute_capability)
        kernels, cubin = CallKernels(self._loader, source), source.cubin
        return CallProgram(kernels, source.build_s, cubin.log, cubin.ptx.encode())
