"""Tests of the `tune` verb, and of its search on a space with made-up times."""

import re
import shlex

import pytest
from kit import GPU, write_kernel

from runner.plan.request import Request

# The param WASTE changes the time by orders of magnitude. With WASTE=0, the output is wrong.
BODY = """float v = x[i];
    for (int r = 0; r < WASTE; r++) v = v * one + (one - 1);
    y[i] = WASTE ? 2 * v : 0;"""
FIELDS = {
    "params": {"WASTE": [3000, 0, 1, 9000, 7]},
    "constraints": "WASTE != 7",
    "args": {"one": {"type": "float", "value": 1}},
    "extra": ", float one",
    "size": 4096,
}


def test_only_a_verified_point_wins_and_leaders_are_measured_again(cli, tmp_path):
    write_kernel(tmp_path, BODY, **FIELDS)
    done = cli("tune", *cli.quick(), "kernel=twice.yaml", "local_size=8")
    assert done.status == 0, done.text
    assert "4 of 4 valid points tried" in done.text
    overrides = re.search(r"Use  (.*)", done.text)[1]
    assert overrides == "params.WASTE=1 local_size=8"
    assert "as fast as the default, params.WASTE=3000 local_size=8." in done.text
    frame = done.results
    assert list(frame[frame["round"] == 0].status) == ["ok", "wrong_output", "ok", "ok"]
    assert list(frame["round"][4:]) == [r for r in range(1, 6) for _ in range(3)]
    again = cli("resume", "sweep")
    assert (again.status, len(again.results)) == (0, len(frame)), again.text
    assert done.text.endswith(again.text[again.text.index("leaders, measured again") :])
    assert cli.sweep("kernel=twice.yaml", *shlex.split(overrides), out="again").status == 0
    repeated = cli("rerun", "sweep", "trials=1", "out=repeated")
    assert "1 of 4 valid points tried" in repeated.text


def test_a_budget_ends_the_search_with_a_winner_and_resume_goes_on(cli, tmp_path):
    write_kernel(tmp_path, params={"UNUSED": list(range(50))})
    done = cli("tune", *cli.quick(), "kernel=twice.yaml", "budget=3s")
    assert (done.status, "Use  " in done.text) == (0, True), done.text
    tried = (done.results["round"] == 0).sum()
    assert tried < 550
    assert done.text.endswith("not finished. To continue: python -m runner resume sweep\n")
    resumed = cli("resume", "sweep", f"trials={tried + 2}", "budget=none")
    assert f"{tried + 2} of 550 valid points tried" in resumed.text
    assert (resumed.status, "To continue" in resumed.text) == (0, False)
    assert not resumed.results.duplicated(["point_id", "round"]).any()


def test_an_unverified_kernel_is_refused(cli, tmp_path):
    write_kernel(tmp_path, reference=None)
    done = cli("tune", *cli.quick(), "kernel=twice.yaml", "trials=2")
    assert (done.status, "needs a `reference`" in done.text) == (2, True)


@pytest.mark.parametrize(
    ("overrides", "params", "work_groups"),
    [
        (["kernel=conv2d"], {"ROWS", "MAPS"}, True),
        (["kernel=matmul", "variant=tiled"], {"TILE"}, False),
        (["kernel=mandelbrot"], set(), True),
        (["kernel=fill"], set(), True),
    ],
)
def test_a_param_that_changes_the_problem_is_not_searched(overrides, params, work_groups):
    (grid,) = Request(overrides, search=True).plan(lambda _: [GPU]).grids
    assert (set(grid.params), len(grid.local_sizes) > 1) == (params, work_groups)


def test_only_variants_that_compute_the_same_thing_compete(cli):
    chosen = ["variant=copy,naive,tiled", "size=64", "params.TILE=16", "local_size=16x4"]
    done = cli("tune", *cli.quick(), "kernel=transpose", *chosen)
    assert ("1 of 1 valid" in done.text, "2 of 2 valid" in done.text) == (True, True), done.text


WIDE = {"shape": ["n", "K"]}


@pytest.mark.parametrize(
    ("fields", "is_searched"),
    [
        ({"args": {"x": WIDE}}, False),
        ({"args": {"y": WIDE}}, False),
        ({"let": {"rows": "n // K"}, "args": {"x": {"shape": ["rows"]}}}, False),
        ({"reference": {"y": "x**K"}}, False),
        ({"args": {"a": {"type": "int", "value": "K"}}, "reference": {"y": "a * x"}}, False),
        ({"reference": "host.py:with_k"}, False),
        ({"check": "host.py:with_k"}, False),
        ({"args": {"x": {"init": "host.py:with_k"}}}, False),
        ({"args": {"y": WIDE}, "check": "host.py:with_k"}, True),  # y holds partial results.
        ({"args": {"spare": {"type": "int", "role": "scratch", **WIDE}}}, True),
        ({"args": {"x": WIDE}, "tunables": "K"}, True),
    ],
)
def test_the_inputs_and_the_answer_are_part_of_the_problem(tmp_path, fields, is_searched):
    (tmp_path / "host.py").write_text("def with_k(x, K): pass")
    path = write_kernel(tmp_path, params={"K": [4, 1]}, **fields)
    (grid,) = Request([f"kernel={path}"], search=True).plan(lambda _: [GPU]).grids
    assert ("K" in grid.params) == is_searched


def test_a_work_group_that_sizes_the_input_is_not_searched(tmp_path):
    path = write_kernel(tmp_path, args={"x": {"shape": ["n * local_x"]}})
    (grid,) = Request([f"kernel={path}"], search=True).plan(lambda _: [GPU]).grids
    assert grid.local_sizes == (None,)


def test_variants_with_other_problem_sizes_do_not_compete(cli, tmp_path):
    body = "for (int k = 0; k < K; k++) y[i * K + k] = variant * x[i * K + k] / variant * 2;"
    variants = {"wide": None, "narrow": {"params": {"K": [1, 8]}}}
    fields = {"params": {"K": [8, 1], "variant": [1, 2]}, "args": {"x": WIDE, "y": WIDE}}
    write_kernel(tmp_path, body, variants=variants, **fields)
    done = cli("tune", *cli.quick(), "kernel=twice.yaml", "variant=all", "local_size=8")
    assert (done.status, done.text.count("2 of 2 valid points")) == (0, 2), done.text
    assert "would change: K." in done.text
