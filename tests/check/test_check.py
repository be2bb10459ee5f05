"""The verb `check`. These tests run the real Oclgrind simulator."""

import re

import pytest
from kit import GPU, RIGHT, ROOT, load_manifest, point, require, write_kernel

from runner.check.oclgrind_log import fatal_error, hazards
from runner.check.small_sizes import small_shapes

KERNELS = sorted(path.stem for path in (ROOT / "conf" / "kernel").glob("*.yaml"))
# These params reduce the number of images and steps, but run the same code.
LESS_WORK = [
    "params.INPUTS=2",
    "params.OUTPUTS=3",
    "params.PAIRS=1",
    "params.STEPS=8",
    "params.ENTRIES=4",
]


@pytest.fixture(autouse=True)
def _oclgrind():
    require("oclgrind")


@pytest.mark.slow
def test_every_built_in_variant_is_clean(cli):
    done = cli("check", f"kernel={','.join(KERNELS)}", *LESS_WORK)
    assert done.status == 0, done.text
    skipped = [line for line in done.text.splitlines() if line.startswith("skipped")]
    assert all("compute_capability=0" in line for line in skipped), skipped  # They use inline PTX.
    assert {"naive", "blocked_gpu", "blocked_cpu", "coarse", "images"} <= set(done.text.split())


def test_the_gpu_matmul_stays_in_bounds_with_overlapping_tiles_and_a_short_k(cli):
    small = ["params.ROWS=4", "params.COLUMNS=4", "params.DEPTH=4", "local_size=4x4"]
    sizes = "size=19x18x1,33x47x5,16x17x41,64x64x4"
    done = cli("check", "kernel=matmul", "variant=blocked_gpu", *small, sizes)
    assert (done.status, done.text.count("clean")) == (0, 4), done.text


def test_a_device_is_of_no_use_to_a_check_of_opencl_kernels(cli):
    done = cli("check", "kernel=saxpy", "size=3", "device=gpu")
    assert done.status == 0, done.text
    assert "no use for device" in done.text


def test_a_tuned_row_for_another_device_is_checked(cli, tmp_path):
    row = {"devices": "elsewhere", "when": "n > 1e6", "params": {"SHIFT": 1}}
    write_kernel(
        tmp_path, "if (i < n) y[i + SHIFT] = 2 * x[i];", params={"SHIFT": [0, 1]}, tuned=row
    )
    done = cli("check", "kernel=twice.yaml", "size=5")
    assert done.status == 1, done.text
    assert re.search(r"clean .*n=5\n.*out-of-bounds.*First in .*SHIFT=1", done.text, re.DOTALL)


def test_a_missing_barrier_in_a_tiled_transpose_is_a_data_race(cli, tmp_path):
    source = (ROOT / "kernels/transpose/transpose.cl").read_text()
    (tmp_path / "t.cl").write_text(source.replace("        barrier(CLK_LOCAL_MEM_FENCE);\n", "", 1))
    done = cli("check", "kernel=transpose", "variant=tiled", f"kernel.source={tmp_path / 't.cl'}")
    assert done.status == 1
    assert done.text.count("data race in local memory") == 1
    assert re.search(r"\d+ \| tile\[Y\]\[X\] = ", done.text)


@pytest.mark.parametrize(
    ("body", "found"),
    [
        (
            "if (i > n) return;\n y[i] = 1;",
            r"out-of-bounds write in global memory  twice.cl:4\n +4 \| y\[i\] = 1;",
        ),
        ("if (i < n) y[i] = x[i + 1];", "out-of-bounds read in global memory  twice.cl:3"),
        (
            "if (i >= n) return;\n barrier(CLK_LOCAL_MEM_FENCE); y[i] = 1;",
            "divergent barrier  twice.cl:4",
        ),
    ],
    ids=["> for >=", "read", "return before a barrier"],
)
def test_a_fault_is_reported_once_at_its_line(cli, tmp_path, body, found):
    write_kernel(tmp_path, body)
    done = cli("check", "kernel=twice.yaml")
    assert (done.status, len(re.findall(found, done.text))) == (1, 1), done.text
    assert "1 problem found" in done.text


