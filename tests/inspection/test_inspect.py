"""The verb `inspect`, from the command line to the saved files."""

import numpy as np
import pytest
from kit import require, write_kernel


@pytest.fixture
def inspect(cli):
    def run(*overrides):
        done = cli("inspect", "kernel=twice.yaml", *cli.quick(), *overrides)
        done.text = " ".join(done.text.split())  # The screen wraps its lines.
        return done

    return run


def saved(done):
    return {path.name for path in (done.folder / "inspect").iterdir()}


def test_a_right_kernel_with_a_wrong_flops_formula(inspect, tmp_path):
    require("oclgrind")
    write_kernel(tmp_path, flops="2 * n")
    done = inspect()
    assert done.status == 0, done.text
    assert "counts 4,096 FLOPs" in done.text
    assert "`flops` gives 8,192, which is 2.00 times too many" in done.text
    assert "`bytes` gives 32,768, which agrees" in done.text
    assert "125 work-groups of 8 work-items" in done.text
    inputs, outputs, expected = (
        np.load(done.folder / "inspect" / f"{name}.npz")
        for name in ("inputs", "outputs", "expected")
    )
    assert inputs["n"] == 1000
    assert np.array_equal(outputs["y"], 2 * inputs["x"])
    assert np.array_equal(outputs["y"], expected["y"])
    assert saved(done) & {"kernel.elf", "kernel.bin"}


def test_a_kernel_that_is_wrong_only_from_its_second_launch(inspect, tmp_path):
    body = "if (i < n) y[i] = 2 * x[i] + (i % 4 == 3 && seen[i]++);"
    scratch = {"seen": {"type": "int", "shape": ["n"], "role": "scratch"}}
    write_kernel(tmp_path, body, extra=", global int *seen", args=scratch)
    done = inspect()
    assert done.status == 1, done.text
    assert "lie in every fourth element, from element 3 on. That is 250 elements" in done.text
    wrong = np.load(done.folder / "inspect/wrong.npz")["y"]
    assert np.array_equal(wrong, np.arange(1000) % 4 == 3)


def test_a_failed_build_leaves_its_whole_log(inspect, tmp_path):
    write_kernel(tmp_path, "".join(f"y[i] = {'unknown' * 20}{number};\n" for number in range(15)))
    done = inspect()
    assert (done.status, saved(done)) == (1, {"source.cl", "build.log"}), done.text
    assert "unknown14" in (done.folder / "inspect/build.log").read_text()


def test_several_points_are_refused_before_a_folder_is_made(inspect, tmp_path):
    write_kernel(tmp_path)
    done = inspect("size=8,16", "local_size=4,8")
    assert done.status == 2
    assert "this command has 4. They differ in size, local_size." in done.text
    assert not done.folder.exists()
