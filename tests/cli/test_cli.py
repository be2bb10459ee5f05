"""Test the command line as a user runs it, in a separate process."""

import json
import os
import pkgutil
import pty
import re
import shlex
import subprocess
import sys

import pytest
import yaml
from kit import RIGHT, write_kernel

import runner
from runner.cli.usage import SHOW_CONFIG, SWEEP, VERBS
from runner.config.compose import Composer
from runner.config.schema import KEYS
from runner.errors import UserError

DOCUMENTED_COLUMNS = """
point_id kernel variant size shape local_size dtype timing iterations warmup cache host_memory
device round status reason verified findings time_s time_min_s time_ci_low_s time_ci_high_s
n_samples samples_s build_s h2d_s enqueue_s kernel_s d2h_s total_s first_launch_s launch_floor_s
flops bytes items gflops gbps items_per_s kernel_gflops system_gflops peak_gflops peak_gbps
pct_roofline bound baseline_s speedup system_speedup
"""


@pytest.mark.parametrize("target", [SWEEP.target, SHOW_CONFIG, *(v.target for v in VERBS.values())])
def test_each_verb_names_a_function_that_exists(target):
    assert callable(pkgutil.resolve_name(target))


def test_a_sweep_with_two_rounds_writes_every_documented_column(cli):
    done = cli.sweep("-m", "variant=default,tiled", "size=8,9x7x5,32", "rounds=2")
    assert done.status == 0, done.text
    assert "6 points" in done.text
    assert "\x1b" not in done.text
    frame = done.results
    assert set(DOCUMENTED_COLUMNS.split()) | {"params.TILE"} <= set(frame.columns)
    assert list(frame["round"]) == [0] * 6 + [1] * 6
    assert list(frame["size"][:6]) == [9, 9, 32, 32, 8, 8]
    assert list(frame.point_id[:6]) == list(frame.point_id[6:])
    first = frame.iloc[0]
    assert (first["variant"], first["shape"], first["iterations"]) == ("blocked_cpu", "9x7x5", 2)
    assert first.gflops == pytest.approx(2 * 9 * 7 * 5 / first.time_s / 1e9)
    assert frame.verified.all()
    assert yaml.safe_load((done.folder / "config.yaml").read_text())["size"] == "8,9x7x5,32"
    assert (done.folder / "sources/matmul/kernels/matmul/tiled.cl").is_file()
    assert done.folder.name in done.text


def test_a_manifest_in_another_folder_runs_and_its_name_is_not_read_as_markup(cli, tmp_path):
    write_kernel(tmp_path / "my kernels é", reference=None, name="[bold]k")
    done = cli.sweep("kernel=my kernels é/[bold]k.yaml")
    assert done.status == 0, done.text
    assert re.search(r"\[bold\]k .*GFLOPS, unverified", done.text)
    assert "unverified" in done.results.findings[0]


def test_failures_and_skips_set_the_exit_status(cli, tmp_path):
    write_kernel(tmp_path, f"if (n != 16) {RIGHT}", constraints="n != 24")
    mixed = cli.sweep("kernel=twice.yaml", "size=8,16,24")
    assert mixed.status == 1
    assert re.search("wrong_output .* n=16.* 16 of 16 elements of y", mixed.text)
    assert mixed.results.set_index("size").gflops.notna().to_dict() == {
        8: True,
        16: False,
        24: False,
    }
    assert cli.sweep("kernel=twice.yaml", "size=8,24", out="some").status == 0
    assert cli.sweep("kernel=twice.yaml", "size=24", out="none").status == 1


def test_a_manifest_that_does_not_match_its_kernel_is_a_refusal(cli, tmp_path):
    write_kernel(tmp_path, extra=", int more")
    done = cli.sweep("kernel=twice.yaml")
    assert (done.status, "Add more" in done.text) == (2, True)


def test_a_budget_stops_a_long_sweep_and_keeps_its_results(cli):
    done = cli.sweep("size=range(128,8193)", "budget=4.5s")
    assert done.status == 0, done.text
    assert ", budget 4.5 s" in done.text
    assert done.results["size"][0] == 128
    assert (done.results.status == "ok").all()
    assert "The budget is spent" in done.text


def test_a_long_sweep_prints_a_warning_after_its_first_result(cli):
    process = cli.start(*cli.quick(), "size=range(128,16385)")
    lines = [process.stdout.readline() for _ in range(4)]
    assert re.search(r"n=128.*\n.*will take at least \d+ (hours|days).*budget=", "".join(lines))


