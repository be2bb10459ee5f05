"""The `init` verb: write a first manifest for OpenCL or CUDA source files, and test its guesses."""

import importlib.util
import os
import re
import shlex
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from runner.cli.display.terminal import Terminal
from runner.config.axis import split_items, unquote
from runner.config.overrides import Overrides, parse_overrides
from runner.devices.selection import DeviceFinder
from runner.devices.supervisor import Supervisor
from runner.errors import UserError
from runner.invocation import command
from runner.manifest.code.sources import read_with_headers, without_comments
from runner.manifest.formula import Value
from runner.manifest.manifest import parse_manifest
from runner.manifest.yaml_file import parse_mapping
from runner.plan.sizes import parse_sizes
from runner.process.child import ChildFailed, ChildProcess, Served
from runner.process.watchdog import Watchdog
from runner.results.device import Device
from runner.results.point import Point, Sampling, Timing
from runner.results.result import Result, Status
from runner.scaffold.draft import Draft
from runner.workload.outcome import WorkerOptions

if TYPE_CHECKING:
    from runner.scaffold.cuda_inspector import CudaInspector
    from runner.scaffold.opencl_inspector import OpenCLInspector

TRIAL_TIMEOUT_S = 20.0
KEYS = ("device", "kernel.options", "kernel.include_dirs")  # `init` also takes params.NAME.
_SPIR_V_MAGIC = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")  # The number in both byte orders.


def init(options: Namespace) -> int:
    terminal = Terminal()
    paths, overrides = _arguments(options.words)
    selector = (overrides.get("device") or "").lower()
    target = _manifest_path(paths)
    if target.exists():
        raise UserError(f"{target} exists, and init never overwrites. Move it away first.")
    path = target.parent.resolve() / target.name
    build = _build_fields(paths, overrides, path.parent)
    # A minimal manifest is enough to read the files and options exactly as the final one will.
    outline = {"dims": ["n"], "args": {}, "global_size": ["n"]}
    (variant,) = parse_manifest(build | outline, path).variants.values()
    with DeviceFinder(terminal.notice, "init") as finder:
        device: Device | None
        if variant.spec.backend_name == "cuda":
            device = _card(finder, selector, terminal)
            capability = device.compute_capability if device else None
            with _inspecting(create_cuda_inspector, paths) as cuda:
                interface = cuda.interface(capability, variant.sources, _macros(overrides))
        else:
            device = _opencl_device(finder, selector)
            with _inspecting(create_opencl_inspector, paths) as opencl:
                interface = opencl.interface(device.id, variant.sources, _macros(overrides))
        files = [source.resolve() for source in paths]
        code = read_with_headers(files, list(variant.sources.include_dirs)).values()
        draft = Draft(build, "\n".join(code), interface)
        failures = _launch_draft(draft, path, finder, device) if device else []
        if device and any(result.status is Status.WRONG_OUTPUT for result in failures):
            # The kernel may leave part of its output unwritten on purpose, such as a border.
            lenient = replace(draft, whole_outputs=False)
            if len(fewer := _launch_draft(lenient, path, finder, device)) < len(failures):
                draft, failures = lenient, fewer
    with target.open("x", encoding="utf-8") as file:
        file.write(draft.text())
    entries = ", ".join(signature.entry for signature in interface.signatures)
    terminal.say(f"Wrote {target} for {entries}.", "bold")
    if interface.standard:
        terminal.say(f"The source needs -cl-std={interface.standard}, which is in `options`.")
    for result in failures:
        terminal.notice(
            f"With these guesses, variant {result.variant} is {result.status}: {result.reason}"
        )
    terminal.say("Check the lines marked GUESS, add `flops` and a `reference`, and run:")
    terminal.say(f"  {command(f'kernel={target}')}")
    return 0


def _arguments(words: list[str]) -> tuple[list[Path], Overrides]:
    files = [word for word in words if "=" not in word or Path(word).is_file()]
    if not files:
        raise UserError(f"init takes one or more source files: {command()} init FILE.cl")
    paths = list(dict.fromkeys(Path(file).expanduser() for file in files))
    for path in paths:
        _require_source(path)
    settings = [word for word in words if word not in files]
    for key in (word.partition("=")[0].lstrip("+") for word in settings):
        if key not in KEYS and not key.startswith("params."):
            raise UserError(f"init takes only {'=, '.join(KEYS)}= and params.NAME=, not {key}.")
    return paths, parse_overrides(settings)


def _require_source(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"There is no file {path.absolute()}.")
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith((*_SPIR_V_MAGIC, b"; SPIR-V")):
        raise UserError(
            f"{path} is SPIR-V, which the runner cannot load. "
            "Give init the OpenCL C or C++ for OpenCL source that it was compiled from."
        )


