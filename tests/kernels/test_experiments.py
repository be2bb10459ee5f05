"""The shipped experiments end with an answer that follows their figures."""

import re
from dataclasses import replace

import pandas as pd
import pytest
from kit import GPU, ROOT, result

from runner.manifest.code import scripts
from runner.plan.request import Request
from runner.results.columns import as_row
from runner.results.point import Timing

SMALL = {
    "timer_scopes": (["size=64", "iterations=1,6"], "Copied once, the data needs"),
    "matvec_crossover": (["size=32,64,1M"], "Size 1048576 was skipped"),
    "occupancy": (["size=90x50", "local_size=8,8x8"], "per_pixel, accumulating"),
    "transpose_ladder": (
        ["size=96,256", "variant=copy,tiled,padded,diagonal"],
        "Does partition camping",
    ),
    "opencl_vs_cuda": (["size=32"], "CUDA did not run, so there is no answer."),
    "peak_vs_achieved": (["size=48"], "mandelbrot's work depends on its data"),
}


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("name", [path.stem for path in (ROOT / "experiments").glob("*.yaml")])
def test_each_plans_on_both_kinds_of_device(name, kind):
    plan = Request([f"experiment={name}"]).plan(lambda _: [replace(GPU, kind=kind)])
    assert plan.n_points >= 7
    opening = (ROOT / "experiments" / f"{name}.yaml").read_text().splitlines()[0]
    assert opening == f"# python -m runner experiment={name}"


@pytest.mark.parametrize("name", SMALL)
def test_each_runs_to_its_answer(cli, name):
    overrides, phrase = SMALL[name]
    done = cli.sweep(f"experiment={name}", "cache=cold", "timing.time_cap=10ms", *overrides)
    assert done.status == 0, done.text
    assert phrase in done.text.partition("Answer")[2], done.text
    assert not re.search(r"\bnan\b", done.text)


def answer(name, *results):
    frame = pd.DataFrame(map(as_row, results))
    offered = {"results": frame, "devices": {GPU.id: {"kind": "gpu", "theoretical_gflops": None}}}
    return "\n".join(scripts.call(f"{name}.py:answer", ROOT / "experiments/answers", offered))


@pytest.mark.parametrize("name", SMALL)
def test_an_answer_with_too_little_data_claims_nothing(name):
    text = answer(name, result(variant="other", kernel="other", params={"REPEATS": 1}))
    assert not re.search("beats|Yes|matters|too few to fill", text)


def test_timer_scopes_on_the_puzzles_own_figures():
    kernel = result(1024, 0.0075)
    system = result(1024, 0.1942, timing=Timing.SYSTEM, kernel_s=0.0075, h2d_s=0.1245, d2h_s=0.0622)
    text = answer("timer_scopes", kernel, system)
    assert "which is 286 GFLOPS. Dividing by 2^30 in place of 10^9 would print 267" in text
    assert "it is 11.1 GFLOPS" in text
    assert "needs 225 iterations" in text


@pytest.mark.parametrize(
    ("opencl_s", "verdict"),
    [(0.0101, "No. OpenCL takes 1.01×"), (0.012, "Yes. OpenCL takes 1.20×"), (0.008, "No, it is")],
)
def test_the_two_apis_are_compared_under_each_timer(opencl_s, verdict):
    text = answer(
        "opencl_vs_cuda",
        result(2048, opencl_s, variant="opencl"),
        result(2048, 0.01, variant="cuda"),
        result(32, 20e-6, variant="opencl", timing=Timing.WALL, kernel_s=5e-6),
        result(32, 10e-6, variant="cuda", timing=Timing.WALL, kernel_s=4e-6),
        result(2048, 0.013, variant="opencl", timing=Timing.SYSTEM),
        result(2048, 0.013, variant="cuda", timing=Timing.SYSTEM),
    )
    assert f"Is the code slower? {verdict}" in text
    assert re.search(r"Is a launch slower\? Yes.* add 15.0 µs .* CUDA 6.00 µs", text)
    assert "Is a round trip slower? No." in text


def test_the_crossover_is_where_the_device_stays_ahead():
    host_s = {64: 0.02, 128: 0.005, 256: 0.012, 512: 0.05}
    text = answer("matvec_crossover", *(result(n, baseline_s=s) for n, s in host_s.items()))
    assert "matmul beats NumPy from size 256 with" in text
    assert "With copies it beats NumPy from size 512" in text


@pytest.mark.parametrize(
    ("slow", "banks", "camping"),
    [
        ({}, "No", "No"),
        ({"tiled": 2, "diagonal_unpadded": 2}, "Yes", "No"),
        ({"tiled": 4, "padded": 4, "diagonal_unpadded": 2}, "Yes", "Yes"),
    ],
    ids=["neither", "conflicts", "camping masks conflicts"],
)
def test_the_transpose_verdicts(slow, banks, camping):
    variants = ("copy", "tiled", "padded", "diagonal_unpadded", "diagonal")
    ladder = [
        result(
            n, 0.01 * (slow.get(name, 1) if n == 2048 else 1), variant=name, params={"REPEATS": 1}
        )
        for name in variants
        for n in (2016, 2048)
    ]
    text = answer("transpose_ladder", *ladder)
    assert f"Do bank conflicts matter here? {banks}." in text
    assert f"Does partition camping matter here? {camping}." in text
