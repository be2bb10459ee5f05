"""Test which points compete, who wins, and how that is put into words."""

import random
from dataclasses import replace

import pytest
from kit import GPU, ROOT
from planned import manifest, planned_sweep
from sweeps import measured, rounds, unmeasured, write_sweep

from runner.analysis.compare.matching import match_by_axis
from runner.analysis.compare.statistics import Verdict
from runner.analysis.compare.verdicts import judge
from runner.analysis.problems import Problems
from runner.analysis.ranking import ENERGY, contest, rank
from runner.analysis.series import group_rounds
from runner.analysis.summary import headline
from runner.results.device_state import DeviceState
from runner.results.folder import SweepFolder
from runner.results.naming import varying_axes
from runner.results.point import Timing
from runner.results.result import Status

LOADED = DeviceState(other_load="Another process used the GPU.")


@pytest.fixture
def said(tmp_path):
    """Return a function that gives the headline of some results on a GPU."""
    problems = Problems(write_sweep(tmp_path / "sweep", []).describe())
    return lambda results: headline(group_rounds(results), varying_axes(results), problems)


def rivals(tmp_path, manifests, results):
    """Return the groups of results that compete with each other, as sorted lists of indices."""
    folder = planned_sweep(tmp_path / "planned", manifests, [])
    rankings = rank(group_rounds(results), Problems(folder.describe(), folder))
    contests = (each for ranking in rankings for each in ranking.contests)
    return sorted(sorted(results.index(e.point.first) for e in each.entries) for each in contests)


def test_a_copy_does_not_compete_with_a_transpose_nor_one_timing_with_another(tmp_path):
    point = {"kernel": "transpose", "shape": (64, 64), "params": {"TILE": 32, "REPEATS": 1}}
    results = [
        measured(variant=variant, timing=timing, **point)
        for timing in (Timing.KERNEL, Timing.SYSTEM)
        for variant in ("naive", "padded", "copy")
    ]
    assert rivals(tmp_path, [manifest("transpose")], results) == [[0, 1], [2], [3, 4], [5]]


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": "double"},
        {"cache": "warm"},
        {"device_id": "9:9"},
        {"shape": (8, 8, 16)},
        {"timing": Timing.WALL},
    ],
)
def test_points_with_other_settings_do_not_compete(change):
    points = group_rounds([measured(8), measured(8, variant="naive", **change)])
    assert not any(ranking.is_contested for ranking in rank(points, Problems()))


@pytest.mark.parametrize(
    ("kernel", "first", "second", "compete"),
    [
        ("transpose", ("padded", {"TILE": 16}), ("padded", {"TILE": 32}), True),
        ("transpose", ("fine", {"TILE": 16}), ("fine", {"TILE": 32}), False),
        ("transpose", ("padded", {"REPEATS": 1}), ("padded", {"REPEATS": 16}), False),
        ("mandelbrot", ("default", {"STEPS": 64}), ("default", {"STEPS": 256}), False),
        ("reduce", ("default", {"PER_UNIT": 1}), ("default", {"PER_UNIT": 8}), True),
        ("stencil", ("buffers", {"PAIRS": 4}), ("images", {"PAIRS": 4}), True),
        ("stencil", ("buffers", {"PAIRS": 4}), ("buffers", {"PAIRS": 1}), False),
        ("matmul", ("naive", {}), ("tiled", {"TILE": 8}), True),
    ],
)
def test_a_param_that_changes_the_work_or_the_answer_makes_another_problem(
    tmp_path, kernel, first, second, compete
):
    results = [measured(kernel=kernel, variant=v, params=params) for v, params in (first, second)]
    assert rivals(tmp_path, [manifest(kernel)], results) == ([[0, 1]] if compete else [[0], [1]])


def own_matmul(name, reference, dims):
    matrix = {"type": "float", "shape": [dims[0], dims[-1]], "role": "in"}
    fields = {"name": name, "dims": dims, "variants": None, "check": None, "flops": None}
    fields["args"] = {"Z": matrix | {"role": "out"}, "Y": matrix, "X": matrix}
    source = "../../kernels/matmul/naive.cl"
    return manifest("matmul", source=source, global_size=["n"], reference=reference, **fields)


def test_kernels_with_one_reference_compete_whatever_they_call_their_arguments(tmp_path):
    own = [own_matmul("mine", {"Z": "X@Y"}, ["n"]), own_matmul("sum", {"Z": "X + Y"}, ["n"])]
    results = [measured(64, variant="naive")]
    results += [measured(64, kernel=each.name, variant="default", shape=(64,)) for each in own]
    assert rivals(tmp_path, [manifest("matmul"), *own], results) == [[0, 1], [2]]


