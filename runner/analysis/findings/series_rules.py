"""Findings that need a result's neighbours. Each rule yields results with their evidence."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from runner.analysis.findings.point_rules import is_underfilled
from runner.results.device import Device
from runner.results.naming import param_axis, series, size_text
from runner.results.result import Result
from runner.units import figure, seconds

CLIFF_BELOW = 0.6  # of the rate on both sides
NEIGHBOURS = 3  # on each side
MISMATCH_ABOVE = 0.7  # between the powers of size by which time and FLOPs grow
CLEAR_OF_LAUNCH = 10  # launch floors

Flagged = Iterator[tuple[Result, str]]


def curves(results: Sequence[Result]) -> list[list[Result]]:
    """Results that differ only in size, smallest first."""
    grouped = defaultdict(list)
    for result in results:
        grouped[series(result), result.round].append(result)
    return [
        sorted(curve, key=lambda r: (math.prod(r.shape), r.shape)) for curve in grouped.values()
    ]


def cliff(curve: Sequence[Result], device: Device) -> Flagged:
    """Even the size's fastest sample must be far below the typical rate on both sides."""
    curve = [result for result in curve if result.work and _clear_of_launch(result)]
    rates = [result.work / (result.time_s or math.inf) for result in curve]
    for index, result in enumerate(curve[1:-1], 1):
        before, after = (
            rates[max(0, index - NEIGHBOURS) : index],
            rates[index + 1 : index + 1 + NEIGHBOURS],
        )
        usual = min(statistics.median(before), statistics.median(after))
        if result.work / (result.time_min_s or math.inf) < CLIFF_BELOW * usual:
            below, size, above = (size_text(r.shape) for r in curve[index - 1 : index + 2])
            share = f"{rates[index] / usual:.0%} of the rate"
            yield result, f"Size {size} runs at {share} of its neighbours, {below} and {above}."


def flops_mismatch(curve: Sequence[Result], device: Device) -> Flagged:
    """The gap must hold in both halves of the range: falling out of cache is one step."""
    usable = [r for r in curve if r.flops and _clear_of_launch(r) and not is_underfilled(r, device)]
    if len(usable) < 3 or _side(usable[-1]) < 4 * _side(usable[0]):
        return
    centre = math.sqrt(_side(usable[0]) * _side(usable[-1]))
    middle = min(range(1, len(usable) - 1), key=lambda i: abs(math.log(_side(usable[i]) / centre)))
    halves = usable[: middle + 1], usable[middle:]
    if any(_side(half[-1]) < 1.4 * _side(half[0]) for half in halves):
        return
    gaps = [time - flops for time, flops in map(_powers, halves)]
    if min(gaps) > MISMATCH_ABOVE or max(gaps) < -MISMATCH_ABOVE:
        time, flops = _powers(usable)
        evidence = (
            f"From size {size_text(usable[0].shape)} to {size_text(usable[-1].shape)}, time grows "
            f"as size^{time:.1f} and the FLOP count as size^{flops:.1f}."
        )
        yield from ((result, evidence) for result in usable)


def repeats_optimised_away(results: Sequence[Result]) -> Flagged:
    """For a manifest with no `repeats`: a param multiplies the declared work, and not the time."""
    undeclared = [result for result in results if result.repeats_removed is None]
    for name, group in _along_each_param(undeclared):
        least = min(group, key=lambda result: result.work)
        for result in group:
            flat = _kernel_s(result) < 1.5 * _kernel_s(least)
            # Under the ceiling, more arithmetic can really hide behind memory traffic.
            hidden = result.flops and result.flops / _kernel_s(result) / 1e9 <= (
                result.peak_gflops or math.inf
            )
            if flat and not hidden and result.work >= 16 * least.work > 0:
                evidence = (
                    f"{name}={result.params[name]} declares {figure(result.work / least.work)} "
                    f"times the work of {name}={least.params[name]}, in "
                    f"{seconds(_kernel_s(result))} against {seconds(_kernel_s(least))}. "
                    f"Its rates are inflated: put `repeats: {name}` in the manifest."
                )
                yield result, evidence


def _along_each_param(results: Sequence[Result]) -> Iterator[tuple[str, list[Result]]]:
    """Groups of results that differ in one param only, each with that param's name.

    The groups of one param are dropped before the next is begun. To hold those of all params at
    once takes memory in proportion to the square of their number.
    """
    values = defaultdict(set)
    for result in results:
        for name, value in result.params.items():
            values[name].add(value)
    swept = [name for name in values if len(values[name]) > 1]
    if not swept:
        return
    # A number for each (axis, value) keeps the keys small.
    numbers: dict[tuple[str, str], int] = {}
    keys = [[numbers.setdefault(pair, len(numbers)) for pair in series(r)] for r in results]
    for name in swept:
        own = {number for (axis, _), number in numbers.items() if axis == param_axis(name)}
        groups = defaultdict(list)
        for result, key in zip(results, keys, strict=True):
            if name in result.params:
                others = tuple(number for number in key if number not in own)
                groups[others, result.shape, result.round].append(result)
        yield from ((name, group) for group in groups.values() if len(group) > 1)


def _kernel_s(result: Result) -> float:
    return result.launch_s or math.inf


def _clear_of_launch(result: Result) -> bool:
    return _kernel_s(result) >= CLEAR_OF_LAUNCH * (result.launch_floor_s or 0)


def _side(result: Result) -> int:
    return max(result.shape)


def _powers(curve: Sequence[Result]) -> tuple[float, float]:
    """The powers of size by which time and FLOPs grow."""
    sizes = [math.log(_side(result)) for result in curve]
    times = [math.log(_kernel_s(result)) for result in curve]
    flops = [math.log(result.flops or 1) for result in curve]
    fit = statistics.linear_regression
    return fit(sizes, times).slope, fit(sizes, flops).slope
