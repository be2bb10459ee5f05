"""The `inspect` verb: measure one point, and explain it on one screen."""

import textwrap
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

from runner import dispatch
from runner.analysis.findings.diagnosis import Finding
from runner.analysis.findings.point_rules import waves
from runner.analysis.problems import Problems
from runner.cli.display.progress import ProgressDisplay
from runner.cli.display.summary import show_baseline_notes, show_locations
from runner.cli.display.terminal import Terminal
from runner.cli.main import INTERRUPTED, REFUSED
from runner.cli.verbs.run import command_line
from runner.errors import UserError
from runner.inspection import causes, files
from runner.inspection.inspector import Inspector, OnePointRequest
from runner.inspection.work_check import AGREES_WITHIN, Judged, Verdict
from runner.results.device import Device
from runner.results.naming import point_title, size_text
from runner.results.point import Timing
from runner.results.rates import least_times_s, rates
from runner.results.result import Result, Status
from runner.sweep.run import SweepOutcome, SweepStopped
from runner.units import counted, figure, memory, seconds

MAX_WIDTH = 100
MAX_LOG_LINES = 12
_LABEL_WIDTH = 8  # This lines the screen up with the lines that every sweep prints.

Line = tuple[str, str]  # This is a label and its text.


def inspect(options: Namespace) -> int:
    terminal, inspector = Terminal(), Inspector()
    request = OnePointRequest(options.words, options.config_dir)
    if request.launcher:
        raise UserError("inspect takes no launcher. On a cluster, run it under `srun`.")
    try:
        with ProgressDisplay(terminal) as display:
            outcome = dispatch.start(request, command_line(), display, inspector.run)
    except SweepStopped as stopped:
        show_locations(terminal, stopped.ending)
        raise
    if inspector.result:
        terminal.say()
        result = inspector.result
        # A speed-up over a variant is derived when the whole sweep is read.
        read = next((one for one in outcome.results if one.key == result.key), result)
        result = replace(result, baseline_s=read.baseline_s, speedup=read.speedup)
        for label, text in _screen(inspector, result, outcome):
            _show(terminal, label, text)
        problems = Problems(outcome.folder.describe(), outcome.folder)
        show_baseline_notes(terminal, outcome.results, problems)
    show_locations(terminal, outcome)
    directory = outcome.folder.path / files.FOLDER
    if saved := [name for name in files.ALL if (directory / name).exists()]:
        terminal.say(f"{directory}: {', '.join(saved)}", "bold", "Files   ")
    if inspector.unsaved:
        terminal.notice(inspector.unsaved)
    if outcome.interrupted:
        return INTERRUPTED
    if outcome.refused:
        return REFUSED
    return 0 if inspector.result and inspector.result.status is Status.OK else 1


def _show(terminal: Terminal, label: str, text: str) -> None:
    """Print a label and its text, wrapped beside it. A compiler's log keeps its own lines."""
    first, *log = text.splitlines()
    width = max(min(terminal.console.width, MAX_WIDTH) - _LABEL_WIDTH, 20)
    lines = textwrap.wrap(first, width, break_long_words=False, break_on_hyphens=False)
    more = [f"[the log goes on in {files.BUILD_LOG}]"] if log[MAX_LOG_LINES:] else []
    for line in (*lines, *log[:MAX_LOG_LINES], *more):
        terminal.say(line, "bold", label.ljust(_LABEL_WIDTH))
        label = ""


def _screen(inspector: Inspector, result: Result, outcome: SweepOutcome) -> Iterator[Line]:
    params = "".join(f" {name}={value}" for name, value in result.params.items())
    yield "Point", f"{point_title(result)}{params}"
    if result.status is not Status.OK:
        yield "Status", f"{result.status}: {result.reason}"
        yield from (("Where", sentence) for sentence in inspector.where_wrong)
        return
    device = outcome.folder.describe().device(result.device_id)
    findings = next(found for each, found in outcome.diagnosed if each.key == result.key)
    yield from _times(result, sum(one.point_id == result.point_id for one in outcome.results))
    yield "Roof", _roofline(result)
    if not result.is_call:
        yield "Kernel", _resources(result)
        yield "Waves", _waves(result, device)
    yield from _state(result)
    yield from _work(inspector)
    yield from _counters(inspector)
    likeliest = causes.likeliest(result, device, findings, _mix(inspector))
    for label, cause in zip(("Cause", "Also"), likeliest, strict=False):
        yield label, f"{cause.code}: {cause.text}" if cause.code else cause.text
    named = {cause.code for cause in likeliest}
    yield from (_finding(finding) for finding in findings if finding.code not in named)