def test_variants_with_other_data_do_not_compete(tmp_path):
    variants = {"a": {}, "b": {}, "zeros": {"args": {"x": {"init": "zeros"}}}}
    results = [measured(kernel="saxpy", variant=name, shape=(64,)) for name in variants]
    assert rivals(tmp_path, [manifest("saxpy", variants=variants)], results) == [[0, 1], [2]]


def test_a_folder_of_the_first_release_is_ranked_by_its_stored_manifest():
    folder = SweepFolder(ROOT / "tests" / "fixtures" / "format-1-matmul")
    problems, first = Problems(folder.describe(), folder), next(iter(folder.reader()))
    naive, tiled = (problems.of(replace(first, variant=name)) for name in ("naive", "tiled"))
    assert naive == tiled != problems.of(replace(first, variant="unknown"))


def test_each_range_of_sizes_has_its_winner_runner_up_and_margin(said):
    times_s = {"a": (1, 1, 8, 8), "b": (2, 2, 2, 2), "c": (4, 4, 6, 6)}
    results = [
        measured(size, time_s, variant=variant)
        for variant, each in times_s.items()
        for size, time_s in zip((8, 16, 32, 64), each, strict=True)
    ]
    assert [line.split(". ")[0].replace(" 16x16", "") for line in said(results)] == [
        "Best at n=8 to 16 is matmul a: a median of 2.00× the speed of the runner-up, matmul b",
        "Best at n=32 to 64 is matmul b: a median of 3.00× the speed of the runner-up, matmul c",
    ]


@pytest.mark.parametrize("kind", ["gpu", "cpu"])
def test_a_win_is_what_compare_calls_a_change(tmp_path, kind):
    sweep = write_sweep(tmp_path / "sweep", [], replace(GPU, kind=kind)).describe()
    draw, seen = random.Random(0), set()
    for _ in range(200):
        count, ratio = draw.choice([1, 2, 5]), draw.choice([1, 1.03, 1.1, 1.5, 3])
        spread = draw.choice([0.001, 0.1])
        results = []
        for variant, time_s in (("a", 1), ("b", ratio)):
            times_s = [time_s * draw.lognormvariate(0, spread) for _ in range(count)]
            results += rounds(times_s, variant=variant)
        (row,) = judge(match_by_axis(sweep, results, "variant")).rows
        (ranking,) = rank(group_rounds(results), Problems(sweep))
        assert ranking.ranges[0].is_tie == (row.verdict in (Verdict.SAME, Verdict.INCONCLUSIVE))
        seen.add(row.verdict)
    assert seen >= {Verdict.SAME, Verdict.INCONCLUSIVE, Verdict.SLOWER}


def test_only_a_small_lead_is_called_a_tie_and_more_rounds_are_advised(said):
    (unsure,) = said([measured(variant="a"), measured(time_s=0.011, variant="b")])
    assert unsure.startswith(
        "Not decided at n=4096: matmul a 16x16 has 1.10× the speed of matmul b 16x16, but with one "
        "round a win needs over 1.25×. Measure with rounds=5."
    )
    times_s = {"a": 1, "b": 1.02, "c": 1.2}
    (close,) = said([measured(time_s=time_s, variant=name) for name, time_s in times_s.items()])
    assert close.startswith("Tie at n=4096 between matmul a 16x16 and matmul b 16x16: they differ")
    assert "Measure with rounds=5. Not ruled out either: matmul c 16x16." in close
    (same,) = said(rounds([1, 1.001, 1], variant="a") + rounds([1.001, 1.002, 1], variant="b"))
    assert "within 1%" in same
    assert "rounds=" not in same


@pytest.mark.parametrize(("time_s", "verdict"), [(1.01, "Tie"), (3, "Best")])
def test_a_series_neither_ties_nor_loses_at_sizes_where_it_is_wrong(said, time_s, verdict):
    results = [measured(size, 1, variant="a") for size in (8, 16, 32)]
    results += [measured(8, time_s, variant="b")]
    results += [unmeasured(Status.WRONG_OUTPUT, size=size, variant="b") for size in (16, 32)]
    small, large = said(results)
    assert small.startswith(f"{verdict} at n=8 ")
    assert large.startswith("At n=16 to 32, only matmul a 16x16 has figures.")


def test_a_margin_says_on_how_many_sizes_it_rests(said):
    results = [measured(size, 3, variant="any") for size in range(16, 1025)]
    (line,) = said(results + [measured(size, 1, variant="even") for size in range(16, 1025, 16)])
    assert "Best" not in line
    assert "0.333× the speed of matmul even 16x16 (at the 64 sizes where both have figures)" in line