def test_a_terminal_gets_a_bar_and_a_table_that_fits(cli):
    reading_end, writing_end = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "70"}
    arguments = [sys.executable, "-m", "runner", *cli.quick(), "variant=all", "size=8,16"]
    process = subprocess.Popen(arguments, cwd=cli.cwd, stdout=writing_end, env=environment)
    os.close(writing_end)
    screen = b""
    terminal = os.fdopen(reading_end, "rb", buffering=0)
    # Reading a terminal fails with this error once the process has closed its end.
    with terminal, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
        while True:
            screen += terminal.read(4096)
    assert process.wait() == 0
    text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", screen.decode())
    assert "━" in text
    assert re.search(r"blocked_cpu +16 +[\d.]+ [µm]s +[\d.]+ ", text)


def test_help_plan_and_cfg_need_no_device(cli):
    assert "size=range(128,8193)" in cli("--help", "size=1,2").text
    assert cli("plan", "kernel=matmul", "size=range(128,8193)").text.startswith("8065 points\n")
    shown = cli("--cfg", "job", "experiment=quickstart", "timing=wall,system", "size=range(1,9)")
    config = yaml.safe_load(shown.text)
    assert (config["size"], config["kernel"]["flops"]) == ("range(1,9)", "2 * m * n * k")
    assert not list(cli.cwd.iterdir())


def test_quotes_and_a_tilde_work_even_if_the_shell_did_not_expand_them(cli, tmp_path, monkeypatch):
    assert f"no MLflow store at {tmp_path}/a.db." in cli("ui", "tracking.uri='sqlite:///a.db'").text
    monkeypatch.setenv("HOME", str(tmp_path))
    write_kernel(tmp_path / "mine" / "kernel")
    assert cli("plan", "--config-dir=~/mine", "kernel=twice").status == 0


def test_help_imports_no_slow_library(cli):
    imported = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).text
    assert re.search(r"\| +runner.cli.usage$", imported, re.MULTILINE)
    assert re.findall(r"\| +(rich|numpy|hydra|pydantic)$", imported, re.MULTILINE) == []


def test_help_names_every_key_and_the_default_kernel_first(cli):
    text = cli("--help").text
    assert [key for key in KEYS if not re.search(rf" {re.escape(key)}(=|  )", text)] == []
    assert re.search(r"kernel +(\w+),", text)[1] == Composer().default("kernel")


def test_hints_name_the_program_as_it_was_started(cli, tmp_path):
    script = tmp_path / "opencl-runner"
    script.write_text("from runner.cli.main import main\nmain()\n")
    for arguments in (["--help"], ["resume"]):
        assert "python -m runner resume " in cli(*arguments).text
        text = subprocess.getoutput(shlex.join([sys.executable, str(script), *arguments]))
        assert ("opencl-runner resume " in text, "python -m" in text) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sise=1"], "Did you mean 'size'"),
        (["plann"], "Did you mean 'plan'"),
        (["--frobnicate"], "unrecognized"),
        (["device=cpuu"], "Did you mean 'cpu'"),
        (["resume", "nowhere"], "not a folder"),
        (["hydra/launcher=nope"], "nope"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_leaves_nothing(cli, arguments, message):
    done = cli(*arguments)
    assert (done.status, done.text.count("Error:")) == (2, 1)
    assert message in done.text
    assert not list(cli.cwd.iterdir())


def test_huge_input_is_refused_within_two_gigabytes(cli, tmp_path):
    import resource

    def capped():
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))

    write_kernel(tmp_path, flops="9**9**n")
    for arguments in (["size=range(1,1e12)"], ["size=range(1,9e6),5", "variant=all"]):
        done = cli("plan", *arguments, preexec_fn=capped)
        assert (done.status, "over the limit" in done.text) == (2, True)
    done = cli.sweep("kernel=twice.yaml")
    assert (done.status, "over the limit" in done.text, done.text.count("Error")) == (2, True, 1)


def test_devices_shows_limits_and_ceilings(cli):
    done = cli("devices")
    assert done.status == 0
    assert re.search(r"work-group +\d+ work-items.*GFLOPS measured.*works +yes", done.text, re.S)


def test_with_no_device_the_message_says_what_to_install(cli, tmp_path):
    (tmp_path / "site").mkdir()
    # The runner looks under sys.prefix for the `cpu` extra's runtime, so a wrong prefix hides it.
    (tmp_path / "site/sitecustomize.py").write_text(
        "import sys\nif 'runner.process.child_main' in sys.orig_argv: sys.prefix = '/nowhere'\n"
    )
    hidden = {
        "OCL_ICD_VENDORS": str(tmp_path / "site"),
        "OCL_ICD_FILENAMES": "",
        "PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{os.environ['PYTHONPATH']}",
    }
    done = cli("size=8", env=hidden)
    assert done.status == 2
    assert "pip install intel-opencl-rt intel-cmplr-lib-rt" in done.text


def test_out_never_overwrites(cli, tmp_path):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep/notes.txt").write_text("mine")
    assert cli.sweep("size=8").status == 2
    assert [path.name for path in (tmp_path / "sweep").iterdir()] == ["notes.txt"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "sweep.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="format 99"):
        runner.load(tmp_path)