def _finding(finding: Finding) -> Line:
    return "Finding", f"{finding.code}: {finding.evidence} {finding.advice}"


def _times(result: Result, rounds: int) -> Iterator[Line]:
    low_s, high_s = result.time_ci_low_s, result.time_ci_high_s
    parts = [seconds(result.time_s or 0)]
    parts += [f" ({seconds(low_s)} to {seconds(high_s)})"] if low_s and high_s else []
    parts += [f" from {counted(len(result.samples_s), 'sample')}"]
    parts += [f", in the median of {rounds} rounds"] if rounds > 1 else []
    parts += [", verified" if result.verified else ", unverified"]
    if result.timing is not Timing.KERNEL and result.kernel_s:
        parts += [f". The kernel alone takes {seconds(result.kernel_s)}."]
    yield "Time", "".join(parts)
    if result.baseline_s and (speedup := rates(result).speedup):
        yield "Speedup", f"{figure(speedup)} over the baseline's {seconds(result.baseline_s)}"
    if stages_s := result.stages_s:
        stages = ", ".join(f"{name} {seconds(time_s)}" for name, time_s in stages_s.items())
        span = f"; {seconds(result.span_s)} from first to last" if result.span_s else ""
        yield "Stages", f"{stages}{span}"


def _roofline(result: Result) -> str:
    derived, kernel_s = rates(result), result.launch_s or 1.0
    sides = []
    for work, peak, unit in (
        (result.flops, result.peak_gflops, "GFLOPS"),
        (result.bytes, result.peak_gbps, "GB/s"),
    ):
        if work:
            sides.append(
                f"{figure(work / kernel_s / 1e9)}{f' of {figure(peak)}' if peak else ''} {unit}"
            )
    reached = " and ".join(sides) or "The manifest declares no FLOPs and no bytes"
    if not derived.pct_roofline:
        return f"{reached}. There is no roof to compare with."
    compute_s, memory_s = least_times_s(result)
    roof = "compute" if compute_s > memory_s else "memory"
    intensity = ""
    if result.flops and result.bytes:
        intensity = f", at {figure(result.flops / result.bytes)} FLOPs for each byte"
    return f"{figure(derived.pct_roofline)}% of the {roof} roof: {reached}{intensity}"


def _resources(result: Result) -> str:
    if (used := result.resources) is None:
        return "The driver reports no resources."
    parts = [] if used.registers is None else [f"{used.registers} registers"]
    for nbytes, what in (
        (used.spill_bytes, "spills"),
        (used.private_bytes, "private memory"),
        # In CUDA, "local memory" means what OpenCL calls private memory.
        (used.local_bytes, "shared memory" if result.backend == "cuda" else "local memory"),
    ):
        if nbytes is not None:
            parts.append(f"{memory(nbytes)} of {what}" if nbytes else f"no {what}")
    stage = f"Stage {used.stage} has " if used.stage else ""
    unknown = ". This driver does not report registers." if used.registers is None else ""
    return f"{stage}{', '.join(parts)}{unknown}"


