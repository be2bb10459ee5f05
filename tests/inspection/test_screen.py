"""Test the sentences of `inspect` on literal counts and results."""

import pytest
from kit import result

from runner.check.oclgrind_counts import Count, Executed
from runner.cli.verbs.inspect import _bytes, _state
from runner.inspection.work_check import bytes_ratio, judge
from runner.results.device_state import DeviceState
from runner.workload.workload import Work


@pytest.mark.parametrize(
    ("executed", "declared", "words"),
    [
        (100, 100, "which agrees."),
        (1000, 100, "which agrees if caches serve the rest"),
        (1000, 200, "2.00 times the size of its inputs and outputs"),
        (1000, 50, "2.00 times too few"),
        (100, 400, "4.00 times too many"),
        (50, 100, "touches only a part of its buffers"),
    ],
)
def test_the_verdict_on_the_bytes_of_a_kernel_whose_buffers_hold_100(executed, declared, words):
    count = Count(Executed(global_bytes=executed), Work(None, declared, None), 100)
    assert words in _bytes(judge(bytes_ratio, (8,), lambda _: count))


def test_the_power_is_shown_only_if_it_was_measured_with_the_energy():
    state = DeviceState(clock_mhz=1980, power_w=680)
    assert list(_state(result(device_state=state))) == [("State", "1,980 MHz, no other load seen")]
    ((_, text),) = _state(result(device_state=state, energy_j=1.75))
    assert "680 W and 1.75 J for a launch" in text
