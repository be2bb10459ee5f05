"""Test the sensors: NVML through a scripted card, and a CPU's load with real processes."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pynvml
import pytest
from kit import GPU

from runner.telemetry import cpu, monitor, nvidia
from runner.telemetry.cpu import Counters, CpuSensors, other_cores
from runner.telemetry.monitor import DeviceMonitor, find_sensors
from runner.telemetry.sensors import Sensors
from runner.workload.outcome import RunningBuilders

H100 = replace(GPU, hardware="pci 0001:3b:00.0", compute_capability=90)


class Card:
    """Answers NVML's queries. A test sets its attributes, and any other query is not supported."""

    def __init__(self):
        self.clock_mhz, self.reasons, self.instant_mw = 1980, 0, 412_000
        self.computing, self.drawing, self.percent = [], [], {}

    def answers(self):
        def processes(pids):
            return [SimpleNamespace(pid=pid) for pid in pids]

        def field():
            status = pynvml.NVML_SUCCESS if self.instant_mw else pynvml.NVML_ERROR_NOT_SUPPORTED
            return SimpleNamespace(nvmlReturn=status, value=SimpleNamespace(uiVal=self.instant_mw))

        return {
            "nvmlInit": lambda: None,
            "nvmlDeviceGetHandleByPciBusId": {"0001:3b:00.0": self}.__getitem__,
            "nvmlDeviceGetMaxClockInfo": lambda *_: 1980,
            "nvmlDeviceGetClockInfo": lambda *_: self.clock_mhz,
            "nvmlDeviceGetTemperature": lambda *_: 61,
            "nvmlDeviceGetFieldValues": lambda *_: [field()],
            "nvmlDeviceGetPowerUsage": lambda _: 300_000,
            "nvmlDeviceGetCurrentClocksThrottleReasons": lambda _: self.reasons,
            "nvmlDeviceGetComputeRunningProcesses": lambda _: processes(self.computing),
            "nvmlDeviceGetGraphicsRunningProcesses": lambda _: processes(self.drawing),
            "nvmlSystemGetProcessName": lambda _: "/usr/bin/train --token secret",
            "nvmlDeviceGetProcessUtilization": lambda *_: [
                SimpleNamespace(pid=pid, smUtil=use) for pid, use in self.percent.items()
            ],
        }


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture
def card(monkeypatch):
    card = Card()
    monkeypatch.delenv(monitor.SWITCH_VARIABLE)
    monkeypatch.setattr(monitor, "READ_EVERY_S", 0)
    monkeypatch.setattr(nvidia, "ASK_EVERY_S", 0)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", unsupported)
    for name, answer in card.answers().items():
        monkeypatch.setattr(pynvml, name, answer)  # This fails if pynvml has no such function.
    return card


def opened(card, own_pid=None):
    sensors = find_sensors(H100)
    card.computing.append(own_pid or os.getpid())
    sensors.note_opened()
    watching = DeviceMonitor(sensors)
    watching.begin()
    return watching


def test_the_state_is_the_median_of_the_readings(card):
    watching = opened(card)
    for card.instant_mw in (150_000, 412_000, 430_000):
        watching.poll()
    state = watching.end()
    assert (state.clock_mhz, state.power_w, state.temperature_c) == (1980, 412, 61)
    assert (state.other_load, state.throttled_by) == (None, None)


def test_an_old_driver_gives_its_mean_power_and_no_energy(card):
    card.instant_mw = 0
    watching = opened(card)
    assert watching.end().power_w == 300
    assert watching.sensors.energy_j() is None


def test_a_function_that_the_driver_or_pynvml_lacks_costs_only_its_own_figure(card, monkeypatch):
    def too_old(_):
        raise pynvml.NVMLLibraryMismatchError

    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", too_old)
    monkeypatch.delattr(pynvml, "nvmlDeviceGetTemperature")
    state = opened(card).end()
    assert (state.clock_mhz, state.temperature_c, state.other_load) == (1980, None, None)


