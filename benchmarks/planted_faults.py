"""Plant faults in correct kernels, and count those that still get a verified figure.

python benchmarks/planted_faults.py [--seed N] [--each N] [KERNEL_OR_VARIANT...]

Each fault is one edit of a source: a bound, a sign, an index, a constant or a dropped term. The
kernels are the built-in ones and those of tests/awkward/. They run on the CPU only, since a planted
fault may write anywhere or never end.

A fault counts if it changes the output. One that is verified is launched beside its original, and
their bytes are compared. Some edits leave a correct kernel that only rounds differently, such as
another first guess for Newton's method. Such a survivor is listed as "as exact" if its
error is at most twice the original's. It still counts as a survivor.
"""

import argparse
import json
import math
import random
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from harness import report, scratch

from runner import locations
from runner.devices.selection import DeviceFinder
from runner.devices.supervisor import Supervisor
from runner.manifest.manifest import Manifest, parse_manifest
from runner.manifest.yaml_file import read_mapping
from runner.plan.sizes import parse_sizes
from runner.results.device import Device
from runner.results.point import Point, Sampling, Timing
from runner.results.result import Result, Status
from runner.workload.audit_inputs import INPUTS, AuditPoint
from runner.workload.outcome import WorkerOptions

LEAST_FAULTS = 200
TARGET = 0.98
TIMEOUT_S = 10.0
# Off every work-group, and small enough for a CPU.
SHAPES = {1: (20_003,), 2: (203, 331), 3: (131, 203, 331)}

_OPERAND = r"[\w.]+(?:\[[^\[\]]*\])?"
# For each kind of fault: what to find, and what to put there.
EDITS = {
    "bound": [
        (r"(?<=\w) < (?=[\w(])", " <= "),
        (r"(?<=\w) >= (?=[\w(])", " > "),
        (r"(?<=\w) < (\w+)(?=[;)])", r" < \1 - 1"),
        (r"(?<=for \()(\w+ \w+) = 0;", r"\1 = 1;"),
    ],
    "sign": [(r" \+ ", " - "), (r" - ", " + "), (r" \+= ", " -= "), (r" -= ", " += ")],
    "index": [(r"(?<=\w)\[([a-z][^\[\]]*)\]", r"[\1 + 1]"), (r"(?<=\w)\[([a-z]\w*)\]", "[0]")],
    "constant": [
        (r"(?<![\w.])(\d+\.\d+)f\b", r"(1.01f * \1f)"),
        (r"(?<![\w.(])(\d+)(?![\w.]|; \w+ <)", r"(\1 + 1)"),  # A loop's start is a bound.
    ],
    "dropped term": [
        (rf" [-+] {_OPERAND}(?: \* {_OPERAND})*(?=[;),\]]| [-+] )", ""),
        (rf" \* {_OPERAND}(?=[;),\]]| [-+*] )", ""),
        (r" \+= ", " = "),
    ],
}


@dataclass(frozen=True)
class Subject:
    """A correct variant, in a copy of its files that may be edited."""

    manifest: Manifest
    point: Point

    @property
    def source(self) -> Path:
        variant = self.manifest.variants[str(self.point.variant)]
        return variant.sources.folder / variant.spec.source[0]


@dataclass(frozen=True)
class Fault:
    """One edit of a subject's source."""

    kind: str
    line: int
    edited_line: str
    text: str  # the whole source, with the edit


def faults_in(text: str) -> Iterator[Fault]:
    lines = text.splitlines(keepends=True)
    for number, line in enumerate(lines):
        if not line.startswith(" ") and "{ return" not in line:  # Only a function's body is edited.
            continue
        code = line.partition("//")[0]
        for kind, edits in EDITS.items():
            for pattern, replacement in edits:
                for match in re.finditer(pattern, code):
                    edited = line[: match.start()] + match.expand(replacement) + line[match.end() :]
                    whole = "".join([*lines[:number], edited, *lines[number + 1 :]])
                    yield Fault(kind, number + 1, edited.strip(), whole)


def subjects(folder: Path) -> Iterator[Subject]:
    """Of the variants that share a source and an entry, only the first. Rivals are left out."""
    for name in ("conf/kernel", "kernels", "tests/awkward"):
        shutil.copytree(locations.BUNDLE / name, folder / name)
    seen = set()
    for path in [*sorted(folder.glob("conf/kernel/*.yaml")), folder / "tests/awkward/awkward.yaml"]:
        manifest = parse_manifest(read_mapping(path), path)
        for name, variant in manifest.variants.items():
            spec = variant.spec
            if spec.rival or (key := (spec.source, spec.entry, spec.stages)) in seen:
                continue
            seen.add(key)
            shape = SHAPES[len(spec.dims)]
            if path.stem == "awkward":
                shape = parse_sizes(str(spec.size), spec.dims)[0]
            point = Point(manifest.name, name, shape, iterations=2, warmup=0, cache="warm")
            yield Subject(manifest, point)


