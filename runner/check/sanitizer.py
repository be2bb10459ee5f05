"""Launch a CUDA point under NVIDIA's compute-sanitizer, and read its log into hazards."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from runner.check.cuda_tools import find_tool, start_under
from runner.check.hazard import CheckResult, Hazard, Place, Race
from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.process.child import ChildFailed, ProcessDied
from runner.results.device import Device
from runner.results.point import Point
from runner.results.result import Status
from runner.workload.resolved_point import resolve_point

# Each of the sanitizer's tools needs a process of its own. Only memcheck stops a bad access, so the
# others run after it has found none. With padding, a stray index cannot land in the next buffer.
# Errors of API calls are not reported, because libraries make calls that fail on purpose.
_TOOLS = {
    "memcheck": (
        *("--padding", "4096"),
        *("--destroy-on-device-error", "kernel"),
        *("--report-api-errors", "no"),
    ),
    "racecheck": (),
    "synccheck": (),
}
# PyTorch otherwise cuts its arrays from large blocks, inside which no access is out of bounds.
_VARIABLES = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}

_PREFIX = re.compile(r"^ ?={9} ?", re.MULTILINE)
_SUMMARY = re.compile(r"^(?:ERROR|RACECHECK) SUMMARY: (\d+)", re.MULTILINE)
_NOT_WATCHED = re.compile(
    r"^(?:Error: )?(.*(?:Internal Sanitizer Error|not supported|Failed to initialize"
    r"|before first instrumented|No attachable process).*)",
    re.MULTILINE,
)
_NO_HAZARD = re.compile(
    r"COMPUTE-SANITIZER|\w+ SUMMARY|Warning: Detected overflow|Target application|Program hit"
    r"|Error: process didn't terminate"
)
_PLACE = re.compile(r"\b(?:at|Device Frame:).* in (.+?):(\d+)\b")
_THREAD = re.compile(r"by (thread \([\d,]+\) in block \([\d,]+\))")
_ACCESS = re.compile(r"Invalid __(\w+)__ (read|write|atomic)")


class SanitizerTool:
    """Checks points on one card, which its owner has locked. It implements `checker.Tool`."""

    def __init__(self, card: Device) -> None:
        program = find_tool("compute-sanitizer")
        if program is None:
            raise UserError(
                "check needs compute-sanitizer for a CUDA variant. It is part of the CUDA toolkit, "
                "or install it with `conda install -c conda-forge cuda-sanitizer-api`."
            )
        self._program = program
        self.device = card

    def launch(self, manifest: Manifest, point: Point, seed: int, timeout_s: float) -> CheckResult:
        found: list[Hazard] = []
        for tool in _TOOLS:
            checked = self._launch_under(tool, manifest, point, seed, timeout_s)
            found += checked.hazards
            if checked.result.status is not Status.OK or (found and tool == "memcheck"):
                break
        return replace(checked, hazards=found)

    def _launch_under(
        self, tool: str, manifest: Manifest, point: Point, seed: int, timeout_s: float
    ) -> CheckResult:
        result, refused = resolve_point(point, manifest, self.device).blank_result(0), False
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "sanitizer.log")
            options = ["--tool", tool, *_TOOLS[tool], "--show-backtrace", "device"]
            wrapper = [self._program, *options, "--log-file", str(path)]
            try:
                with start_under(wrapper, self.device, timeout_s, _VARIABLES) as launcher:
                    result, refused = launcher.launch(manifest, point, seed)
            except (ChildFailed, UserError) as error:
                is_late = isinstance(error, ProcessDied) and error.timed_out
                status = Status.TIMED_OUT if is_late else Status.CRASHED
                result = replace(result, status=status, reason=f"compute-sanitizer: {error}")
            log = path.read_text(errors="replace") if path.exists() else ""
        found = list(hazards(log))
        is_tools_fault = result.status is Status.CRASHED and _NOT_WATCHED.search(log)
        if (result.status is Status.OK or is_tools_fault) and (
            cause := why_not_watched(log, found)
        ):
            reason = f"compute-sanitizer's {tool} did not watch the launch: {cause}"
            result = replace(result, status=Status.LAUNCH_FAILED, reason=reason)
        return CheckResult(result, found, refused)


def why_not_watched(log: str, found: list[Hazard]) -> str | None:
    """Check that the sanitizer really watched the launch. Return the problem, or None.

    A log without hazards is not enough, because the tool may have failed to start. `found` has the
    hazards that were read from this log.
    """
    text = _PREFIX.sub("", log)
    if failure := _NOT_WATCHED.search(text):
        return failure[1]
    if not (summary := _SUMMARY.search(text)):
        return "its log has no summary."
    if int(summary[1]) and not found:
        return f"it counts errors that it does not show.\n{text}"
    return None


def hazards(log: str) -> Iterator[Hazard]:
    """Yield one hazard for each report. A report's first line is the only one not indented."""
    for report in re.split(r"\n(?=\S)", _PREFIX.sub("", log).strip()):
        heading = report.partition("\n")[0].strip()
        if not heading or _NO_HAZARD.match(heading) or _NOT_WATCHED.match(heading):
            continue
        # A report can start in one of CUDA's own headers, such as that of __syncwarp.
        places = [Place(file, int(line)) for file, line in _PLACE.findall(report)]
        places = [one for one in places if not re.search(r"\bsm_\d+_\w+\.hpp$", one.file)]
        thread = _THREAD.search(report)
        if "Race reported" in heading:
            race = Race.READ_AND_WRITE if "Read access" in report else Race.TWO_WRITES
            yield Hazard("data race in shared memory", tuple(sorted(set(places))), "", race)
        else:
            yield Hazard(_kind(heading, report), tuple(places[:1]), thread[1] if thread else "")


def _kind(heading: str, report: str) -> str:
    """Reword the first line of a report. A line that matches no known pattern is kept as it is."""
    if access := _ACCESS.match(heading):
        fault = "misaligned" if "is misaligned" in report else "out-of-bounds"
        return f"{fault} {access[2]} in {access[1]} memory"
    return "divergent barrier" if "Divergent thread" in heading else heading
