"""A point over a limit is skipped before any allocation, and its reason quotes the limit."""

from dataclasses import replace

import psutil
import pytest
from kit import RIGHT, skipped


def test_a_work_group_that_is_too_large_is_skipped(any_lab):
    most = any_lab.session.device.max_work_group
    result = any_lab.measure(at={"local_size": str(2 * most)})
    skipped(result, f"is {2 * most} work-items", f"allows {most}", f"Try {most}")


def test_a_local_array_that_is_too_large_is_skipped(any_lab):
    most = any_lab.session.device.local_bytes
    body = any_lab.source.body_with_local_array(most)
    skipped(any_lab.measure(body), "local memory", f"{most:,}")


def test_a_buffer_that_is_too_large_is_skipped_without_allocating_it(any_lab):
    before = psutil.Process().memory_info().rss
    result = any_lab.measure(args={"x": {"shape": ["n", 2**32]}})
    skipped(result, "Buffer x", f"{any_lab.session.device.max_buffer_bytes:,}")
    assert psutil.Process().memory_info().rss < before + 2**28


def test_a_size_that_overflows_an_int_argument_is_skipped(any_lab):
    skipped(any_lab.measure(n=2**31), "Argument n", "2,147,483,647")


def test_a_point_that_needs_too_much_host_memory_is_skipped(lab, monkeypatch):
    scarce = psutil.virtual_memory()._replace(available=2**26)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: scarce)
    skipped(lab.measure(n=2**24), "host memory", "64.0 MiB is available")


@pytest.mark.parametrize(
    ("lacking", "quoted"),
    [({"fp64": False}, "no double precision"), ({"global_bytes": 2**13}, "has 8.00 KiB")],
)
def test_a_device_without_double_or_enough_memory_skips_the_point(
    lab, monkeypatch, lacking, quoted
):
    fields = {"args": {"x": {"type": "real"}, "y": {"type": "real"}}, "at": {"dtype": "double"}}
    assert lab.measure(**fields).status == "ok"
    monkeypatch.setattr(lab.session, "device", replace(lab.session.device, **lacking))
    skipped(lab.measure(**fields), quoted)


def test_dtype_double_is_skipped_for_a_kernel_that_only_has_floats(lab):
    skipped(lab.measure(RIGHT, at={"dtype": "double"}), "changes nothing")