class Lab:
    """Measures the faults of one subject, each as a variant of its own, in one worker."""

    def __init__(self, subject: Subject, faults: list[Fault], finder: DeviceFinder) -> None:
        self._subject = subject
        self._saved = subject.source.with_name("saved.npz")
        self._dump = subject.source.with_name("dump.py")
        self._dump.write_text(
            "import numpy as np\n\ndef dump(seed, **given):\n    if seed == 0:\n"
            f"        arrays = {{k: v for k, v in given.items() if isinstance(v, np.ndarray)}}\n"
            f"        np.savez({json.dumps(str(self._saved))}, **arrays)\n"
            "    return 'saved'\n"
        )
        manifests: dict[str, Manifest] = {}
        for index, text in enumerate([subject.source.read_text(), *(one.text for one in faults)]):
            manifests |= self._manifests(index, text)
        options = WorkerOptions(
            0, TIMEOUT_S, False, dict.fromkeys(Timing, Sampling(0.01, 0.01)), True
        )
        device: Device = finder.find("cpu")[0]
        self._supervisor = Supervisor(finder.worker, device, manifests, options, None, print)

    def measure(self, index: int) -> Result:
        """Index 0 is the original, and the faults follow."""
        return self._run(f"judged {index}")

    def arrays(self, index: int) -> dict[str, bytes]:
        """What the first launch leaves in the buffers."""
        self._run(f"saved {index}")
        with np.load(self._saved) as saved:
            return {name: saved[name].tobytes() for name in saved}

    def failed_audits(self, index: int) -> list[str]:
        """The inputs of `audit` that break this fault, and not the original."""

        def breaks(index: int, name: str) -> bool:
            own = self._subject.point
            point = AuditPoint(f"judged {index}", own.variant, own.shape, input=name)
            return self._supervisor.measure(point, 0, math.inf).result.status.failed

        return [name for name in INPUTS if breaks(index, name) and not breaks(0, name)]

    def close(self) -> None:
        self._supervisor.stop()

    def _run(self, name: str) -> Result:
        return self._supervisor.measure(
            replace(self._subject.point, kernel=name), 0, math.inf
        ).result

    def _manifests(self, index: int, text: str) -> dict[str, Manifest]:
        manifest, name = self._subject.manifest, str(self._subject.point.variant)
        source = self._subject.source.with_name(f"planted_{name}_{index}.cl")
        source.write_text(text)
        own = (manifest.data.get("variants") or {}).get(name) or {}
        judged = own | {"source": str(source), "default_when": None}  # It is the only variant.
        saved = judged | {"check": f"{self._dump}:dump"}
        return {
            f"{use} {index}": parse_manifest(
                manifest.data | {"variants": {name: fields}}, manifest.path
            )
            for use, fields in (("judged", judged), ("saved", saved))
        }


def try_faults(subject: Subject, faults: list[Fault], finder: DeviceFinder) -> Iterator[str]:
    """The outcome of each fault. A survivor is printed, with its error beside the original's."""
    with closing(Lab(subject, faults, finder)) as lab:
        original = lab.measure(0)
        if not original.verified:
            raise RuntimeError(f"{subject.point.variant} is not verified: {original.reason}")
        for index, fault in enumerate(faults, 1):
            result = lab.measure(index)
            if result.status in (Status.BUILD_FAILED, Status.SKIPPED):
                yield "not built"
            elif not result.verified:
                yield "weak_check" if result.status is Status.OK else result.status
            elif lab.arrays(index) == lab.arrays(0):
                yield "same output"
            else:
                errors = result.rel_error or math.inf, original.rel_error or 0
                outcome = "as exact" if errors[0] <= 2 * errors[1] else "survived"
                print(
                    f"{outcome}: {subject.source.name}:{fault.line} ({fault.kind}), rel_error "
                    f"{result.rel_error} for {original.rel_error}, audit fails "
                    f"{', '.join(lab.failed_audits(index)) or 'nothing'}\n    {fault.edited_line}",
                    flush=True,
                )
                yield outcome


def main(seed: int = 0, each: int = 2, names: tuple[str, ...] = ()) -> None:
    """Plant up to `each` faults of each kind in each kernel."""
    outcomes: Counter[str] = Counter()
    with scratch() as folder, DeviceFinder(print, "a benchmark") as finder:
        for subject in subjects(folder):
            if names and not {subject.point.kernel, subject.point.variant} & set(names):
                continue
            generator = random.Random(f"{seed} {subject.point.kernel} {subject.point.variant}")
            possible, faults = list(faults_in(subject.source.read_text())), []
            for kind in EDITS:
                of_kind = [fault for fault in possible if fault.kind == kind]
                faults += generator.sample(of_kind, min(each, len(of_kind)))
            outcomes.update(try_faults(subject, faults, finder))
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    changed = outcomes.total() - outcomes["not built"] - outcomes["same output"]
    caught = changed - outcomes["survived"] - outcomes["as exact"]
    text = f"{caught} of {changed} ({caught / changed:.1%})"
    met = changed >= LEAST_FAULTS and caught >= TARGET * changed
    report("Faults that change the output and get no verified figure", text, f"{TARGET:.0%}", met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=2)
    parser.add_argument("names", nargs="*")
    given = parser.parse_args()
    main(given.seed, given.each, tuple(given.names))
