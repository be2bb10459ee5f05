"""Test which cause `inspect` puts first, on literal results."""

import pytest
from kit import GPU, result

from runner.analysis.findings.diagnosis import point_findings
from runner.check.oclgrind_counts import Executed
from runner.inspection.causes import Mix, likeliest
from runner.inspection.main_loop import main_loop
from runner.results.device_state import DeviceState
from runner.results.resources import Resources

FULL = Resources(32, 0, 0, 0, occupancy=1.0, groups_per_unit=8)
NAIVE = Executed(flops=2, global_bytes=8)
PTX = """
.entry other()
{
$L__BB0_1:
    add.f32 %f1, %f1, %f1;
    bra.uni $L__BB0_1;
}
.entry matmul(
    .param .u32 matmul_param_0
)
{
    ld.global.f32 %f1, [%rd1];
$L__BB1_1:
    ld.global.nc.v4.f32 {%f1, %f2, %f3, %f4}, [%rd2];
    @%p1 bra $L__BB1_2;
    ld.shared.v2.f32 {%f1, %f2}, [%rd3];
    ld.global.f64 %fd1, [%rd3];
    mad.lo.s32 %r1, %r2, %r3, %r4;
    fma.rn.f32 %f5, %f1, %f2, %f5;
    sqrt.approx.f32 %f6, %f5;
$L__BB1_2:
    @!%p2 bra $L__BB1_1;
    fma.rn.f32 %f5, %f1, %f2, %f5;
    fma.rn.f32 %f5, %f1, %f2, %f5;
}
"""


@pytest.mark.parametrize(
    ("changes", "executed", "words"),
    [
        ({}, NAIVE, "8.00 bytes of global memory for each multiply-add"),
        ({}, None, "The usual cause is too little reuse. The roofline counts 683 FLOPs"),
        ({"work_groups": 810, "work_items": 810 * 256}, NAIVE, "It reuses too little"),
        ({"device_state": DeviceState(other_load="Busy.")}, NAIVE, "It reuses too little"),
        ({}, Executed(flops=2, local_bytes=8), "It waits for local memory"),
        ({}, Executed(flops=2, special=2), "Divisions and functions"),
        ({}, Executed(flops=19, special=1), "explains most of the distance"),
        ({}, Executed(flops=2), "waits for the one before it"),
        (
            {"resources": Resources(255, 4000, 2000)},
            Executed(512, global_bytes=128),
            "spills 4,000",
        ),
        ({"work_groups": 4096**2}, NAIVE, "A work-group has only 1 work-item"),
        ({"work_groups": 4, "work_items": 1024}, NAIVE, "in 4 work-groups for 100 compute units"),
        ({"flops": None}, None, "pattern of access"),
        ({"launch_floor_s": 0.2}, NAIVE, "an empty one"),
        ({"time_s": 0.008}, None, "near its roof"),
    ],
)
def test_the_first_cause_of_a_kernel_at_2_percent_of_its_roof(changes, executed, words):
    slow = result(**{"time_s": 0.35, "resources": FULL} | changes)
    mix = executed and Mix(executed, "It")
    assert words in likeliest(slow, GPU, point_findings(slow, GPU), mix)[0].text


def test_a_short_launch_gets_no_guess_about_its_code():
    short = result(time_s=0.35, resources=FULL, launch_floor_s=0.05)
    (cause,) = likeliest(short, GPU, point_findings(short, GPU), None)
    assert cause.text.startswith("The launch is short")


def test_the_main_loop_is_read_from_the_right_kernel():
    assert main_loop(PTX, "matmul") == Executed(2, special=1, global_bytes=8, local_bytes=8)
    assert main_loop(PTX, "other") == Executed(1)
    assert main_loop(PTX.replace("bra", "nop"), "matmul") is None
