"""The worker of `inspect`. It builds and launches a point again, and saves what went in and out.

It has a process of its own, so that a kernel that crashes it loses none of the files saved before.
"""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.backends import load_backend
from runner.backends.base import BuildRefused, DeviceError
from runner.errors import UserError
from runner.inspection import files, wrong_elements
from runner.manifest.formula import Undefined
from runner.manifest.manifest import Manifest
from runner.manifest.types import split_fields, with_bfloat16_as_float
from runner.measure.buffer_cache import BufferCache
from runner.measure.buffers import PointBuffers
from runner.measure.builds import Build, BuildCache
from runner.measure.calls.executable import CallCompiler
from runner.measure.inputs import make_inputs
from runner.measure.point import DOUBLE_FOOTPRINTS
from runner.measure.session import DeviceSession
from runner.measure.timing.sampler import Sampler
from runner.measure.verify.bound import Comparison
from runner.measure.verify.fresh_data import FreshData
from runner.measure.verify.outputs import OutputChecker, Scrutiny
from runner.measure.verify.poison import holds_poison, poison_of
from runner.measure.verify.reference import Reference
from runner.process.watchdog import Watchdog
from runner.results.device import backend_of
from runner.results.point import Point
from runner.workload.arguments import Array, NullPointer, Scalar
from runner.workload.outcome import PointAborted, announcer
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import Workload, build_workload

# A wrong answer that the first launch does not show is looked for in this many more.
MORE_LAUNCHES = 8


