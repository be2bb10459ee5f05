"""Calls to an object in a child process, and the deadlines that the parent enforces on them."""

import importlib
import subprocess
import time
from contextlib import closing

import pytest

from runner.process.child import ChildProcess, ProcessDied, SoftTimeout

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


@pytest.fixture
def sleeper(tmp_path, monkeypatch):
    (tmp_path / "sleeper.py").write_text(SLEEPER)
    monkeypatch.syspath_prepend(tmp_path)
    with closing(ChildProcess(importlib.import_module("sleeper").Sleeper)) as child:
        child.poll_s = 0.05
        child.remote.work(0, 1)
        yield child


def test_a_stopped_child_misses_no_deadline_and_an_endless_one_still_does(sleeper):
    stopped = []
    sleeper.on_stopped = stopped.append
    reply = sleeper.send(sleeper.remote.work, 20, 1.0)
    pid = sleeper._process.pid
    with subprocess.Popen(
        ["sh", "-c", f"sleep 0.05; kill -STOP {pid}; sleep 1.5; kill -CONT {pid}"]
    ):
        assert (reply.wait(), sleeper.was_suspended, stopped) == ("done", True, [pid])
    with pytest.raises(ProcessDied, match=r"no answer in 0\.2 s"):
        sleeper.remote.work(10**6, 0.2)
    assert not sleeper.was_suspended


def test_time_in_which_the_parent_did_not_poll_does_not_count_towards_a_deadline(sleeper):
    """A cgroup's freezer suspends both processes without sending a signal."""
    sleeper.send(sleeper.remote.work, 10**6, 0.5)
    time.sleep(0.8)
    assert not sleeper.is_lost()


def test_work_with_no_deadline_is_reported_once_and_killed_only_after_kill_at(sleeper):
    reported = []
    sleeper.soft_timeout = SoftTimeout(0.1, reported.append)
    assert sleeper.remote.work(40, float("inf"), subject="é" * 200) == "done"
    assert [(activity.what, set(activity.subject)) for activity in reported] == [("launch", {"é"})]
    sleeper.soft_timeout = SoftTimeout(0.1, reported.append, kill_at=time.monotonic())
    with pytest.raises(ProcessDied):
        sleeper.remote.work(10**6, float("inf"))