def test_this_process_is_no_load_if_it_had_the_card_open_before(card):
    card.computing, card.percent = [os.getpid()], {os.getpid(): 97}
    assert opened(card).end().other_load is None


@pytest.mark.parametrize(
    ("clocks_mhz", "reasons", "expected"),
    [
        ([1400, 1410, 1980], 0x04, "its power limit"),
        ([1400], 0x04 | 0x20 | 0x40, "its power limit and its temperature limit"),
        ([1400, 1980, 1980], 0x04, None),  # The median sample ran at the full clock.
        ([1980], 0x04, None),
        ([1200], 0x01 | 0x02, None),  # The card is idle, or someone has set its clock.
    ],
)
def test_throttling_needs_a_limit_that_lowered_the_clock(card, clocks_mhz, reasons, expected):
    watching, card.reasons = opened(card), reasons
    for card.clock_mhz in clocks_mhz:
        watching.poll()
    assert watching.end().throttled_by == expected


@pytest.mark.parametrize("own_pid", [None, 777_777], ids=["same ids", "the host's ids"])
def test_only_another_process_that_is_busy_is_load(card, own_pid):
    card.drawing, card.computing = [10], [20]
    watching = opened(card, own_pid)
    card.percent = {10: 2, own_pid or os.getpid(): 97, 30: 80}  # Process 30 has ended.
    assert watching.end().other_load is None
    card.percent[20] = 48
    expected = "Other programs used the GPU: train (process 20) for 48% of the time."
    assert watching.end().other_load == expected


def test_a_searchs_builders_are_no_load_but_a_program_beside_them_is(card, lab, monkeypatch):
    monkeypatch.setattr(lab.session, "monitor", watching := opened(card))
    card.computing += [20, 21]
    card.percent = {20: 16}
    with lab.session.beside(RunningBuilders(frozenset({20}), busy=1)):
        assert watching.end().other_load is None
        card.percent[21] = 9
        assert re.findall(r"process (\d+)", watching.end().other_load) == ["21"]
    assert re.findall(r"process (\d+)", watching.end().other_load) == ["20", "21"]


def test_without_nvml_or_with_the_switch_off_there_is_no_state(card, monkeypatch):
    assert type(find_sensors(GPU)) is Sensors
    monkeypatch.setenv(monitor.SWITCH_VARIABLE, "off")
    assert DeviceMonitor(find_sensors(H100)).end() is None
    monkeypatch.delenv(monitor.SWITCH_VARIABLE)
    monkeypatch.setattr(pynvml, "nvmlInit", unsupported)
    assert DeviceMonitor(find_sensors(H100)).end() is None
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert DeviceMonitor(find_sensors(H100)).end() is None


@pytest.mark.parametrize(
    ("busy_s", "unused_s", "own_s", "expected"),
    [
        (4.0, 0.0, 3.0, 0.97),
        (4.0, 0.0, 4.0, 0),
        (3.0, 2.0, 2.0, 0),  # Timer interrupts happened to find the cores busy.
        (0.0, 0.0, 1.0, 0),  # A sandbox reports nothing.
    ],
)
def test_other_programs_get_the_busy_time_that_is_not_ours(busy_s, unused_s, own_s, expected):
    before, after = Counters(0, 0, 0, 0), Counters(1, busy_s, unused_s, own_s)
    assert other_cores(before, after, 4) == pytest.approx(expected)