def _waves(result: Result, device: Device) -> str:
    units, used = counted(device.compute_units, "compute unit"), result.resources
    if not result.work_groups:
        return f"{result.work_items:,} work-items on {units}, in work-groups that the driver chose"
    items = counted((result.work_items or 0) // result.work_groups, "work-item")
    groups = f"{result.work_groups:,} work-group{'s' if result.work_groups > 1 else ''} of {items}"
    if not (used and (launched := waves(result, device))):
        return f"{groups} on {units}"
    limit = f", limited by {used.limited_by}" if used.limited_by else ""
    return (
        f"{figure(launched.count)} waves: {groups}, {used.groups_per_unit} at a time on each of "
        f"{units}. Occupancy is {used.occupancy:.0%}{limit}."
    )


def _state(result: Result) -> Iterator[Line]:
    if (state := result.device_state) is None:
        return
    most = f" of {state.max_clock_mhz:,.0f}" if state.max_clock_mhz else ""
    parts = [f"{state.clock_mhz:,.0f}{most} MHz"] if state.clock_mhz else []
    parts += [f"{state.temperature_c:.0f} °C"] if state.temperature_c else []
    # The power reading lags, so it is the kernel's own only if the energy was measured.
    if result.energy_j and state.power_w:
        parts += [f"{state.power_w:.0f} W and {figure(result.energy_j)} J for a launch"]
    parts += [f"throttled by {state.throttled_by}"] if state.throttled_by else []
    parts += ["shared with other work" if state.other_load else "no other load seen"]
    yield "State", ", ".join(parts)


def _work(inspector: Inspector) -> Iterator[Line]:
    if inspector.uncounted:
        yield "Work", inspector.uncounted
    if work := inspector.work:
        build = "" if work.is_same_build else ", with the untuned params,"
        yield "FLOPs", f"At size {size_text(work.flops.shape)}{build} {_flops(work.flops)}"
        yield "Bytes", f"At size {size_text(work.bytes.shape)}{build} {_bytes(work.bytes)}"
        if Verdict.WRONG in (work.flops.verdict, work.bytes.verdict):
            yield "", "If a formula is wrong, do not trust the line `Roof` or the cause below."


def _counters(inspector: Inspector) -> Iterator[Line]:
    if inspector.unprofiled:
        yield "ncu", inspector.unprofiled
    if profile := inspector.profile:
        which = f", the longest of {profile.launches} launches," if profile.launches > 1 else ""
        parts = ", ".join(f"{part} {pct:.0f}%" for part, pct in profile.busy_pct.items())
        text = f"{profile.kernel}{which} uses this much of each peak: {parts}."
        if profile.occupancy_pct is not None:
            text += f" Its measured occupancy is {profile.occupancy_pct:.0f}%."
        yield "ncu", text
        yield from (("", remark) for remark in profile.remarks)


def _flops(judged: Judged) -> str:
    executed, declared = judged.count.executed, judged.count.declared.flops
    if not (executed.flops or executed.special):
        text = "Oclgrind counts no floating-point arithmetic"
    else:
        text = f"Oclgrind counts {executed.flops:,} FLOPs (a multiply-add is two)"
        text += f" and {executed.special:,} divisions or functions" if executed.special else ""
    if declared is None:
        return f"{text}. The manifest declares no `flops`."
    return f"{text}. {_verdict('flops', 'GFLOPS', declared, judged)}"


def _bytes(judged: Judged) -> str:
    executed = judged.count.executed
    text = f"it loads and stores {executed.global_bytes + executed.constant_bytes:,} bytes"
    if executed.has_uncounted_bytes:
        return f"{text}, and more in images or block copies, so `bytes` is not compared."
    declared, buffers = judged.count.declared.bytes, judged.count.buffer_bytes
    gives = f"{text}. `bytes` gives {declared:,.0f}"
    is_over_buffers = declared > AGREES_WITHIN * buffers
    if judged.verdict is Verdict.AGREES and executed.global_bytes > AGREES_WITHIN * declared:
        if not (is_over_buffers and buffers):
            return f"{gives}, which agrees if caches serve the rest."
        return (
            f"{gives}, which is {figure(declared / buffers)} times the size of its inputs and "
            "outputs. That is right only if the algorithm must move its data that many times."
        )
    if judged.ratio < 1 / AGREES_WITHIN and not is_over_buffers:
        return (
            f"{gives}, but it touches only a part of its buffers. That is right if the rest lies "
            "in the same cache lines, as a struct's padding does. Otherwise it inflates the GB/s."
        )
    return f"{text}. {_verdict('bytes', 'GB/s', declared, judged)}"


def _verdict(field: str, rate: str, declared: float, judged: Judged) -> str:
    if judged.verdict is Verdict.NOT_COMPARED:
        return f"That is not compared with `{field}`."
    gives, factor = f"`{field}` gives {declared:,.0f}", judged.factor
    if judged.verdict is Verdict.AGREES:
        return f"{gives}, which agrees."
    if judged.verdict is Verdict.UNDECIDED:
        return (
            f"{gives}, which is off by a factor of {figure(factor)}. At a small size, padding or "
            "borders may explain that. The sizes that Oclgrind could run do not decide it."
        )
    if judged.ratio < 1:
        unless = "Unless it counts integer operations, correct" if field == "flops" else "Correct"
        return (
            f"{gives}, which is {figure(factor)} times too many, and larger sizes do not close the "
            f"gap. {unless} `{field}` in the manifest: it inflates the {rate}."
        )
    unless = "repeats work on purpose" if field == "flops" else "uses only a part of its buffers"
    return (
        f"{gives}, which is {figure(factor)} times too few, and larger sizes do not close "
        f"the gap. Unless the kernel {unless}, correct `{field}` in the manifest: it understates "
        f"the {rate}."
    )


def _mix(inspector: Inspector) -> causes.Mix | None:
    """Prefer Oclgrind's count of a whole launch to the reading of one loop."""
    if (work := inspector.work) and work.is_same_build:
        count = work.flops.count
        traffic = None
        if work.bytes.verdict is not Verdict.NOT_COMPARED:
            traffic = count.executed.global_bytes / (count.declared.bytes or 1)
        return causes.Mix(count.executed, "In Oclgrind it", traffic)
    return causes.Mix(inspector.loop, "In the PTX, its main loop") if inspector.loop else None
