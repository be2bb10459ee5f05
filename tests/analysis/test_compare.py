"""Test `compare` and its verdicts, using literal times."""

import json
import math
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import GPU
from markdown_it import MarkdownIt
from scipy import stats
from sweeps import MARKUP, measured, rounds, unmeasured, write_sweep

from runner.analysis.compare.matching import match_by_axis, match_sweeps
from runner.analysis.compare.statistics import GPU_NOISE, Noise, change
from runner.analysis.compare.table import note
from runner.analysis.compare.verdicts import judge
from runner.cli.verbs.compare import parse_threshold
from runner.errors import UserError
from runner.results.device_state import DeviceState
from runner.results.point import Timing
from runner.results.result import Status

STEADY = [1.000, 1.002, 0.999, 1.001, 0.998]
NOISY = [1.0, 1.4, 0.8, 1.2, 0.9]


def times(values, factor):
    return [value * factor for value in values]


@pytest.fixture
def compared(tmp_path):
    def compare(old, new, device=GPU, threshold=None):
        before, after = write_sweep(tmp_path / "a", old), write_sweep(tmp_path / "b", new, device)
        pairing = match_sweeps(before.describe(), before.reader(), after.describe(), after.reader())
        return judge(pairing, threshold)

    return compare


@pytest.fixture
def by(tmp_path):
    def compare(results, axis):
        folder = write_sweep(tmp_path / "a", results)
        return judge(match_by_axis(folder.describe(), folder.reader(), axis))

    return compare


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (STEADY, times(STEADY, 1.03), "slower"),
        (STEADY, times(STEADY, 0.97), "faster"),
        (STEADY, times(STEADY, 1.002), "same"),
        (STEADY, times(STEADY, 1.01), "inconclusive"),
        (NOISY, times(NOISY, 1.2), "inconclusive"),
        (NOISY, NOISY, "inconclusive"),
        ([1, 1], [1, 1], "same"),
        ([1.0], [1.0], "inconclusive"),
        ([1.0], [1.2], "inconclusive"),
        ([1.0], [1.3], "slower"),
        ([1.0], [0.7], "faster"),
        (STEADY, [1.2], "inconclusive"),
        ([1.0, 1.01], [8.0, 12.0], "slower"),
    ],
)
def test_verdicts(old, new, verdict):
    assert change(old, new, GPU_NOISE, 1).verdict == verdict


def test_the_interval_is_welchs_on_log_times_with_bonferroni_correction():
    new = [1.31, 1.22, 1.27, 1.35]
    test = stats.ttest_ind(*([math.log(t) for t in side] for side in (new, NOISY)), equal_var=False)
    found = change(NOISY, new, Noise(0.01, 1e9), points=10)
    expected = [math.exp(end) for end in test.confidence_interval(1 - 0.05 / 10)]
    assert [found.low, found.high] == pytest.approx(expected)


def test_identical_code_is_rarely_called_slower_even_with_many_points():
    draw = random.Random(0).lognormvariate

    def alarms(points):
        sides = ([[draw(0, 0.2) for _ in range(5)] for _ in "ab"] for _ in range(points))
        return any(change(*two, Noise(0, 2), points).verdict == "slower" for two in sides)

    assert sum(alarms(30) for _ in range(100)) <= 5


def test_with_one_round_a_note_gives_the_limit_and_advises_more_rounds(compared):
    comparison = compared([measured(time_s=1)], [measured(time_s=1.1)])
    assert not comparison.regressed
    assert "beyond 1.25×" in comparison.notes[-1]
    assert "rounds=5" in comparison.notes[-1]


def test_a_point_measured_twice_in_a_round_is_one_observation(compared):
    old, new = ([measured(time_s=t), measured(time_s=t, point_id="twin")] for t in (1, 1.1))
    assert [row.verdict for row in compared(old, new).rows] == ["inconclusive"]


@pytest.mark.parametrize(
    ("timing", "factor", "verdict", "set_aside"),
    [
        (Timing.WALL, 1.5, "slower", 2),
        (Timing.WALL, 1, "inconclusive", 2),
        (Timing.KERNEL, 1.5, "inconclusive", 0),
    ],
)
def test_rounds_slowed_by_load_are_left_out_on_a_shared_processor(
    compared, timing, factor, verdict, set_aside
):
    old, new = [1, 2, 1.01, 2, 0.99], times(STEADY, factor)
    (row,) = compared(rounds(old, timing=timing), rounds(new, timing=timing)).rows
    assert (row.verdict, row.set_aside) == (verdict, set_aside)