def test_a_race_is_reported_even_if_the_output_is_correct(cli, tmp_path, lab):
    body = "if (i < n) y[i] = 2 * x[i], y[i / 2] = 2 * x[i / 2];"
    assert lab.measure(body).verified
    done = cli("check", "kernel=twice.yaml")
    assert (done.status, "data race in global memory" in done.text) == (1, True)
    assert ("write equal values" in done.text, "Harmful" in done.text) == (True, False)


def test_each_race_says_whether_it_is_harmful(cli, tmp_path):
    write_kernel(tmp_path, "y[0] = n;\n y[1] = i;\n x[i] = x[0] + 1;")
    done = cli("check", "kernel=twice.yaml", "size=16")
    reports = dict(re.findall(r"twice.cl:(\d)\n.*\n.*\n +(.*)", done.text))
    assert reports["3"].startswith("The work-items write equal values")
    assert reports["4"].startswith("Harmful: the work-items write different values")
    assert reports["5"].startswith("Harmful: one work-item reads what another writes")


def test_the_reason_is_shown_if_oclgrind_cannot_run_a_kernel(cli, tmp_path):
    write_kernel(tmp_path, "y[i] = work_group_reduce_max(x[i]);", options="-cl-std=CL2.0")
    done = cli("check", "kernel=twice.yaml", "size=8")
    assert (done.status, "Nothing was checked" in done.text) == (1, True)
    assert "Undefined external function: work_group_reduce_max" in done.text


def test_a_fatal_error_of_oclgrind_is_not_reported_as_a_hazard():
    log = "\nOCLGRIND FATAL ERROR (WorkItem.cpp:1)\nUnsupported instruction: freeze\n\tKernel: k\n"
    assert (fatal_error(log), list(hazards(log))) == ("Unsupported instruction: freeze", [])


@pytest.mark.parametrize(
    ("fields", "shapes"),
    [
        ({}, [(1,), (11,), (256,), (275,)]),
        ({"constraints": "n % 100 == 0"}, [(100,), (200,), (300,), (400,)]),
        ({"constraints": "n > 5000 and n % 2"}, [(5001,), (6143,), (6145,), (8191,)]),
        ({"constraints": "n == 3 * T", "params": {"T": [700]}}, [(2100,)]),
        ({"constraints": "n % 2**20 == 0"}, [(2**20,)]),
        ({"constraints": "n * n == 1234**2", "size": 1234}, [(1234,)]),
        ({"round_up": False}, [(8,), (16,), (256,), (272,)]),
        ({"let": {"part": "8 // (n - 1)"}}, [(2,), (11,), (256,), (275,)]),
        (
            {"dims": ["n", "m", "k"], "constraints": "n % 48 == 0 and m == 2 * n and k % 5 == 0"},
            [(48, 96, 5), (48, 96, 15), (48, 96, 25)],
        ),
    ],
)
def test_the_small_sizes_meet_the_constraints(tmp_path, fields, shapes):
    manifest = load_manifest(write_kernel(tmp_path, **fields))
    assert small_shapes(point(manifest, 1), manifest, GPU) == shapes


def test_check_fails_if_every_size_was_skipped(cli, tmp_path):
    write_kernel(tmp_path, RIGHT, constraints="n == 5000")
    assert cli("check", "kernel=twice.yaml", "size=64").status == 1
    done = cli("check", "kernel=twice.yaml")
    assert (done.status, "n=5000" in done.text, "skipped" in done.text) == (0, True, False)
    write_kernel(tmp_path, RIGHT, constraints="n < 0")
    done = cli("check", "kernel=twice.yaml")
    assert (done.status, "The constraint 'n < 0' is false" in done.text) == (1, True)


def test_a_formula_with_no_value_skips_that_size_of_each_kernel(cli, tmp_path):
    for name in "ab":
        write_kernel(tmp_path, name=name, let={"share": "8 // (n - 1)"})
    done = cli("check", "kernel=a.yaml,b.yaml", "size=1,8")
    assert (done.status, done.text.count("skipped"), done.text.count("clean")) == (0, 2, 2)


def test_check_says_how_to_install_a_missing_oclgrind(cli):
    done = cli("check", "kernel=saxpy", env={"PATH": ""})
    assert (done.status, "apt install oclgrind" in done.text) == (2, True)
