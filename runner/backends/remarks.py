"""Find what a build has to tell the user: why it failed, its warnings, and calls of printf."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

import platformdirs

from runner.backends.base import BuildRefused
from runner.results.outputs import write_atomically
from runner.results.result import Status
from runner.units import counted
from runner.workload.workload import Workload

MAX_LOG_CHARACTERS = 4000
MAX_WARNING_CHARACTERS = 240
MAX_SAVED_LOGS = 10_000

_WARNING = re.compile(r"^(?:warning\s*:|ptxas.*?\bwarning\s*:|\S.*:\d+:? warning\b)", re.IGNORECASE)
# The user can do nothing about these warnings, and they do not point to a mistake.
_HARMLESS = re.compile(
    "changes the ABI"  # Clang says this of every vector that is wider than the CPU's registers.
    "|overriding noinline attribute"  # NVIDIA's recent drivers say this of every kernel.
    "|with constant operand"  # `PARAM && condition` is how a kernel uses a param as a switch.
    "|unsupported vec type hint"  # Kernels use that hint to turn Intel's vectoriser off.
    "|cl_khr_fp64"  # The runner itself enables this extension.
    "|argument unused during compilation"  # Some drivers pass their own options on to Clang.
)
_COMMENT_OR_STRING = re.compile(
    r"//[^\n]*|/\*.*?\*/|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])'", re.S
)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\s*define\s+(\w+))?((?:\\\n|.)*)", re.MULTILINE)


def build_failure(whole_log: str, workload: Workload) -> BuildRefused:
    """Turn the log of a failed build into the point's status and reason."""
    log = whole_log
    if len(log) > MAX_LOG_CHARACTERS:
        log = log[:MAX_LOG_CHARACTERS] + "\n[the log goes on]"
    device = workload.resolved.device
    # Some compilers refuse a kernel that needs too much local memory. That is a limit of the
    # device and not an error in the source, so the point is skipped.
    if re.search(r"too much shared data|local memory .*exceeds", log):
        reason = (
            f"The kernel needs more local memory than the {device.local_bytes:,} bytes that "
            f"{device.name} allows. Try a smaller tile or work-group.\n{log}"
        )
        if workload.resolved.variant.spec.backend_name == "cuda":
            reason = (
                "The kernel needs too much local memory, in its `__shared__` arrays. On most cards "
                "they may have 48 KiB, and only an `extern __shared__` array, with `role: local`, "
                f"can use all of the {device.local_bytes:,} bytes that {device.name} has. Try a "
                f"smaller tile.\n{log}"
            )
        return BuildRefused(Status.SKIPPED, reason, whole_log)
    formulas = workload.resolved.variant.spec.defines
    for name, value in workload.defines:
        if value.endswith(".0") and "/" in (formulas.get(name) or ""):
            log += f"\n{name} is {value}. For an integer, divide with // in the manifest."
    if workload.resolved.variant.spec.backend_name != "cuda" and "'__global__'" in log:
        log += "\nThis looks like CUDA, and was built as OpenCL. Add `backend: cuda`."
    return BuildRefused(Status.BUILD_FAILED, f"The build failed:\n{log}", whole_log)


def describe_warnings(log: str) -> str | None:
    """Quote the first warning in a build log, and count the others. Return None if it has none."""
    lines = (" ".join(line.split()) for line in log.splitlines() if _WARNING.match(line))
    warnings = [line for line in dict.fromkeys(lines) if not _HARMLESS.search(line)]
    if not warnings:
        return None
    first = warnings[0].replace("<unknown>:0:0: ", "")[:MAX_WARNING_CHARACTERS]
    others = f" It has {counted(len(warnings) - 1, 'more warning')}." if warnings[1:] else ""
    return f'The build log says "{first}".{others}'


def printf_place(texts: Mapping[str, str], kernels: Iterable[str]) -> str | None:
    """Return the FILE:LINE of a printf that one of `kernels` may reach, or None if there is none.

    `texts` has the sources by file name. A kernel reaches the functions and macros that it names.
    This ignores `#if`, so only the compiler can say whether the call is in the built code.
    """
    if not any("printf" in text for text in texts.values()):
        return None
    bodies: dict[str, list[tuple[str, int, str]]] = {}
    for file, text in texts.items():
        for name, line, body in _definitions(text):
            bodies.setdefault(name, []).append((file, line, body))
    waiting = list(kernels)
    if not bodies.keys() >= set(waiting):  # A macro writes the kernel, so any code may be its own.
        waiting = list(bodies)
    for name in waiting:
        for file, line, body in bodies[name]:
            if call := re.search(r"\bprintf\b", body):
                return f"{file}:{line + body.count(chr(10), 0, call.start())}"
            names = dict.fromkeys(re.findall(r"\w+", body))
            waiting += [used for used in names if used in bodies and used not in waiting]
    return None


def _definitions(text: str) -> list[tuple[str, int, str]]:
    """List the macros and functions in C code, each as its name, first line and body."""

    def blank(match: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", match[0])

    def line_at(position: int) -> int:
        return text.count("\n", 0, position) + 1

    code = _COMMENT_OR_STRING.sub(blank, text)
    found = [(m[1], line_at(m.start(2)), m[2]) for m in _DIRECTIVE.finditer(code) if m[1]]
    code = _DIRECTIVE.sub(blank, code)
    depth = heading = opened = 0
    for mark in re.finditer(r"[{};]|\Z", code):
        if mark[0] == "{":
            opened = opened if depth else mark.start()
            depth += 1
        elif depth > 1 and mark[0]:
            depth -= mark[0] == "}"
        elif not depth or mark[0] != ";":
            # Attributes look like calls too, so the body is listed under each such name.
            for name in re.findall(r"(\w+)\s*\(", code[heading:opened]) if depth else ():
                found.append((name, line_at(opened), code[opened : mark.start()]))
            depth, heading = 0, mark.end()
    return found


class SavedLog:
    """The log of one build, kept in the user's cache folder beside the ceilings.

    NVIDIA's driver gives an empty log when its own cache supplies a program.
    """

    def __init__(self, *identity: str) -> None:
        """`identity` is all that decides the log: the device, the source and the options."""
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        self._path = platformdirs.user_cache_path("opencl-runner") / "build-logs" / f"{digest}.log"

    def read(self) -> str:
        """Return the log, or "" if none was saved."""
        try:
            return self._path.read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    def write(self, log: str) -> None:
        """Save the log if the folder allows it. Without the file, a later build is only slower."""
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, log)
            saved = list(self._path.parent.iterdir())
            if len(saved) > MAX_SAVED_LOGS:
                for old in sorted(saved, key=lambda path: path.stat().st_mtime)[: len(saved) // 2]:
                    old.unlink()
