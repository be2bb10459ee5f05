"""A sweep that is interrupted, suspended or stuck keeps its results and says what happened."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from kit import wait_for, write_kernel
from sweeps import measured, write_sweep

import runner
from runner.cli.verbs import run as run_verb
from runner.errors import UserError
from runner.plan.plan import Plan
from runner.plan.settings import Settings
from runner.results.outputs import saved_answer
from runner.sweep.answer import save_answer
from runner.sweep.progress import NoticeCollector
from runner.sweep.run import SweepStopped, run_sweep


def test_a_script_that_hangs_at_the_first_point_ends_with_the_budget(cli, gated):
    done = cli.sweep(gated, "size=16,32", "timeout=3s", "budget=1s")
    assert "Still waiting for the " in done.text
    assert (done.status, list(done.results.status)) == (1, ["timed_out"]), done.text
    assert "The budget was spent" in done.results.reason[0]


def test_a_suspended_point_is_measured_again_and_a_slow_script_finishes(cli, tmp_path, gated):
    process = cli.start(*cli.quick(), gated, "size=16", "timeout=3s")
    assert "at twice n=16, after 3 s" in next(line for line in process.stdout if "Still" in line)
    both = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
    for one in both:
        one.suspend()
    wait_for(lambda: all(one.status() == psutil.STATUS_STOPPED for one in both))
    (tmp_path / "go").touch()
    for one in reversed(both):
        one.resume()
    assert "suspended during twice n=16, so that is measured again" in process.stdout.read()
    assert (process.wait(), list(runner.load(tmp_path / "sweep").status)) == (0, ["ok"])


def test_a_closed_output_does_not_end_a_sweep(cli, tmp_path):
    write_kernel(tmp_path)
    process = cli.start(*cli.quick(), "kernel=twice.yaml", "size=8,16")
    process.stdout.close()
    assert (process.wait(120), len(runner.load(tmp_path / "sweep"))) == (0, 2)
    assert (tmp_path / "sweep/report.html").is_file()


@pytest.mark.parametrize("redirection", [">&- 2>&-", ">/dev/full 2>&1"])
def test_an_unusable_output_keeps_the_exit_status(tmp_path, redirection):
    command = ["sh", "-c", f'"$0" -m runner no-such-verb {redirection}', sys.executable]
    assert subprocess.run(command, cwd=tmp_path).returncode == 2


def test_closing_the_terminal_still_writes_the_report(cli, tmp_path, gated):
    def default_hang_up():  # The tests themselves may run under nohup.
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    process = cli.start(*cli.quick(), gated, "size=8,16", preexec_fn=default_hang_up)
    wait_for((tmp_path / "began16").exists)
    os.kill(process.pid, signal.SIGHUP)
    assert (process.wait(60), (tmp_path / "sweep/report.html").is_file()) == (130, True)


@pytest.mark.parametrize("error", [UserError("The probe failed."), KeyboardInterrupt()])
def test_an_error_or_ctrl_c_still_gives_the_table_the_report_and_the_runs(
    tmp_path, store, capsys, monkeypatch, error
):
    def measure(_mirror):
        raise error

    monkeypatch.setattr("runner.sweep.mirror_client.INTERRUPT_FINISH_S", 120)
    folder = write_sweep(tmp_path / "sweep", [measured(1000), measured(2000)])
    plan = Plan("matmul", (), {}, Settings(1, False, 0, 60, None, store, "matmul"), {})

    def sweep(display):
        return run_sweep(plan, folder, display, measure)

    if isinstance(error, UserError):
        with pytest.raises(SweepStopped, match="The probe failed"):
            run_verb._execute(sweep)
    else:
        assert run_verb._execute(sweep) == 130
    printed = capsys.readouterr().out
    assert "GFLOPS" in printed
    assert "2 runs in experiment matmul, and 1 series" in printed
    assert (folder.path / "report.html").is_file()


def test_an_answer_that_exits_or_hangs_does_not_stop_the_other_answers(tmp_path):
    (tmp_path / "answers.py").write_text(
        "import os, time\n"
        "def dies(): os._exit(7)\n"
        "def hangs(): time.sleep(1000)\n"
        "def works(results):\n    print('counting')\n    return f'{len(results)} result'\n"
    )
    answers = tuple(f"{tmp_path}/answers.py:{name}" for name in ("dies", "hangs", "works"))
    plan = Plan("matmul", (), {}, Settings(1, False, 0, 1, 1, None, "matmul"), {}, answers)
    folder, listener = write_sweep(tmp_path / "sweep", [measured()]), NoticeCollector()
    listener.printed = listener.notice
    save_answer(plan, folder, listener, budget_ends=time.monotonic())
    assert saved_answer(folder) == "1 result"
    died, waiting, cut_off, printed = listener.notices
    assert "exit status 7" in died
    assert "Still waiting for the answer (answers.py:hangs)" in waiting
    assert "The budget was spent" in cut_off
    assert printed == "counting"
