"""No finished point is lost to a crash, a hang, a signal or a full disk. These run on the CPU."""

import json
import re
import resource
import shutil
import signal

import psutil
import pytest
from kit import ENDLESS, OUT_OF_BOUNDS, RIGHT, ROOT, wait_for, write_kernel

import runner


def measured(folder):
    return len(runner.load(folder)) if (folder / "sweep.json").exists() else 0


def statuses(done):
    return dict(zip(done.results["size"], done.results.status, strict=True))


def test_each_fault_fails_only_its_own_point(cli, tmp_path):
    body = f"if (n == 16) {OUT_OF_BOUNDS} if (n == 24) {ENDLESS} if (n == 32) y[n + i] = 0; {RIGHT}"
    write_kernel(tmp_path, body)
    done = cli.sweep("kernel=twice.yaml", "size=range(8,49,8)", "timeout=3s")
    assert done.status == 1
    assert statuses(done) == {
        8: "ok",
        16: "crashed",
        24: "timed_out",
        32: "wrong_output",
        40: "ok",
        48: "ok",
    }
    assert "The launch did not end within 3 s" in done.text
    assert "Segmentation fault" in done.text


def test_a_build_that_never_ends_is_tried_once(cli, tmp_path):
    macros = "".join(f"#define M{i + 1} (M{i} + M{i})\n" for i in range(40))
    (tmp_path / "slow.h").write_text(f"#define M0 1\n{macros}#if SLOW\n#if M40\n#endif\n#endif\n")
    write_kernel(tmp_path, f'\n#include "slow.h"\n{RIGHT}', params={"SLOW": [1, 0]})
    done = cli.sweep("kernel=twice.yaml", "params.SLOW=all", "size=range(8,200,8)", "timeout=3s")
    frame = done.results
    assert frame.groupby("params.SLOW").status.agg(set).to_dict() == {0: {"ok"}, 1: {"timed_out"}}
    assert "The build did not end" in frame.reason[0]
    lines = (done.folder / "journal.jsonl").read_text().splitlines()
    ends = [json.loads(line)["finished_at"] for line in lines[1:]]
    assert ends[-1] - ends[0] < 23 * 3  # The build did not time out again at every size.


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_keeps_every_point_and_leaves_no_worker(cli, tmp_path, number):
    (tmp_path / "host.py").write_text(
        "import os, numpy\ndef data(n):\n"
        "    return numpy.full(n, 9 if n != 16 or os.path.exists('go') else 0)\n"
    )
    write_kernel(tmp_path, f"{ENDLESS} {RIGHT}", args={"x": {"init": "host.py:data"}})
    process = cli.start(*cli.quick(), "kernel=twice.yaml", "size=8,16,24")
    wait_for(lambda: measured(tmp_path / "sweep") == 2)
    (worker,) = psutil.Process(process.pid).children()
    busy = cli("resume", "sweep")
    assert (busy.status, f"in use by process {process.pid}" in busy.text) == (2, True)
    process.send_signal(number)
    assert process.wait(30) == (-number if number == signal.SIGKILL else 130)
    wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, 10)

    before = runner.load(tmp_path / "sweep")
    (tmp_path / "go").touch()
    done = cli("resume", "sweep")
    assert (done.status, list(done.results["size"])) == (0, [8, 24, 16])
    assert list(done.results.time_s[:2]) == list(before.time_s)


def test_a_full_disk_keeps_every_point(cli, tmp_path):
    write_kernel(tmp_path)
    process = cli.start(*cli.quick(), "kernel=twice.yaml", "size=range(1,1501)")
    wait_for(lambda: (tmp_path / "sweep/journal.jsonl").exists())
    psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
    text, _ = process.communicate(timeout=120)
    assert (process.returncode, "Traceback" in text) == (2, False)
    assert "resume sweep" in text
    journal = (tmp_path / "sweep/journal.jsonl").read_bytes()
    assert measured(tmp_path / "sweep") == journal.count(b"\n") - 1 > 100
    done = cli("resume", "sweep")
    assert (done.status, sorted(done.results["size"])) == (0, list(range(1, 1501)))


def test_resume_refuses_and_names_what_changed(cli, tmp_path):
    (tmp_path / "inner.h").write_text("#define TWO 2\n")
    (tmp_path / "outer.h").write_text('#include "inner.h"\n')
    write_kernel(tmp_path, '\n#include "outer.h"\nif (i < n) y[i] = TWO * x[i];', options="-DA=1")
    assert cli.sweep("kernel=twice.yaml").status == 0
    device = json.loads((tmp_path / "sweep/sweep.json").read_text())["devices"]["cpu"]
    for name, old, new, named in [
        ("twice.cl", "TWO", "3", "twice.cl"),
        ("inner.h", "2", "3", "inner.h"),
        ("twice.yaml", "-DA=1", "-DA=2", "options in"),
        ("sweep/sweep.json", f'"{device["driver"]}"', '"0.1"', "driver has changed from 0.1"),
        ("sweep/sweep.json", f'"{device["name"]}"', '"Old"', "device has changed from Old"),
    ]:
        original = (tmp_path / name).read_text()
        (tmp_path / name).write_text(original.replace(old, new))
        done = cli("resume", "sweep")
        assert (done.status, named in done.text) == (2, True), done.text
        (tmp_path / name).write_text(original)
    assert "cannot change seed" in cli("resume", "sweep", "seed=1").text
    assert "already holds a sweep" in cli.sweep("kernel=twice.yaml").text
    done = cli("resume", "sweep")
    assert (done.status, len(done.results)) == (0, 1)


def test_a_second_sweep_waits_for_the_device_and_says_for_whom(cli, tmp_path):
    write_kernel(tmp_path, f"if (n == 16) {ENDLESS} {RIGHT}")
    first = cli.start(*cli.quick("first"), "kernel=twice.yaml", "size=8,16")
    wait_for(lambda: measured(tmp_path / "first"))
    second = cli.start(*cli.quick("second"), "kernel=twice.yaml")
    assert re.search(rf"Waiting for .* process {first.pid} \(.*first\)", second.stdout.readline())
    assert psutil.Process(second.pid).children() == []  # It has not loaded a driver.
    assert cli("plan", "kernel=twice.yaml", "device=all").status == 0  # `plan` never waits.
    assert measured(tmp_path / "second") == 0
    first.kill()
    assert (second.wait(60), measured(tmp_path / "second")) == (0, 1)


@pytest.fixture
def old_sweep(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "old")


def test_a_format_1_folder_loads_with_every_result(old_sweep):
    frame = runner.load(old_sweep)
    assert list(frame.status) == ["ok", "ok", "ok", "skipped"] * 2
    assert list(frame["round"]) == [0] * 4 + [1] * 4
    assert frame.gflops[0] == pytest.approx(0.1639613)
    assert len(frame.samples_s[0]) == 6


def test_a_truncated_or_damaged_journal_line_loses_only_that_result(old_sweep):
    journal = old_sweep / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])
    assert len(runner.load(old_sweep)) == 7
    journal.write_bytes(journal.read_bytes().replace(b'"round":0', b'"round":?', 1))
    with pytest.warns(UserWarning, match="line 2"):
        assert len(runner.load(old_sweep)) == 6