@pytest.fixture
def proc(tmp_path, monkeypatch):
    """Replace /proc with an empty folder, for process 9 on core 0. Return a function to fill it."""
    monkeypatch.setattr(cpu, "PROC", tmp_path)
    ids = {"getpid": lambda: 9, "getppid": lambda: 8, "sched_getaffinity": lambda _: {0}}
    monkeypatch.setattr(cpu, "os", SimpleNamespace(**ids))

    def add(pid, command="", parent=1, session=1, children="", name=b"python", core=0):
        (task := tmp_path / f"{pid}/task/{pid}").mkdir(parents=True)
        (task / "children").write_text(children)
        (tmp_path / f"{pid}/cmdline").write_text(command)
        fields = f"R {parent} 0 {session} {'0 ' * 32}{core} 0"
        (tmp_path / f"{pid}/stat").write_bytes(b"%d (%b) %b" % (pid, name, fields.encode()))

    return add


def test_a_hidden_proc_shows_no_load(proc):
    assert CpuSensors().other_load(0) is None


def test_only_programs_on_our_cores_are_named_and_any_name_is_text(proc):
    proc(20, name=b"a) R (pr\xc3")
    proc(21, core=1)
    assert CpuSensors()._busy_programs() == ", among them a) R (pr\ufffd (process 20)"


def test_the_other_tasks_of_a_local_launcher_and_an_ended_child_are_the_runners(proc):
    proc(2, "runner", children="3 4 5 10")
    proc(3, "a job of the shell")
    proc(4, "")  # It has ended, and the sweep has not yet waited for it.
    proc(5, cpu.CHILD_MAIN, parent=2, session=5, children="6 8")
    proc(6, "another task", parent=5, session=5, children="7")
    proc(8, "this task", parent=5, session=5, children="9")
    proc(10, cpu.CHILD_MAIN, parent=2, session=10)
    assert cpu._own_processes() == {2, 4, 5, 6, 7, 8, 9, 10}


SPIN = "import signal\nsignal.alarm(60)\nwhile True: pass"


def test_a_sweep_beside_a_busy_process_says_so_and_caches_no_ceiling(cli, tmp_path):
    core = {min(os.sched_getaffinity(0))}
    # Linux can divide a core between sessions. In the tests' own session, which has work on other
    # cores too, a busy process would get too little of this one to count as load.
    busy = [
        subprocess.Popen([sys.executable, "-c", SPIN], start_new_session=True) for _ in range(2)
    ]
    try:
        for process in busy:
            os.sched_setaffinity(process.pid, core)
        done = cli.sweep(
            "kernel=saxpy",
            "size=1k",
            "rounds=2",
            "energy=true",
            env={monitor.SWITCH_VARIABLE: "", "XDG_CACHE_HOME": str(tmp_path / "cache")},
            preexec_fn=lambda: os.sched_setaffinity(0, core),
        )
    finally:
        for process in busy:
            process.kill()
            process.wait()
    assert done.status == 0
    assert all("shared_device" in findings for findings in done.results.findings)
    assert done.results.peak_gflops.nunique() == 1  # The second round did not probe again.
    assert done.results[["clock_mhz", "energy_j"]].isna().all(axis=None)
    text = " ".join(done.text.split())
    assert text.count("were probed under load") == text.count("energy=true has no effect") == 1
    assert not list((tmp_path / "cache").rglob("ceilings-*"))


# This stands for a sweep. It has a child that is not the runner's, and two that are.
FAMILY = """
import os, subprocess
from runner.process.child import ChildProcess
from test_sensors import Relative
stranger = subprocess.Popen(["sleep", "60"])
mirror, worker = ChildProcess(Relative), ChildProcess(Relative)
expected = {os.getpid(), *mirror.remote.start_a_child(), *worker.remote.start_a_child()}
found = worker.remote.own_processes()
stranger.kill()
assert sorted(found) == sorted(expected), (found, expected)
"""


class Relative:
    """The object in a child process of `FAMILY`."""

    def __init__(self, watchdog):
        pass

    def start_a_child(self):
        return os.getpid(), subprocess.Popen(["sleep", "5"]).pid

    def own_processes(self):
        from runner.telemetry.cpu import _own_processes

        return _own_processes()


def test_the_runners_own_processes_are_the_sweep_and_what_it_started():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", FAMILY], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