def test_ranges_run_along_the_swept_dimension(said):
    along_k = {"dims": ("m", "n", "k"), "along": (2,)}
    results = [
        measured(time_s=time_s, variant=variant, shape=(m, 64, k), **along_k)
        for m, times_s in ((8, (1, 2)), (16, (2, 1)))
        for variant, time_s in zip("ab", times_s, strict=True)
        for k in (16, 64, 256)
    ]
    assert [line.split(" 16x16")[0] for line in said(results)] == [
        "Best at dims.k=16 to 256 (m=8 n=64) is matmul a",
        "Best at dims.k=16 to 256 (m=16 n=64) is matmul b",
    ]


@pytest.mark.parametrize(("baseline_s", "is_doubted"), [(6, False), (0.5, True)])
def test_a_speedup_over_a_disturbed_baseline_is_doubted(said, baseline_s, is_doubted):
    rival = measured(time_s=3, variant="b", baseline_s=baseline_s)
    (line,) = said([measured(time_s=1, baseline_s=7), rival])
    assert "7.00× the speed of NumPy" in line
    assert line.endswith("NumPy's own timings at this size differ by 14.0×.") == is_doubted


def test_8065_noisy_sizes_give_a_few_lines(said):
    draw = random.Random(0)
    results = [
        measured(size, time_s * draw.lognormvariate(0, 0.15), variant=variant)
        for size in range(128, 8193)
        for variant, time_s in (("a", 1), ("b", 2 if size < 3000 else 1 if size < 6000 else 0.5))
    ]
    small, middle, large = said(results)
    assert small.startswith("Best at n=128 to 299")
    assert " is matmul a " in small
    assert middle.startswith("Tie at")
    assert " to 8192 is matmul b " in large


@pytest.mark.parametrize(
    ("fast", "warning"),
    [
        (
            [measured(), unmeasured(Status.WRONG_OUTPUT, size=100)],
            "gives wrong output at 1 of its 2 sizes: n=100",
        ),
        ([measured(), unmeasured(Status.CRASHED, size=100)], "fails (crashed) at 1 of its 2"),
        (
            [measured(), unmeasured(Status.WRONG_OUTPUT, local_size="8x8")],
            "gives wrong output with other settings",
        ),
        ([measured(verified=False)], "is unverified"),
        ([measured(device_state=LOADED)], "was measured while other programs used the device"),
    ],
)
def test_a_doubtful_winner_has_its_warning(said, fast, warning):
    (line,) = said([*fast, measured(time_s=1, variant="slow")])
    assert line.startswith("Best at n=4096 is matmul tiled 16x16")
    assert f"Warning: matmul tiled 16x16 {warning}" in line


def test_the_fault_of_one_swept_source_is_no_warning_about_another(said):
    good, bad = ({"kernel.source": name} for name in ("good.cl", "bad.cl"))
    (line,) = said([measured(fields=good), unmeasured(Status.WRONG_OUTPUT, fields=bad)])
    assert "Warning" not in line


def test_each_seed_is_a_problem_and_many_problems_are_only_counted(said):
    lines = said([measured(seed=seed, seed_is_swept=True) for seed in range(100)])
    assert lines[-1].startswith("Not shown: 92 more problems")
    assert len(lines) == 9


def test_a_param_that_follows_the_size_stays_one_problem(tmp_path):
    folder = planned_sweep(tmp_path / "sweep", [manifest("stencil")], [])
    point = {"kernel": "stencil", "variant": "buffers", "follows": {"PAIRS": "${size}"}}
    results = [measured(shape=(n, n), params={"PAIRS": n}, **point) for n in (8, 16)]
    (ranking,) = rank(group_rounds(results), Problems(folder.describe(), folder))
    assert ranking.ranges[0].sizes == "n=8 to 16"


def test_load_on_a_gpu_decides_no_contest(said):
    (line,) = said([measured(), measured(time_s=1, variant="b", device_state=LOADED)])
    assert line.startswith("Not decided")
    disturbed = [replace(result, device_state=LOADED) for result in rounds([9, 9], variant="b")]
    (line,) = said([measured(time_s=2), *disturbed, measured(time_s=1, variant="b", round=2)])
    assert line.startswith("Best at n=4096 is matmul b 16x16: 2.00×")


def test_points_can_be_ranked_by_energy():
    results = [measured(energy_j=9.0), measured(time_s=1, variant="frugal", energy_j=3.0)]
    found = contest(group_rounds([*results, measured(variant="unknown")]), True, ENERGY)
    assert [entry.point.first.variant for entry in found.entries] == ["frugal", "tiled"]
    assert (found.margin, found.is_tie) == (3, False)
