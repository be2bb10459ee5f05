"""A ceiling's probe that ends the worker costs only that ceiling."""

import pytest
from kit import write_kernel

import runner
from runner import dispatch as session
from runner.devices import selection as devices
from runner.plan.request import Request
from runner.sweep.progress import ProgressListener

WORKER = """
import os, time
from pathlib import Path
from runner.measure import ceilings
from runner.backends.opencl.probes import Probes
from runner.measure.worker import Worker

def end_the_worker(probes):
    with Path("attempts").open("a") as attempts:
        attempts.write("x")
    {ending}

ceilings.OWN_WORK_S = {allowed_s}
Probes.gflops = lambda *_: 1e6
Probes.transfer_gbps = lambda _: (1.0, 1.0)
Probes.memory_gbps = end_the_worker
"""


@pytest.mark.parametrize(("ending", "allowed_s"), [("os._exit(9)", 120), ("time.sleep(600)", 0.5)])
def test_the_sweep_goes_on_and_says_so_once(cli, monkeypatch, ending, allowed_s):
    notices = []
    listener = ProgressListener()
    listener.notice = notices.append
    (cli.cwd / "frail.py").write_text(WORKER.format(ending=ending, allowed_s=allowed_s))
    monkeypatch.syspath_prepend(cli.cwd)
    monkeypatch.setattr(devices, "WORKER", "frail:Worker")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cli.cwd / "cache"))
    monkeypatch.chdir(cli.cwd)
    write_kernel(cli.cwd)
    session.start(Request([*cli.quick(), "kernel=twice.yaml", "rounds=2"]), "", listener)

    results = runner.load(cli.cwd / "sweep")
    assert list(results.status) == ["ok", "ok"]
    assert list(results.peak_gflops) == [1e6, 1e6]
    assert results.peak_gbps.isna().all()
    assert len([text for text in notices if "The memory probe failed" in text]) == 1
    assert (cli.cwd / "attempts").read_text() == "x"
