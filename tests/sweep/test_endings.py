"""However a sweep ends or is held up, it keeps its results and says what happened."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest
from kit import RIGHT, wait_for, write_kernel
from sweeps import measured, write_sweep

import runner
from runner.cli.verbs import run as run_verb
from runner.errors import UserError
from runner.plan.plan import Plan
from runner.plan.settings import Settings
from runner.process.child import ChildProcess, Patience, ProcessDied
from runner.results.outputs import saved_answer
from runner.sweep.finish import save_answer
from runner.sweep.progress import ProgressListener
from runner.sweep.run import SweepStopped, run_sweep

# The input for n = 16 waits for the file `go`, and says that it does so.
GATED = """
import os, pathlib, time, numpy
def data(n):
    while n == 16 and not os.path.exists("go"):
        pathlib.Path("waiting").touch()
        time.sleep(0.05)
    return numpy.ones(n)
"""
SLEEPER = """
import time
class Sleeper:
    def __init__(self, watchdog):
        self.watchdog = watchdog
    def work(self, steps, allowed_s, subject=""):
        self.watchdog.expect("launch", allowed_s, subject)
        for _ in range(steps):
            time.sleep(0.01)
        return "done"
"""


class Notices(ProgressListener):
    def __init__(self):
        self.texts = []

    def notice(self, text):
        self.texts.append(text)

    printed = notice


@pytest.fixture
def gated(tmp_path):
    (tmp_path / "host.py").write_text(GATED)
    write_kernel(tmp_path, RIGHT, args={"x": {"init": "host.py:data"}})
    return "kernel=twice.yaml"


@pytest.fixture
def sleeper(tmp_path, monkeypatch):
    (tmp_path / "sleeper.py").write_text(SLEEPER)
    monkeypatch.syspath_prepend(tmp_path)
    with closing(ChildProcess("sleeper:Sleeper")) as child:
        child.poll_s = 0.05
        child.call("work", 0, 1)
        yield child


def test_a_stopped_child_misses_no_deadline_and_an_endless_one_still_does(sleeper):
    stopped = []
    sleeper.on_stopped = stopped.append
    sleeper.send("work", 20, 1.0)
    pid = sleeper._process.pid
    with subprocess.Popen(
        ["sh", "-c", f"sleep 0.05; kill -STOP {pid}; sleep 1.5; kill -CONT {pid}"]
    ):
        assert (sleeper.receive(), sleeper.was_suspended, stopped) == ("done", True, [pid])
    with pytest.raises(ProcessDied, match=r"no answer in 0\.2 s"):
        sleeper.call("work", 10**6, 0.2)
    assert not sleeper.was_suspended


def test_time_in_which_the_parent_did_not_look_is_not_charged(sleeper):
    """A cgroup's freezer holds both processes, and sends no signal."""
    sleeper.send("work", 10**6, 0.5)
    time.sleep(0.8)
    assert not sleeper.is_lost()


def test_work_with_no_deadline_is_reported_once_and_ended_only_after_the_cut_off(sleeper):
    reported = []
    sleeper.patience = Patience(0.1, reported.append)
    assert sleeper.call("work", 40, float("inf"), "é" * 200) == "done"
    assert [(activity.what, set(activity.subject)) for activity in reported] == [("launch", {"é"})]
    sleeper.patience = Patience(0.1, reported.append, cut_off_at=time.monotonic())
    with pytest.raises(ProcessDied):
        sleeper.call("work", 10**6, float("inf"))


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


def test_a_terminal_that_closes_leaves_the_report(cli, tmp_path, gated):
    def default_hang_up():  # The tests themselves may run under nohup.
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    process = cli.start(*cli.quick(), gated, "size=8,16", preexec_fn=default_hang_up)
    wait_for((tmp_path / "waiting").exists)
    os.kill(process.pid, signal.SIGHUP)
    assert (process.wait(60), (tmp_path / "sweep/report.html").is_file()) == (130, True)


@pytest.mark.parametrize("error", [UserError("The probe failed."), KeyboardInterrupt()])
def test_an_error_or_ctrl_c_leaves_the_table_the_report_and_the_runs(
    tmp_path, store, capsys, monkeypatch, error
):
    def measuring(_mirror):
        raise error

    monkeypatch.setattr("runner.sweep.mirror_client.INTERRUPT_FINISH_S", 120)
    measuring.refused, measuring.lost_tasks = False, 0
    folder = write_sweep(tmp_path / "sweep", [measured(1000), measured(2000)])
    plan = Plan("matmul", (), {}, Settings(1, False, 0, 60, None, store, "matmul"), {})

    def sweep(display):
        return run_sweep(plan, folder, display, measuring)

    if isinstance(error, UserError):
        with pytest.raises(SweepStopped, match="The probe failed"):
            run_verb._show(sweep)
    else:
        assert run_verb._show(sweep) == 130
    printed = capsys.readouterr().out
    assert "GFLOPS" in printed
    assert "2 runs in experiment matmul, and 1 series" in printed
    assert (folder.path / "report.html").is_file()


def test_an_answer_that_exits_or_hangs_costs_only_itself(tmp_path):
    (tmp_path / "answers.py").write_text(
        "import os, time\n"
        "def dies(): os._exit(7)\n"
        "def hangs(): time.sleep(1000)\n"
        "def works(results):\n    print('counting')\n    return f'{len(results)} result'\n"
    )
    answers = tuple(f"{tmp_path}/answers.py:{name}" for name in ("dies", "hangs", "works"))
    plan = Plan("matmul", (), {}, Settings(1, False, 0, 1, 1, None, "matmul"), {}, answers)
    folder, notices = write_sweep(tmp_path / "sweep", [measured()]), Notices()
    save_answer(plan, folder, notices, budget_ends=time.monotonic())
    assert saved_answer(folder) == "1 result"
    died, waiting, cut_off, printed = notices.texts
    assert "exit status 7" in died
    assert "Still waiting for the answer (answers.py:hangs)" in waiting
    assert "The budget was spent" in cut_off
    assert printed == "counting"