def test_load_at_one_point_makes_smaller_changes_elsewhere_inconclusive(compared):
    old = [each for size in (1, 2, 3) for each in rounds(STEADY, size, timing=Timing.WALL)]
    new = [
        *rounds(times(STEADY, 2), 1, timing=Timing.WALL, time_min_s=1.0),
        *rounds(times(STEADY, 1.9), 2, timing=Timing.WALL),
        *rounds(times(STEADY, 3), 3, timing=Timing.WALL),
    ]
    comparison = compared(old, new)
    assert [row.verdict for row in comparison.rows] == ["inconclusive", "inconclusive", "slower"]
    assert "from 1.00 to 2.00 get no verdict" in comparison.notes[-1]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (rounds([1]), [unmeasured(Status.WRONG_OUTPUT)], "broken"),
        (rounds([1, 1]), [*rounds([1]), unmeasured(Status.CRASHED, round=1)], "broken"),
        ([unmeasured(Status.CRASHED)], rounds([1]), "fixed"),
        ([unmeasured(Status.CRASHED)], [unmeasured(Status.CRASHED)], "inconclusive"),
        (rounds([1]), [unmeasured(Status.SKIPPED)], "inconclusive"),
    ],
)
def test_only_a_new_failure_is_a_regression(compared, old, new, verdict):
    comparison = compared(old, new)
    assert [(row.verdict, row.change) for row in comparison.rows] == [(verdict, None)]
    assert comparison.regressed == (verdict == "broken")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"timing": Timing.SYSTEM}, "The timing modes differ.*timing=kernel.*timing=system"),
        ({"cache": "warm"}, "The cache states differ.*cache=cold.*cache=warm"),
        ({"size": 64}, "No points match.*size=4096.*size=64"),
    ],
)
def test_sweeps_with_no_comparable_point_are_refused(compared, changes, message):
    with pytest.raises(UserError, match=message):
        compared([measured()], [measured(**changes)])


def test_points_match_across_devices_with_a_note(compared):
    other = replace(GPU, name="Other GPU", driver="2.0")
    new = [measured(device=other.name, iterations=10), measured(64, device=other.name)]
    comparison = compared([measured()], new, other)
    notes = " ".join(comparison.notes)
    assert len(comparison.rows) == 1
    assert "devices differ: Test GPU (Test platform) before, Other GPU" in notes
    assert "drivers differ: 1.0 before, 2.0 now" in notes
    assert "1 point found only in the new sweep" in notes


def test_a_changed_default_is_still_the_same_point(compared):
    old, new = measured(1, 1, point_id="p"), measured(1, 2, point_id="p", local_size="8x8")
    assert compared([old], [new]).regressed


def test_variants_compare_despite_their_own_defaults(by):
    naive = [measured(n, 4 * n, variant="naive", local_size="8x8") for n in (64, 128)]
    tiled = [measured(n, n, params={"TILE": tile}) for n in (64, 128) for tile in (8, 16)]
    assert [row.change.ratio for row in by(naive + tiled, "variant").rows] == pytest.approx(
        [0.25] * 4
    )


def test_an_axis_swept_on_both_sides_must_agree(by):
    results = [
        measured(time_s=base * tile, local_size=group, params={"TILE": tile})
        for group, base in (("8x8", 1), ("16x16", 10))
        for tile in (1, 2)
    ]
    assert [row.change.ratio for row in by(results, "params.TILE=2").rows] == pytest.approx(
        [0.5] * 2
    )


def test_cache_states_compare_when_asked_for_by_name(by):
    comparison = by([measured(time_s=4), measured(time_s=1, cache="warm", iterations=16)], "cache")
    assert [row.verdict for row in comparison.rows] == ["faster"]
    assert "Different cache states measure different things." in comparison.notes


@pytest.mark.parametrize(("axis", "message"), [("dtype", "from: variant"), ("variant=c", "a, b")])
def test_the_error_for_a_bad_axis_lists_the_valid_ones(by, axis, message):
    with pytest.raises(UserError, match=message):
        by([measured(variant="a"), measured(variant="b")], axis)


@given(st.integers(0, 9999))
def test_a_threshold_is_a_percentage_or_a_fraction(parts):
    assert parse_threshold(f"{parts / 100}%") == pytest.approx(parts / 1e4)
    assert parse_threshold(f"{parts / 1e4:.4f}") == pytest.approx(parts / 1e4)


@given(st.text("0123456789.%-e naif") | st.text())
def test_any_threshold_is_read_or_refused(text):
    try:
        value = parse_threshold(text)
    except UserError:
        return
    assert 0 <= value < (math.inf if "%" in text else 1)


def test_the_command_exits_1_only_on_a_regression(cli):
    write_sweep(cli.cwd / "old", rounds(STEADY))
    write_sweep(cli.cwd / "new", rounds(times(STEADY, 1.03), verified=False))
    slower = cli("compare", "old", "new")
    assert slower.status == 1
    assert all(word in slower.text for word in ("1.030", "slower", "unverified"))
    assert cli("compare", "new", "old").status == 0
    assert cli("compare", "old", "new", "--threshold", "5%", "--output", "c.json").status == 0
    (point,) = json.loads((cli.cwd / "c.json").read_text())["points"]
    assert (point["verdict"], point["old"]["rounds_s"]) == ("same", STEADY)
    assert point["low"] < 1.03 < point["high"]


