"""Baselines, counts and repeats measure what they claim."""

import itertools

import numpy as np
import pytest
from kit import RIGHT, load_manifest, point, refused, write_kernel

from runner.measure.builds import BuildCache
from runner.measure.repeats import loop_was_removed
from runner.measure.timing import baseline
from runner.measure.timing.stopping import Fixed
from runner.results.columns import NUMBERS, as_row

SORTS_IN_PLACE = """
def twice(x):
    if x.size > 1 and (x[1:] >= x[:-1]).all():
        raise ValueError("sorted already")
    y = 2 * x
    x.sort()
    return {"y": y}
"""


def with_baseline(lab, script):
    (lab.folder / "host.py").write_text(script)
    manifest = load_manifest(write_kernel(lab.folder, reference="host.py:twice"))
    return lab.point_runner(manifest, baseline=True).measure(point(manifest, 1000), 0).result


def test_every_baseline_call_gets_the_inputs_and_the_time_has_an_interval(lab):
    row = as_row(with_baseline(lab, SORTS_IN_PLACE))
    assert row["status"] == "ok", row["reason"]
    assert 0 < row["baseline_ci_low_s"] <= row["baseline_s"] <= row["baseline_ci_high_s"]
    assert {"baseline_ci_low_s", "baseline_ci_high_s"} <= set(NUMBERS)


def test_an_error_in_the_baseline_fails_its_point(lab):
    script = (
        "calls = []\ndef twice(x):\n    calls.append(1)\n"
        "    assert len(calls) < 6, 'worn out'\n    return {'y': 2 * x}\n"
    )
    refused(with_baseline(lab, script), "script_failed", r"baseline.*host.py, line 4.*worn out")


class Host:
    """A stand-in for `Reference` that calls a plain function of x."""

    def __init__(self, function):
        self.function = function

    def read_by_reference(self, names):
        return list(names)

    def bound(self, inputs, may_overwrite):
        return lambda: self.function(inputs["x"])


def sort_in_place(x):
    x.sort()
    return {"y": x}


@pytest.mark.parametrize(
    ("function", "copies"),
    [
        (lambda x: {"y": x}, 1),
        (lambda x: {"y": x[::-1]}, 1),
        (lambda x: {"y": (2 * x).T}, 1),
        (lambda x: {"y": 7}, 1),
        (lambda x: {"y": 2 * x[0]}, 1),
        (lambda x: {"y": np.broadcast_to(x.max(), x.shape)}, 1),
        (lambda x: {"y": np.zeros(x.shape)}, 1),
        (lambda x: dict.fromkeys("yz", 2 * x), 1),
        (lambda x: {"y": x, "z": x}, 2),
        (lambda x: {"y": x[::-1].copy(), "z": 2 * x}, 0),
        (sort_in_place, 0),
    ],
)
def test_a_baseline_writes_each_output_once(function, copies, monkeypatch):
    x, written, empty = np.arange(16.0)[::-1].reshape(4, 4), [], np.empty
    timed = baseline.Baseline(Host(function), {"x": x}, {"y": x, "z": x}, is_function=True)

    def allocate(shape, dtype):
        # NumPy's own `broadcast_shapes` calls `empty` with a dtype of 0 bytes. That is no copy.
        if np.dtype(dtype).itemsize:
            written.append(shape)
        return empty(shape, dtype)

    monkeypatch.setattr(np, "empty", allocate)
    timed.samples_s(Fixed(1))
    assert written == [(4, 4)] * copies


def test_a_lazy_result_is_computed_in_every_call():
    computed = []

    class Lazy:
        def __array__(self, dtype=None, copy=None):
            computed.append(1)
            return np.ones(4)

    x = np.ones(4)
    host = Host(lambda x: {"y": Lazy()})
    baseline.Baseline(host, {"x": x}, {"y": x}, is_function=False).samples_s(Fixed(3))
    assert len(computed) == 1 + 3


def counted(lab, statement, parameter="global uint *steps", shape=1, n=1000, name="twice"):
    code = f"""
    #define NAMED(name) name
    kernel void {name}(int n, global float *x, global float *y  // and a counter {{
    #ifdef COUNTED
        , {parameter}
    #endif
    ) {{
        const int i = get_global_id(0);
        {RIGHT}
    #ifdef COUNTED
        if (i < n) {statement};
    #endif
    }}"""
    counting = {"define": "COUNTED", "shape": [shape]}
    return lab.measure(code=code, counting=counting, items="count", n=n)


