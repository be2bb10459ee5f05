"""A sweep times several devices at once if they share nothing, and otherwise one at a time."""

import json
import os
import signal
from dataclasses import replace

import psutil
import pytest
from kit import GPU, RIGHT, wait_for, write_kernel

import runner
from runner.devices.concurrency import concurrent_groups
from runner.devices.selection import DeviceLocks
from runner.plan.request import Request

# A sitecustomize.py that makes each worker list the best CPU device as two GPUs of one runtime.
TWO_GPUS = """
import sys
if "runner.devices.selection:create_worker" in sys.orig_argv:
    from dataclasses import replace
    from runner.backends.opencl import devices
    real = devices.discover
    def discover():
        device, handle = max(real().values(), key=lambda pair: pair[0].bundled)
        cards = (replace(device, id=f"0:{i}", kind="gpu", hardware=f"card {i}") for i in (0, 1))
        return {card.id: (card, handle) for card in cards}
    devices.discover = discover
"""

# An `init` function that records which worker called it. At size 24 it waits until both workers
# have called it, and at size 16 until the file `go` exists.
MEETING = """
import glob, os, time, numpy
def data(n):
    open(f"asked-{n}-{os.getpid()}", "w").close()
    while (n == 24 and len(glob.glob("asked-24-*")) < 2) or (n == 16 and not os.path.exists("go")):
        time.sleep(0.02)
    return numpy.ones(n)
"""


@pytest.mark.parametrize(
    ("overrides", "second", "expected"),
    [
        ([], {}, [["a", "b"]]),
        (["timing=kernel,wall"], {}, [["a"], ["b"]]),
        (["baseline=numpy"], {}, [["a"], ["b"]]),
        ([], {"hardware": GPU.hardware}, [["a"], ["b"]]),
        ([], {"platform": "Another runtime"}, [["a"], ["b"]]),
        ([], {"kind": "cpu"}, [["a"], ["b"]]),
        ([], {"kind": "other"}, [["a"], ["b"]]),
        ([], {"integrated": True}, [["a"], ["b"]]),
    ],
)
def test_only_distinct_gpus_timed_by_events_run_at_the_same_time(overrides, second, expected):
    devices = {"a": GPU, "b": replace(GPU, **{"id": "0:1", "hardware": "second"} | second)}
    plan = Request(["kernel=saxpy", "device=a,b", *overrides]).plan(lambda name: [devices[name]])
    assert concurrent_groups(plan, devices) == expected


@pytest.mark.slow
def test_two_gpus_run_side_by_side_through_a_crash_an_interruption_and_resume(cli, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(TWO_GPUS)
    env = {"PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{os.environ['PYTHONPATH']}"}
    (tmp_path / "host.py").write_text(MEETING)
    crash = "if (n == 8) ((volatile global float *)y)[-((long)y / 4) + 2] = 1;"
    write_kernel(tmp_path, f"{crash} {RIGHT}", args={"x": {"init": "host.py:data"}})
    process = cli.start(*cli.quick(), "kernel=twice.yaml", "device=all", "size=8,16,24", env=env)
    wait_for(lambda: len(list(tmp_path.glob("asked-16-*"))) == 2)
    workers = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGINT)
    assert (process.wait(30), len(workers)) == (130, 2)
    assert not any(worker.is_running() for worker in workers)
    assert sorted(runner.load(tmp_path / "sweep")["size"]) == [8, 8, 24, 24]

    (tmp_path / "go").touch()
    done = cli("resume", "sweep", env=env)
    assert done.status == 1
    assert sorted(done.results[["device_id", "size", "status"]].itertuples(index=False)) == [
        (card, size, "crashed" if size == 8 else "ok")
        for card in ("0:0", "0:1")
        for size in (8, 16, 24)
    ]


def test_cpu_runtimes_run_one_after_another_and_split_the_budget(cli, tmp_path):
    write_kernel(tmp_path)
    done = cli.sweep("kernel=twice.yaml", "device=all", "size=range(1,50000)", "budget=1s")
    devices = json.loads((done.folder / "sweep.json").read_text())["devices"]
    cpus = [name for name, device in devices.items() if device["kind"] == "cpu"]
    if len(cpus) < 2:
        pytest.skip("This needs two CPU runtimes, such as the `cpu` extra's and PoCL.")
    ids = done.results.device_id
    assert (done.status, "The budget is spent" in done.text) == (0, True)
    assert set(cpus) <= set(ids)
    assert (ids[ids.isin(cpus)].pipe(lambda cpu: cpu != cpu.shift())).sum() <= 2 * len(cpus)


def test_a_lock_that_sorts_later_is_released_before_waiting_for_an_earlier_one():
    class Busy(Exception):
        pass

    def refuse(name, holder):
        raise Busy(f"{name}: {holder}")

    first, second = DeviceLocks("first", refuse), DeviceLocks("second", refuse)
    first.acquire({"card a": "A"})
    first.set_holder("renamed")
    second.acquire({"card b": "B"})
    with pytest.raises(Busy, match=rf"A: process {os.getpid()} \(renamed\)"):
        second.acquire({"card a": "A"})
    first.acquire({"card b": "B"})  # `second` released this card before it waited.
    first.release_except([])
