"""The finding rules that compare several results, such as neighbouring sizes of one curve.

A rule yields each result that has the finding, together with a sentence of evidence.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from runner.analysis.findings.point_rules import is_underfilled
from runner.analysis.series import group_by
from runner.results.device import Device
from runner.results.naming import (
    curve_axis,
    curve_step,
    fixed_dims,
    param_axis,
    series,
    size_text,
)
from runner.results.result import Result
from runner.units import figure, seconds

CLIFF_BELOW = 0.6  # A size is a cliff if its rate is below this fraction of its neighbours' rate.
NEIGHBOURS = 3  # A size is compared with this many neighbours on each side.
# If time grows as size^a and the FLOP count as size^b, a and b may differ by this much.
MISMATCH_ABOVE = 0.7
# A result is used only if it takes this many times as long as an empty kernel.
MIN_LAUNCH_FLOORS = 10

Flagged = Iterator[tuple[Result, str]]


def curves(results: Sequence[Result]) -> list[list[Result]]:
    """Group results that differ only in size, or in the dims that their grid varies.

    Each group is sorted from small to large.
    """
    groups = group_by(results, lambda result: (series(result), fixed_dims(result), result.round))
    return [sorted(group, key=lambda r: (math.prod(r.shape), r.shape)) for group in groups.values()]


def cliff(curve: Sequence[Result], device: Device) -> Flagged:
    """Report a size that is much slower than the sizes on both sides of it.

    The size is judged by its fastest sample, so that noise alone does not make a cliff.
    """
    curve = [result for result in curve if result.work and _is_long_enough(result)]
    rates = [result.work / (result.time_s or math.inf) for result in curve]
    for index, result in enumerate(curve[1:-1], 1):
        before = rates[max(0, index - NEIGHBOURS) : index]
        after = rates[index + 1 : index + 1 + NEIGHBOURS]
        usual = min(statistics.median(before), statistics.median(after))
        if result.work / (result.time_min_s or math.inf) < CLIFF_BELOW * usual:
            below, size, above = map(_place, curve[index - 1 : index + 2])
            where = size if result.along else f"Size {size}"
            fraction = f"{rates[index] / usual:.0%} of the rate"
            yield result, f"{where} runs at {fraction} of its neighbours, {below} and {above}."


def flops_mismatch(curve: Sequence[Result], device: Device) -> Flagged:
    """Report a curve whose time and declared FLOPs grow with different powers of the size.

    The powers must differ in both halves of the size range. A single jump in time, as when the data
    stops fitting in the cache, affects only one half and is not reported.
    """
    usable = [r for r in curve if r.flops and _is_long_enough(r) and not is_underfilled(r, device)]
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
        first, name = usable[0], curve_axis(usable[0]).removeprefix("dims.")
        start = _place(first) if first.along else f"size {_place(first)}"
        evidence = (
            f"From {start} to {_place(usable[-1])}, time grows "
            f"as {name}^{time:.1f} and the FLOP count as {name}^{flops:.1f}."
        )
        yield from ((result, evidence) for result in usable)


def repeats_optimised_away(results: Sequence[Result]) -> Flagged:
    """Report a param that multiplies the declared work but hardly changes the time.

    That suggests that the compiler removed a repeat loop. This rule covers the results for which
    the worker made no such test, as when the manifest declares no `repeats`.
    """
    undeclared = [result for result in results if result.repeats_removed is None]
    for name, group in _along_each_param(undeclared):
        least = min(group, key=lambda result: result.work)
        for result in group:
            flat = _kernel_s(result) < 1.5 * _kernel_s(least)
            # A rate below the compute ceiling may be true, because extra arithmetic can run while
            # the kernel waits for memory.
            peak_gflops = result.peak_gflops or math.inf
            plausible = result.flops and result.flops / _kernel_s(result) / 1e9 <= peak_gflops
            if flat and not plausible and result.work >= 16 * least.work > 0:
                evidence = (
                    f"{name}={result.params[name]} declares {figure(result.work / least.work)} "
                    f"times the work of {name}={least.params[name]}, in "
                    f"{seconds(_kernel_s(result))} against {seconds(_kernel_s(least))}. "
                    f"Its rates are inflated: put `repeats: {name}` in the manifest."
                )
                yield result, evidence


def _along_each_param(results: Sequence[Result]) -> Iterator[tuple[str, list[Result]]]:
    """Yield each group of results that differ in only one param, with that param's name.

    The groups are built for one param at a time. Building them for all params at once would take
    memory in proportion to the square of the number of params.
    """
    values = defaultdict(set)
    for result in results:
        for name, value in result.params.items():
            values[name].add(value)
    swept = [name for name in values if len(values[name]) > 1]
    if not swept:
        return
    # Each (axis, value) pair is replaced by a number, to keep the keys small.
    numbers: dict[tuple[str, str], int] = {}
    keys = [[numbers.setdefault(pair, len(numbers)) for pair in series(r)] for r in results]
    for name in swept:
        param_ids = {number for (axis, _), number in numbers.items() if axis == param_axis(name)}
        groups = defaultdict(list)
        for result, key in zip(results, keys, strict=True):
            if name in result.params:
                others = tuple(number for number in key if number not in param_ids)
                groups[others, result.shape, result.round].append(result)
        yield from ((name, group) for group in groups.values() if len(group) > 1)


def _kernel_s(result: Result) -> float:
    return result.launch_s or math.inf


def _is_long_enough(result: Result) -> bool:
    """Whether the kernel runs long enough that the cost of launching it hardly matters."""
    return _kernel_s(result) >= MIN_LAUNCH_FLOORS * (result.launch_floor_s or 0)


def _side(result: Result) -> int:
    return curve_step(result) if result.along else max(result.shape)


def _place(result: Result) -> str:
    """Name a result's place on its curve, such as "512" or, along one dim, "k=64"."""
    if result.along:
        return " ".join(f"{result.dims[index]}={result.shape[index]}" for index in result.along)
    return size_text(result.shape)


def _powers(curve: Sequence[Result]) -> tuple[float, float]:
    """Fit time = size^a and FLOPs = size^b to the curve, and return a and b."""
    sizes = [math.log(_side(result)) for result in curve]
    times = [math.log(_kernel_s(result)) for result in curve]
    flops = [math.log(result.flops or 1) for result in curve]
    fit = statistics.linear_regression
    return fit(sizes, times).slope, fit(sizes, flops).slope