@pytest.mark.parametrize(
    ("statement", "fields", "count"),
    [
        ("atomic_add(steps, 50000000u)", {}, 50_000_000_000),
        ("atomic_add(steps, 1u << 22)", {"n": 2048}, 2**33),
        ("atomic_add(steps + i % 3, 60000000u)", {"shape": 3}, 60_000_000_000),
        ("atomic_add(steps, 9000000u)", {"parameter": "global uint *const steps"}, 9_000_000_000),
        ("atomic_add((global uint *)p, 9000000u)", {"parameter": "global void *p"}, 9_000_000_000),
        ("steps[i] = 4000000000u", {"shape": "n"}, 4_000_000_000_000),
        ("steps[0] = 5", {}, 5),
    ],
)
def test_a_counter_that_wraps_gives_the_whole_count(lab, statement, fields, count):
    result = counted(lab, statement, **fields)
    assert result.items == count, result.reason


def test_a_count_that_cannot_be_known_is_refused(lab):
    twice_too_much = "{ atomic_add(steps, 3000000000u); atomic_add(steps, 3000000000u); }"
    refused(counted(lab, twice_too_much), "skipped", "may have wrapped.*ulong")


def test_a_kernel_that_a_macro_names_is_counted_only_if_it_had_no_time_to_wrap(lab, monkeypatch):
    monkeypatch.setattr("runner.measure.counting.MAX_STEPS_PER_UNIT_S", 1.0)
    assert counted(lab, "atomic_inc(steps)", name="NAMED(twice)").items == 1000
    monkeypatch.setattr("runner.measure.counting.MAX_STEPS_PER_UNIT_S", 1e30)
    refused(counted(lab, "atomic_inc(steps)", name="NAMED(twice)"), "skipped", "cannot be checked")


def up_to(most, time_with):
    return lambda count: time_with(count) if count <= most else None


@pytest.mark.parametrize(
    ("count", "time_with", "removed"),
    [
        (2, lambda count: count if count <= 2 else 4 * count, False),
        (2, lambda count: 2 if count <= 2 else 2 * count, False),
        (2, up_to(10, lambda count: count), False),
        (6, up_to(6, lambda count: count), False),
        (6, up_to(32, lambda count: 1.0), None),
        (500, up_to(500, lambda count: 1.0), True),
    ],
    ids=[
        "slower when long",
        "two as one",
        "a few more",
        "only fewer",
        "maybe hidden",
        "flat over 500",
    ],
)
def test_a_loop_is_called_removed_only_on_evidence(count, time_with, removed):
    assert loop_was_removed(count, time_with) is removed


def test_a_brief_slowdown_does_not_make_a_loop_look_removed():
    slowdowns = itertools.chain([1, 2, 2], itertools.repeat(1))
    assert loop_was_removed(2, lambda count: count * next(slowdowns)) is False


@pytest.mark.parametrize("disturbed", range(5))
def test_one_slow_reading_does_not_make_a_removed_loop_look_kept(disturbed):
    readings = itertools.count()
    assert loop_was_removed(1000, lambda count: 5 if next(readings) == disturbed else 1) is True


@pytest.mark.parametrize(
    ("value", "literal"), [(6, "48"), ("6u", "48u"), ("0xF", "120"), ("6.0f", "48.0f")]
)
def test_other_repeat_counts_keep_the_variant_and_the_literals_type(
    lab, value, literal, monkeypatch
):
    built, prepare = {}, BuildCache.prepare

    def record(builds, resolved, *rest):
        workload, program = prepare(builds, resolved, *rest)
        built[dict(workload.defines)["R"]] = resolved.variant.name
        return workload, program

    monkeypatch.setattr(BuildCache, "prepare", record)
    monkeypatch.setattr("runner.measure.repeats.MORE", (8,))
    monkeypatch.setattr("runner.measure.repeats.GROWTH", np.inf)
    variants = {"picky": {"constraints": "compute_units < 0 or R > 20"}, "plain": {}}
    body = f"for (int r = 0; r < R; r++) {RIGHT}"
    fields = {"params": {"R": value}, "repeats": "R", "variants": variants}
    manifest = load_manifest(write_kernel(lab.folder, body, **fields))
    result = lab.point_runner(manifest).measure(point(manifest, 8), 0).result
    assert (result.status, result.variant) == ("ok", "plain"), result.reason
    assert built[literal] == "plain"