def _manifest_path(paths: list[Path]) -> Path:
    """Return the new manifest's path. It is named after the first file that has a kernel."""
    for path in paths:
        if re.search(
            r"\b((__)?kernel|__global__)\b", without_comments(path.read_text(errors="replace"))
        ):
            return path.with_suffix(".yaml")
    return paths[0].with_suffix(".yaml")


def _build_fields(paths: list[Path], overrides: Overrides, folder: Path) -> dict[str, list[str]]:
    """Return the manifest's fields for the build. Paths are relative to the manifest's `folder`."""
    text = " ".join(_items(overrides.get("kernel.options")))
    try:
        words = shlex.split(re.sub(r"(^|\s)-I\s+", r"\1-I", text))
    except ValueError as error:
        raise UserError(f"kernel.options={text}: {error}.") from None
    options = shlex.join(word for word in words if not word.startswith("-I"))
    names = [word.removeprefix("-I") for word in words if word.startswith("-I")]
    include_dirs = []
    for name in (*_items(overrides.get("kernel.include_dirs")), *names):
        # A sweep reads this path relative to the manifest's folder, so that place is tried too.
        places = (Path(name).expanduser(), folder / name)
        if not (found := next((place for place in places if place.is_dir()), None)):
            raise UserError(f"There is no folder {places[0].absolute()} to include headers from.")
        include_dirs.append(os.path.relpath(found.resolve(), folder))
    return {
        "source": [os.path.relpath(path.parent.resolve() / path.name, folder) for path in paths],
        "include_dirs": include_dirs,
        "options": [options] if options else [],
    }


def _items(value: str | None) -> list[str]:
    """Split an override's value into items: "[a,b]" has two, and "a,b" has one."""
    if value and value.startswith("[") and value.endswith("]"):
        return [unquote(item) for item in split_items(value[1:-1])]
    return [unquote(value)] if value else []


def _macros(overrides: Overrides) -> dict[str, Value]:
    return {
        key.removeprefix("params."): int(text) if text.isdecimal() else text
        for key, text in overrides.items()
        if text and key.startswith("params.")
    }


def _opencl_device(finder: DeviceFinder, selector: str) -> Device:
    # A guessed shape can be wrong, and an out-of-bounds write does less harm on a CPU.
    has_cpu = any(device.kind == "cpu" and not finder.fault(device) for device in finder.listed)
    device = finder.find(selector or ("cpu" if has_cpu else "auto"))[0]
    finder.reserve([device], "init")
    return device


def _card(finder: DeviceFinder, selector: str, terminal: Terminal) -> Device | None:
    """Lock a card to try the guesses on. NVRTC needs none, so only a named one must exist."""
    try:
        card = finder.card(selector or "auto")
    except UserError as error:
        if selector or not importlib.util.find_spec("cuda"):  # Without the extra, NVRTC is missing.
            raise
        terminal.notice(f"The guesses are not tried on a card. {finder.cuda_problem or error}")
        return None
    finder.reserve([card], "init")
    return card


def create_opencl_inspector(watchdog: Watchdog) -> "OpenCLInspector":
    """Runs in a child process. The import is local because the parent must load no driver."""
    from runner.scaffold.opencl_inspector import OpenCLInspector

    return OpenCLInspector(watchdog)


def create_cuda_inspector(watchdog: Watchdog) -> "CudaInspector":
    from runner.scaffold.cuda_inspector import CudaInspector

    return CudaInspector(watchdog)


@contextmanager
def _inspecting(create: Callable[[Watchdog], Served], paths: list[Path]) -> Iterator[Served]:
    """Yield an inspector in a child process. Its errors get the names of the files."""
    names = ", ".join(map(str, paths))
    with closing(ChildProcess(create)) as inspector:
        try:
            yield inspector.remote
        except ChildFailed as error:
            raise UserError(f"Building {names} failed: {error}") from None
        except UserError as error:
            raise UserError(f"{names}: {error}") from None


def _launch_draft(draft: Draft, path: Path, finder: DeviceFinder, device: Device) -> list[Result]:
    """Launch each kernel of the draft once. Returns the results that are not `ok`."""
    manifest = parse_manifest(parse_mapping(draft.text().encode(), path), path)
    manifests, sampling = {manifest.name: manifest}, {Timing.WALL: Sampling(1, 0)}
    options = WorkerOptions(0, TRIAL_TIMEOUT_S, baseline=False, sampling=sampling, quiet_host=True)
    supervisor = Supervisor(finder.worker, device, manifests, options, None, lambda _: None)
    results = []
    try:
        for name, variant in manifest.variants.items():
            shape = parse_sizes(str(variant.spec.size), variant.spec.dims)[0]
            point = Point(manifest.name, name, shape, timing=Timing.WALL, iterations=1, warmup=0)
            results.append(supervisor.measure(point, 0, float("inf")).result)
    finally:
        supervisor.stop()
    return [result for result in results if result.status is not Status.OK]
