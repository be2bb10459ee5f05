"""If a ceiling's probe kills the worker, the sweep continues without that ceiling."""

import importlib

import pytest
from kit import write_kernel

import runner
from runner import dispatch
from runner.devices import selection
from runner.plan.request import Request
from runner.sweep.progress import NoticeCollector

# A replacement for `create_worker`, whose memory probe crashes or hangs.
WORKER = """
import os, time
from pathlib import Path

def end_the_worker(probes):
    with Path("attempts").open("a") as attempts:
        attempts.write("x")
    {ending}

def create_worker(watchdog):
    from runner.backends.opencl.probes import Probes
    from runner.measure import ceilings
    from runner.measure.worker import Worker

    ceilings.INTERNAL_TIMEOUT_S = {allowed_s}
    Probes.gflops = lambda *_: 1e6
    Probes.transfer_gbps = lambda _: (1.0, 1.0)
    Probes.memory_gbps = end_the_worker
    return Worker(watchdog)
"""


@pytest.mark.parametrize(("ending", "allowed_s"), [("os._exit(9)", 120), ("time.sleep(600)", 0.5)])
def test_the_sweep_continues_and_warns_once(cli, monkeypatch, ending, allowed_s):
    listener = NoticeCollector()
    (cli.cwd / "frail.py").write_text(WORKER.format(ending=ending, allowed_s=allowed_s))
    monkeypatch.syspath_prepend(cli.cwd)
    monkeypatch.setattr(selection, "create_worker", importlib.import_module("frail").create_worker)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cli.cwd / "cache"))
    monkeypatch.chdir(cli.cwd)
    write_kernel(cli.cwd)
    dispatch.start(Request([*cli.quick(), "kernel=twice.yaml", "rounds=2"]), "", listener)

    results = runner.load(cli.cwd / "sweep")
    assert list(results.status) == ["ok", "ok"]
    assert list(results.peak_gflops) == [1e6, 1e6]
    assert results.peak_gbps.isna().all()
    assert len([text for text in listener.notices if "The memory probe failed" in text]) == 1
    assert (cli.cwd / "attempts").read_text() == "x"