class Capture:
    """Saves one point's files. Call its public methods in the order in which they are defined.

    A method raises UserError if the point cannot get as far as its step.
    """

    _session: DeviceSession
    _workload: Workload
    _build: Build | None = None
    _buffers: PointBuffers

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._announce = announcer(watchdog)

    def open(self, device_id: str, backend: str, folder: Path, seed: int, timeout_s: float) -> None:
        """Open the device through the back end that the point needs."""
        listing = load_backend(backend_of(device_id))
        self._translate_errors = listing.translate_errors
        with self._as_user_error():
            self._session = DeviceSession(listing, device_id, self._watchdog).through(backend)
        self._translate_errors = self._session.translate_errors
        self._session.timeout_s = timeout_s
        self._cache = BufferCache(self._session.queue, seed)
        self._folder = folder
        self._seed = seed

    def save_build(self, manifest: Manifest, point: Point) -> None:
        """Save the source as it is compiled, the build log, and the generated code."""
        session, self._manifest = self._session, manifest
        resolved = resolve_point(point, manifest, session.device)
        builds = BuildCache(CallCompiler(session), self._watchdog, session.timeout_s, {})
        with self._as_user_error():
            workload = build_workload(resolved)
            macros = "".join(f"#define {name} {value}\n" for name, value in workload.defines)
            if text := resolved.variant.sources.text:  # A call may have no source.
                name = files.SOURCES[resolved.variant.spec.backend_name]
                self._write(name, f"{macros}{text}\n".encode())
            try:
                executable = builds.get(workload).executable
            except BuildRefused as refused:
                self._write(files.BUILD_LOG, f"{refused.log}\n".encode())
                raise
            code = executable.generated_code()
            if code or not workload.is_call:
                self._write(files.BUILD_LOG, f"{executable.build_log}\n".encode())
                name = files.code_name(code)
                self._write(name, code.rstrip(b"\0") if name == files.PTX else code)
            overhead = session.instruments.guard_overhead
            self._workload, self._build = builds.prepare(resolved, overhead)

    def save_inputs(self) -> None:
        """Save the same input arrays as the point was measured with, and its scalars."""
        with self._as_user_error():
            self._watchdog.expect("set-up")
            self._cache.make_room(self._workload)
            inputs = make_inputs(self._workload, self._cache, self._seed, self._announce)
            self._buffers = PointBuffers(self._workload, self._session, self._cache, inputs)
            self._save_inputs()

    def save_expected(self) -> None:
        """Save the reference's values, for a kernel that must not be launched again."""
        if self._workload.resolved.variant.spec.reference:
            reference = Reference(self._workload, self._seed, self._announce)
            with self._as_user_error():
                expected = reference.expected(self._buffers.inputs(), self._buffers.outputs())
            self._save_arrays(files.EXPECTED, expected)

    def save_outputs(self, was_wrong: bool) -> list[str]:
        """Launch the kernel, and save its outputs and the expected ones.

        With `was_wrong`, look for a launch that is wrong, and return sentences on where it is.
        """
        with self._as_user_error(), np.errstate(all="ignore"):
            checker, has_fault = self._find_fault() if was_wrong else (self._launch(), False)
            self._save_arrays(files.OUTPUTS, self._buffers.outputs())
            comparisons = checker.compare_all()
            expected, wrong, sentences = {}, {}, []
            for array, label, values in self._output_fields():
                if comparison := comparisons.get(label):
                    expected[label] = comparison.expected.reshape(values.shape)
                if has_fault and (mask := self._wrong(array, label, values, comparison)).any():
                    wrong[label] = mask
                    sentences.append(self._describe(array, label, values, mask))
        self._save_arrays(files.EXPECTED, expected)
        self._save_arrays(files.WRONG, wrong)
        if has_fault and not sentences:
            return [
                "No element differs from the `reference`, so only the `check` objects."
                if comparisons
                else "Give the manifest a `reference` to see which elements are wrong."
            ]
        return sentences

    def _find_fault(self) -> tuple[OutputChecker, bool]:
        """Launch until the outputs are wrong: on the same data again, and then on fresh data."""
        buffers = self._buffers
        with_nans = {array.name for array in self._workload.arrays}
        checker = self._launch()
        for launches in range(MORE_LAUNCHES + 1):
            if launches:
                self._launch()
            if self._has_fault(checker, with_nans):
                return checker, True
            found = buffers.inspect(self._workload.arrays).values()
            if any(inspection.damaged_at is not None for inspection in found):
                return checker, False  # More launches could only damage more memory.
        fresh = FreshData(self._session, self._cache, [self._manifest], self._seed, ())
        with suppress(PointAborted):  # The manifest's Python may not take the fresh data.
            data = fresh.in_sub_range(buffers)
            buffers.use_inputs(data.inputs)
            if self._has_fault(on_fresh_data := self._launch(data.seed), with_nans):
                self._save_inputs()
                return on_fresh_data, True
        buffers.use_inputs(buffers.timed_inputs)
        return self._launch(), False

    def _has_fault(self, checker: OutputChecker, with_nans: set[str]) -> bool:
        return bool(checker.fault(with_nans, later=self._buffers.is_first_launch_over))

    def _launch(self, seed: int | None = None) -> OutputChecker:
        """Launch once on poisoned outputs and download them. Return a checker for these inputs."""
        buffers, workload = self._buffers, self._workload
        assert self._build
        launch = self._build.executable.bind(workload, buffers.memory)
        Sampler(self._session, launch, buffers, cold=False).checked_round_trip(
            buffers, lambda: None
        )
        self._watchdog.expect("set-up")
        reference = Reference(workload, self._seed if seed is None else seed, self._announce)
        in_double = self._cache.has_room(DOUBLE_FOOTPRINTS * workload.footprint_bytes)
        return OutputChecker(buffers, reference, Scrutiny(in_double=in_double))

    def _output_fields(self) -> Iterator[tuple[Array, str, NDArray[Any]]]:
        outputs = self._buffers.outputs()
        for array in (array for array in self._workload.arrays if array.is_output):
            for label, values in split_fields(array.name, outputs[array.name]).items():
                yield array, label, values

    def _wrong(
        self, array: Array, label: str, values: NDArray[Any], comparison: Comparison | None
    ) -> NDArray[np.bool_]:
        """Mark the elements that the verifier rejects. Without a reference, the unwritten ones."""
        if comparison is None:
            return self._unwritten(array, values)
        found = comparison.suspects
        if not found.size and array.role == "inout" and comparison.is_float:
            before = split_fields(array.name, self._buffers.inputs()[array.name])[label]
            updates = (comparison.missed_updates, comparison.wrong_updates)
            found = np.concatenate([find(before, comparison.expected) for find in updates])
        mask = np.zeros(values.size, bool)
        mask[found] = True
        return mask.reshape(values.shape)

    def _unwritten(self, array: Array, values: NDArray[Any]) -> NDArray[np.bool_]:
        if array.role != "out" or values.itemsize == 1:  # A byte often equals the poison by chance.
            return np.zeros(values.shape, bool)
        return holds_poison(values, poison_of(array, self._buffers.is_first_launch_over))

    def _describe(
        self, array: Array, label: str, values: NDArray[Any], wrong: NDArray[np.bool_]
    ) -> str:
        resolved = self._workload.resolved
        params = (value for value in resolved.params.values() if isinstance(value, int))
        tiles = [*(resolved.local_size or ()), *params]
        text = wrong_elements.describe(label, wrong, resolved.point.shape, tiles)
        unwritten = np.count_nonzero(wrong & self._unwritten(array, values))
        if unwritten == np.count_nonzero(wrong):
            return f"{text} The kernel never wrote there."
        return f"{text} The kernel never wrote {unwritten:,} of them." if unwritten else text

    def _save_inputs(self) -> None:
        scalars = {
            one.name: one.packed[: one.type.width] if one.type.width > 1 else one.packed[0]
            for one in self._workload.arguments
            if isinstance(one, Scalar) and not isinstance(one, NullPointer)
        }
        self._save_arrays(files.INPUTS, scalars | self._buffers.inputs())

    def _save_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        """Write a .npz file. `np.savez` cannot, if an argument has the name `file`."""
        if not arrays:
            return
        self._watchdog.expect("set-up")
        with self._whole_file(name) as path, zipfile.ZipFile(path, "w") as archive:
            for label, values in arrays.items():
                with archive.open(f"{label}.npy", "w", force_zip64=True) as member:
                    array = with_bfloat16_as_float(np.asarray(values))
                    np.lib.format.write_array(member, array, allow_pickle=False)

    def _write(self, name: str, content: bytes) -> None:
        with self._whole_file(name) as path:
            path.write_bytes(content)

    @contextmanager
    def _whole_file(self, name: str) -> Iterator[Path]:
        """Yield the path of a file to write, and remove the file if the disk cannot hold it."""
        path = self._folder / name
        try:
            self._folder.mkdir(exist_ok=True)
            yield path
        except OSError as error:
            path.unlink(missing_ok=True)
            raise UserError(f"{name} could not be written: {error}") from None

    @contextmanager
    def _as_user_error(self) -> Iterator[None]:
        try:
            with self._translate_errors():
                yield
        except (PointAborted, Undefined, DeviceError, MemoryError) as error:
            raise UserError(str(error)) from None
