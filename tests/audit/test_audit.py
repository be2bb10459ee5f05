"""`audit` finds what the usual data hides, and passes the built-in kernels."""

import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from kit import GPU, ROOT, built_in, load_manifest, write_kernel

from runner.audit.auditor import Auditor
from runner.devices.selection import DeviceFinder
from runner.manifest.arguments import Distribution
from runner.plan.request import Request
from runner.workload.audit_inputs import INPUTS, USUAL, AuditPoint, range_of
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload

INTEGERS = {"x": {"type": "int"}, "y": {"type": "int"}}
TOTAL = {"args": {"y": {"shape": [1]}}, "global_size": [1], "local_size": [1]}
SUM = "float sum = 0; for (int j = FIRST; j < n - LAST; j++) sum += x[j] * x[j]; y[0] = sum;"


def statuses(lab, manifest, shape, variant=None, params=()):
    point = AuditPoint(manifest.name, variant, shape, params=params)
    workload, point_runner = (
        build_workload(resolve_point(point, manifest, lab.session.device)),
        lab.point_runner(manifest),
    )
    names = [USUAL, *(name for name, one in INPUTS.items() if one.applies_to(workload))]
    return {name: point_runner.measure(replace(point, input=name), 0).result for name in names}


def broken(lab, *body, n=1000, **fields):
    results = statuses(lab, load_manifest(write_kernel(lab.folder, *body, **fields)), (n,))
    assert results[USUAL].verified
    return {name for name, result in results.items() if result.status != "ok"}


@pytest.mark.parametrize(
    ("body", "expected", "args", "names"),
    [
        (
            "y[i] = x[i];",
            "x.clip(-6, 6)",
            {},
            {"wide", "huge", "offset", "large_first", "large_last"},
        ),
        ("y[i] = (char)x[i];", "x", INTEGERS, {"whole_range", "type_limits"}),
        ("y[i] = x[i] / 2;", "x // 2", INTEGERS, {"negative_integers", "whole_range"}),
        ("y[i] = x[i] / fabs(x[i]);", "np.sign(x)", {}, {"zeros", "large_first", "large_last"}),
        ("y[i] = x[i];", "x.clip(-6, 6)", {"x": {"init": {"uniform": [-6, 6]}}}, set()),
        ("y[i] = exp(x[i]);", "np.exp(x)", {}, set()),
        ("y[i] = hadd(x[i], x[i]);", "(x + x) // 2", INTEGERS, set()),
    ],
    ids=["clip", "char", "sign", "zero", "declared range", "overflow", "wider than NumPy"],
)
def test_the_inputs_that_break_a_kernel(lab, body, expected, args, names):
    assert broken(lab, body, args=args, reference={"y": expected}) == names


def test_a_maximum_that_starts_from_zero(lab):
    body = "float most = 0; for (int j = 0; j < n; j++) most = fmax(most, x[j]); y[0] = most;"
    found = broken(lab, body, reference={"y": "x.max()"}, **TOTAL)
    assert found == {"low_end", "negative", "offset"}


@pytest.mark.parametrize(
    ("first", "last", "names"), [(0, 0, set()), (1, 0, {"large_first"}), (0, 1, {"large_last"})]
)
def test_a_long_serial_sum_breaks_only_if_it_drops_a_term(lab, first, last, names):
    fields = {"defines": {"FIRST": first, "LAST": last}, "reference": {"y": "(x * x).sum()"}}
    assert broken(lab, SUM, n=2**18, **fields, **TOTAL) == names


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u8"])
@pytest.mark.parametrize(
    "init", [{"uniform": (1, 7)}, {"uniform": (-5, 0)}, {"integers": (0, 2)}, {"integers": (3, 90)}]
)
def test_every_input_stays_inside_a_declared_range(dtype, init):
    ((low, high),) = init.values()
    if dtype == "u8" and low < 0:
        low, high = 0, 1
    within = range_of(np.dtype(dtype), Distribution(**init))
    for name, one in INPUTS.items():
        if one.applies(within):
            values = np.zeros(500, dtype)
            one.fill(values, within, np.random.default_rng(0))
            assert low <= values.min() <= values.max() < high, name


@pytest.mark.parametrize("kernel", sorted(p.stem for p in (ROOT / "conf/kernel").glob("*.yaml")))
def test_the_built_in_kernels_pass(any_lab, kernel):
    manifest = built_in(kernel)
    dims = len(manifest.variant(None, "cpu").spec.dims)
    params = (("INPUTS", 3), ("OUTPUTS", 11)) if kernel == "conv2d" else ()
    results = statuses(
        any_lab, manifest, (5003,) if dims == 1 else (67, 130, 99)[:dims], None, params
    )
    assert {name: r.reason for name, r in results.items() if r.status != "ok"} == {}


def test_each_failure_comes_with_a_command_that_repeats_it(cli, tmp_path):
    body = "if (i < n / 8 * 8) y[i] = FACTOR * x[i]; else if (i < n) y[i] = 0;"
    write_kernel(tmp_path / "my kernels", body, params={"FACTOR": [3, 2]})
    words = ["kernel=my kernels/twice.yaml", "params.FACTOR=2", "device=cpu", "seed=3"]
    done = cli("audit", *words, "rounds=2")
    assert done.status == 1
    assert "no use for rounds" in done.text
    assert re.findall(r"wrong_output .* n=(\d+).*, input (\w+)", done.text) == [
        ("1001", "usual"),
        ("17", "usual"),
    ]
    reason, command = re.search(
        r"  (.*)\n  To repeat it: python -m runner (.*)", done.text
    ).groups()
    again = cli(*shlex.split(command))
    assert (again.status, reason in again.text, "1 of 1 input " in again.text) == (1, True, True)
    assert cli("audit", *words, "kernel.constraints='n % 8 == 0'").status == 0
    assert "Did you mean 'wide'" in cli("audit", *words, "--input", "wid").text
    assert "applies to no argument" in cli("audit", *words, "--input", "whole_range").text
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(("index", "reaches_gpu"), [("(uint)x[i] % 100", True), ("x[i]", False)])
def test_widened_integers_reach_a_gpu_only_after_a_cpu(tmp_path, index, reaches_gpu):
    expected = "x[x.view(np.uint32) % 100]" if reaches_gpu else "x[x]"
    path = write_kernel(tmp_path, f"y[i] = x[{index}];", args=INTEGERS, reference={"y": expected})
    launched = []

    class OnAPretendGpu(Auditor):
        def _launch(self, point, device):
            launched.append((point.input, device.kind))
            return super()._launch(point, cpu)

    with DeviceFinder(print, "a test") as finder:
        cpu = finder.find("cpu")[0]
        auditor = OnAPretendGpu(Request([f"kernel={path}"]).plan(finder.find), finder, print)
        audited = auditor._try(AuditPoint("twice", "default", (1000,), input="whole_range"), GPU)
        auditor.close()
    on_gpu = [("whole_range", "gpu")] if reaches_gpu else []
    assert launched == [("usual", "cpu"), ("whole_range", "cpu"), *on_gpu]
    assert (audited.result.status == "ok") is reaches_gpu
    assert reaches_gpu or "on the CPU first, and not on Test GPU" in audited.result.reason
