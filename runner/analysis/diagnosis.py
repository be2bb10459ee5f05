"""Apply every rule to a sweep. Findings are derived on reading, so better rules help old sweeps."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from runner.analysis import point_rules, series_rules
from runner.analysis.finding import Finding
from runner.analysis.recorded import with_seed_and_options
from runner.results.device import Device
from runner.results.folder import Description
from runner.results.rates import rates
from runner.results.record import Result, Status

Diagnosed = list[tuple[Result, list[Finding]]]


def own_findings(result: Result, device: Device) -> list[Finding]:
    if result.status is not Status.OK:
        return []
    derived = rates(result)
    found = ((rule.__name__, rule(result, derived, device)) for rule in point_rules.RULES)
    return [Finding(code, evidence) for code, evidence in found if evidence]


def diagnose(
    results: Iterable[Result], sweep: Description, keep_samples: bool = False
) -> Diagnosed:
    """Each result with its findings, in order. Samples are most of a long sweep's memory."""
    diagnosed = {
        result.key: (
            result if keep_samples else replace(result, samples_s=()),
            own_findings(result, sweep.device(result.device_id)),
        )
        for result in (with_seed_and_options(each, sweep) for each in results)
    }
    measured = [result for result, _ in diagnosed.values() if result.status is Status.OK]
    for code, (result, evidence) in _among_neighbours(measured, sweep):
        findings = diagnosed[result.key][1]
        if all(finding.code != code for finding in findings):
            findings.append(Finding(code, evidence))
    return list(diagnosed.values())


def _among_neighbours(
    results: list[Result], sweep: Description
) -> Iterator[tuple[str, tuple[Result, str]]]:
    for curve in series_rules.curves(results):
        for rule in (series_rules.cliff, series_rules.flops_mismatch):
            yield from (
                (rule.__name__, hit) for hit in rule(curve, sweep.device(curve[0].device_id))
            )
    across = series_rules.repeats_optimised_away
    yield from ((across.__name__, hit) for hit in across(results))
