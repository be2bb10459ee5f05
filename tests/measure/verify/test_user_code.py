"""An error in a manifest's `init`, `reference` or `check` fails one point, and names its line."""

import numpy as np
import pytest
from kit import refused, write_kernel

INTEGERS = {"x": {"type": "int"}, "y": {"type": "int"}}
PAIRS = {"x": {"type": "float2"}, "y": {"type": "float2"}}


@pytest.mark.parametrize("statement", ["1 / 0", "raise SystemExit(3)"])
@pytest.mark.parametrize(
    "fields",
    [{"reference": "host.py:f"}, {"check": "host.py:f"}, {"args": {"x": {"init": "host.py:f"}}}],
    ids=["reference", "check", "init"],
)
def test_an_error_names_its_line(lab, fields, statement):
    (lab.folder / "host.py").write_text(f"def f(n):\n    {statement}\n")
    refused(lab.measure(**fields), "script_failed", r"raised \w+ \(host.py, line 2\)")


def test_a_check_that_stumbles_on_poison_has_found_an_unwritten_element(lab):
    (lab.folder / "host.py").write_text("def f(x, y):\n    return bool((x[y] == x).all())\n")
    result = lab.measure("if (i < n - 1) y[i] = i;", args=INTEGERS, check="host.py:f")
    refused(result, "wrong_output", r"from y\[999\], were never written")


def test_the_sweep_goes_on_and_leaves_its_report(cli, tmp_path):
    write_kernel(tmp_path, reference={"y": "2 * x.reshape(-1, 2)"})
    done = cli.sweep("kernel=twice.yaml", "size=8,9,16")
    assert done.status == 2
    by_size = done.results.set_index("size")
    assert by_size.status.to_dict() == {8: "ok", 9: "script_failed", 16: "ok"}
    assert "`y: 2 * x.reshape(-1, 2)`, raised ValueError" in by_size.reason[9]
    assert (done.folder / "report.html").is_file()


def test_an_output_that_is_added_into_is_told_to_be_inout(any_lab):
    args = INTEGERS | {"y": {"type": "int", "shape": [1]}}
    result = any_lab.measure("atomic_add(y, x[i]);", args=args, reference={"y": "x.sum()"})
    refused(result, "wrong_output", "added into. .* use role inout")


@pytest.mark.parametrize(("sign", "status"), [("-", "ok"), ("", "wrong_output")])
def test_complex_references_and_data(lab, sign, status):
    np.save(lab.folder / "x.npy", np.exp(1j * np.arange(1000)))
    args = PAIRS | {"x": {"type": "float2", "init": "x.npy"}}
    body = f"y[i] = (float2)({sign}x[i].y, x[i].x);"
    for expected in ("1j * (x[:, 0] + 1j * x[:, 1])", "1j * np.exp(1j * np.arange(n))"):
        result = lab.measure(body, args=args, reference={"y": expected})
        assert (result.status, result.verified) == (status, status == "ok"), result.reason


def test_complex_numbers_interleaved_in_plain_floats(lab):
    reference = {"y": "2 * (x[::2] + 1j * x[1::2])"}
    assert lab.measure(reference=reference).verified
    refused(lab.measure(reference={"y": "2 * x + 0j"}), "script_failed", "float2 .* `.real`")
