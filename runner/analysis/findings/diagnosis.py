"""Apply the finding rules to results.

Findings are not stored in the journal. They are derived whenever a sweep is read, so a new or
improved rule also applies to old sweeps.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from runner.analysis.findings import point_rules, series_rules
from runner.analysis.recorded import with_seed_and_options
from runner.results.device import Device
from runner.results.folder import SweepInfo
from runner.results.rates import rates
from runner.results.result import Result, Status

# What to try for each finding code. The order is the order of importance in summaries.
ADVICE = {
    "weak_check": "Until the test can fail, the figures are marked `unverified`.",
    "unverified": "Add a `reference` or a `check` for every output.",
    "shared_device": "The time is not the kernel's alone. Stop the other work, and measure again.",
    "unused_param": "Until that is mended, points that differ in it may run the same code.",
    "repeats_optimised_away": "Make each repeat depend on the last, or repeat with `iterations`.",
    "flops_mismatch": "Check the `flops` formula. If it is right, efficiency changes with size.",
    "printf": "Remove it before you time the kernel, or put it between `#if DEBUG` and `#endif`.",
    "compiler_warning": "`inspect` saves the whole log. Fix the source, or add -w to `options`.",
    "throttled": "The time is true for that clock. Compare it only with times at a similar clock.",
    "transfer_bound": "Keep the data on the device for more launches, in pinned memory.",
    "launch_bound": "Give each launch more work: a larger size, or several kernels fused.",
    "host_gaps": "Use fewer and longer launches, and wait for the device only where you must.",
    "spills": "Keep fewer values at a time: a smaller tile for each work-item, or less unrolling.",
    "underfilled": "Use more work-items, smaller work-groups or tiles, or a larger size.",
    "low_occupancy": "More warps would hide more waiting. Try a smaller tile or work-group.",
    "partial_wave": "Choose a tile or a size that fills the last wave, or use smaller work-groups.",
    "cache_resident": "For memory's speed, use cache=cold and a larger size.",
    "cliff": "Look for strides that collide in cache or memory banks; try padding the rows.",
    "noisy": "Close other programs, or raise timing.time_cap or `rounds`.",
    "drift": "Raise `warmup` if it speeds up. If it slows down, look for heat or other load.",
    "cold_start": "Leave the first launch out of your own timings, as warmup=auto does.",
}


@dataclass(frozen=True, slots=True)
class Finding:
    """One remark about a result: a code such as "noisy", and a sentence with the evidence."""

    code: str
    evidence: str

    @property
    def advice(self) -> str:
        return ADVICE[self.code]


Diagnosed = list[tuple[Result, list[Finding]]]


def point_findings(result: Result, device: Device) -> list[Finding]:
    """Return the findings that need only this one result, and not the rest of the sweep."""
    if result.status is not Status.OK:
        return []
    derived = rates(result)
    found = ((rule.__name__, rule(result, derived, device)) for rule in point_rules.RULES)
    return [Finding(code, evidence) for code, evidence in found if evidence]


def diagnose(results: Iterable[Result], sweep: SweepInfo, keep_samples: bool = False) -> Diagnosed:
    """Return each result with all its findings, in the order given.

    The samples take most of a long sweep's memory, so they are dropped unless `keep_samples` is
    set.
    """
    diagnosed = {
        result.key: (
            result if keep_samples else replace(result, samples_s=()),
            point_findings(result, sweep.device(result.device_id)),
        )
        for result in (with_seed_and_options(each, sweep) for each in results)
    }
    # A time that other programs' load has lengthened must not look like an effect of the size.
    measured = [r for r, _ in diagnosed.values() if r.status is Status.OK and not r.is_loaded]
    for code, result, evidence in _series_findings(measured, sweep):
        findings = diagnosed[result.key][1]
        if all(finding.code != code for finding in findings):
            findings.append(Finding(code, evidence))
    return list(diagnosed.values())


def _series_findings(results: list[Result], sweep: SweepInfo) -> Iterator[tuple[str, Result, str]]:
    """Apply the rules that compare several results. Yield each code, result and evidence."""
    for curve in series_rules.curves(results):
        for rule in (series_rules.cliff, series_rules.flops_mismatch):
            for result, evidence in rule(curve, sweep.device(curve[0].device_id)):
                yield rule.__name__, result, evidence
    for result, evidence in series_rules.repeats_optimised_away(results):
        yield "repeats_optimised_away", result, evidence