def test_markup_in_names_and_reasons_is_not_interpreted(cli):
    broken = unmeasured(Status.BUILD_FAILED, MARKUP + "\x1b[2J", variant=MARKUP)
    write_sweep(cli.cwd / "both", [measured(), broken])
    table = cli("compare", "both", "--by", "variant")
    assert (table.status, table.text.count(MARKUP), "\x1b" in table.text) == (1, 2, False)
    text = cli("compare", "both", "--by", "variant", "--format", "markdown").text
    tokens = MarkdownIt().enable("table").parse(text)
    cells = [token.children for token in tokens if MARKUP[:4] in token.content]
    assert len(cells) == 2
    assert all(len(cell) == 1 and MARKUP in cell[0].content for cell in cells)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("old", "--by AXIS"),
        ("old missing", "missing is not a folder"),
        ("old old --threshold 5", "5% or 0.05"),
        ("old old --format xml", "Unknown format"),
    ],
)
def test_bad_commands_get_one_message(cli, words, message):
    write_sweep(cli.cwd / "old", [measured()])
    refused = cli("compare", *words.split())
    assert (refused.status, refused.text.count("\n")) == (2, 1)
    assert message in refused.text


def test_tuned_points_match_each_other_or_points_with_the_same_values(tmp_path):
    def pairing(name, old, new):
        before, after = (write_sweep(tmp_path / f"{name}{i}", s) for i, s in enumerate((old, new)))
        return match_sweeps(before.describe(), before.reader(), after.describe(), after.reader())

    tuned = [measured(size, params={"U": size}, tuned=("U",)) for size in (1, 4)]
    explicit = pairing("a", tuned, [measured(size, params={"U": 4}) for size in (1, 4)])
    assert [pair.new.first.shape[0] for pair in explicit.pairs] == [4]
    edited = pairing("b", tuned, [measured(size, params={"U": 4}, tuned=("U",)) for size in (1, 4)])
    assert (len(edited.pairs), edited.notes) == (
        2,
        ["The default params or work-group differ at 1 point."],
    )


def test_devices_of_the_same_model_match_even_if_their_ids_differ(tmp_path):
    other = replace(GPU, id="0:1", name="Other GPU")
    both = [measured(), measured(device=other.name, device_id=other.id)]
    before = write_sweep(tmp_path / "a", both, devices={"0:0": GPU, "0:1": other})
    node = replace(other, id="gpu-1234")
    after = write_sweep(tmp_path / "b", [measured(device=node.name, device_id=node.id)], node)
    (pair,) = match_sweeps(
        before.describe(), before.reader(), after.describe(), after.reader()
    ).pairs
    assert pair.old.first.device_id == "0:1"


def loaded(results, *which):
    """Mark these rounds as measured beside another program."""
    state = DeviceState(other_load="Other programs were seen.")
    return [replace(each, device_state=state) if each.round in which else each for each in results]


@pytest.mark.parametrize("timing", [Timing.KERNEL, Timing.WALL])
def test_loaded_rounds_are_left_out(compared, timing):
    new = loaded(rounds([1.3, 1.3, 1.0, 1.3, 1.001, 0.999], timing=timing), 0, 1, 3)
    comparison = compared(rounds(STEADY, timing=timing), new)
    (row,) = comparison.rows
    assert (row.verdict, row.set_aside, row.pair.new.time_s) == ("same", 3, 1.0)
    assert "3 results with `shared_device`" in " ".join(comparison.notes)


def test_a_gpu_that_was_always_shared_gets_no_verdict(compared):
    slow = loaded(rounds(times(STEADY, 2)), *range(5))
    with pytest.raises(UserError, match="on the new side: Other programs were seen"):
        compared(rounds(STEADY), slow)


def test_other_points_of_a_shared_gpu_keep_their_verdicts(compared):
    slow = loaded(rounds(times(STEADY, 2)), *range(5))
    comparison = compared(rounds(STEADY) + rounds(STEADY, 64), slow + rounds(STEADY, 64))
    assert [row.verdict for row in comparison.rows] == ["inconclusive", "same"]
    assert list(map(note, comparison.rows)) == ["shared_device", ""]
    assert "every round of 1 point" in " ".join(comparison.notes)


def test_a_cpu_that_was_always_shared_gets_a_verdict_and_a_warning(compared):
    slow = loaded(rounds(times(STEADY, 2)), *range(5))
    comparison = compared(rounds(STEADY), slow, replace(GPU, kind="cpu"))
    assert comparison.regressed
    assert any(note.startswith("Warning: other programs used") for note in comparison.notes)
