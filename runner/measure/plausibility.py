"""Hold a point's rates to the device's ceilings."""

from runner import units
from runner.measure.case import Case
from runner.measure.ceilings import CeilingKeeper
from runner.measure.failure import Stop
from runner.measure.work import Work
from runner.results.record import Status

IMPLAUSIBLE_ABOVE = 2.0


def require_plausible(
    keeper: CeilingKeeper, case: Case, work: Work, kernel_s: float, verified: bool
) -> None:
    """Only a declared formula can be at fault, and data that fits in cache may beat memory.

    A rate is not judged against a ceiling that is unknown.
    """
    spec, device = case.choice.variant.spec, case.choice.device
    claims = []
    if work.flops:
        claims.append(("flops", case.precision, work.flops, case.ceiling_factor, "GFLOPS"))
    if case.footprint_bytes > device.cache_bytes:
        claims.append(("bytes", "memory", work.bytes, 1.0, "GB/s"))
    for field, resource, amount, factor, unit in claims:
        if not keeper.value(resource):
            continue
        rate = amount / kernel_s / 1e9
        if rate > keeper.value(resource) * factor * (1 if verified else IMPLAUSIBLE_ABOVE):
            keeper.probe_again(resource)
        ceiling = keeper.value(resource) * factor
        declared = getattr(spec, field)
        if declared and rate > IMPLAUSIBLE_ABOVE * ceiling:
            remedy = " If the kernel uses matrix units, set `ceiling_factor`." * (field == "flops")
            raise Stop(
                Status.IMPLAUSIBLE,
                f"The formula `{field}: {declared}` gives {amount:.4g} in {units.seconds(kernel_s)}"
                f", which is {units.figure(rate / ceiling)} times the measured {resource} ceiling "
                f"of {device.name} ({units.figure(ceiling)} {unit}). Check the formula.{remedy}",
            )
