"""Several devices in one sweep: side by side where they share nothing, otherwise in turn."""

import json
import os
import signal
from dataclasses import replace

import psutil
import pytest
from kit import GPU, RIGHT, wait_for, write_kernel

import runner
from runner.devices.concurrency import turns
from runner.devices.locks import DeviceLocks
from runner.plan.request import Request

# In each worker, the best CPU device is listed as two cards of one runtime.
TWO_GPUS = """
import sys
if "runner.measure.worker:Worker" in sys.orig_argv:
    from dataclasses import replace
    from runner.opencl import discovery
    real = discovery.discover
    def discover():
        device, handle = max(real().values(), key=lambda pair: pair[0].bundled)
        cards = (replace(device, id=f"0:{i}", kind="gpu", hardware=f"card {i}") for i in (0, 1))
        return {card.id: (card, handle) for card in cards}
    discovery.discover = discover
"""

# Each point's input notes who asked for it. At size 24, it waits for another worker to ask too.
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
def test_only_distinct_gpus_timed_by_events_share_a_turn(overrides, second, expected):
    devices = {"a": GPU, "b": replace(GPU, **{"id": "0:1", "hardware": "second"} | second)}
    plan = Request(["kernel=saxpy", "device=a,b", *overrides]).plan(lambda name: [devices[name]])
    assert turns(plan, devices) == expected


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


def test_cpu_runtimes_take_turns_and_each_gets_a_share_of_the_budget(cli, tmp_path):
    write_kernel(tmp_path)
    done = cli.sweep("kernel=twice.yaml", "device=all", "size=range(1,50000)", "budget=1s")
    devices = json.loads((done.folder / "sweep.json").read_text())["devices"]
    cpus = [name for name, device in devices.items() if device["kind"] == "cpu"]
    if len(cpus) < 2:
        pytest.skip("This needs two CPU runtimes, such as the `cpu` extra's and PoCL.")
    ids = done.results.device_id
    assert (done.status, "The budget is spent" in done.text) == (0, True)
    assert set(cpus) <= set(ids)
    assert (ids[ids.isin(cpus)].pipe(lambda own: own != own.shift())).sum() <= 2 * len(cpus)


def test_a_reservation_never_waits_for_a_lock_while_it_holds_a_later_one():
    class Busy(Exception):
        pass

    def refuse(name, holder):
        raise Busy(f"{name}: {holder}")

    first, second = DeviceLocks("first", refuse), DeviceLocks("second", refuse)
    first.add({"card a": "A"})
    first.rename("renamed")
    second.add({"card b": "B"})
    with pytest.raises(Busy, match=rf"A: process {os.getpid()} \(renamed\)"):
        second.add({"card a": "A"})
    first.add({"card b": "B"})  # The second let go of it before it waited.
    first.keep({})
