"""A point over a limit is skipped, quoting it, before anything is allocated."""

from dataclasses import replace

import psutil
import pytest
from kit import RIGHT, skipped


def test_work_group(any_lab):
    most = any_lab.session.device.max_work_group
    result = any_lab.measure(at={"local_size": str(2 * most)})
    skipped(result, f"is {2 * most} work-items", f"allows {most}", f"Try {most}")


def test_local_memory_in_the_source(any_lab):
    most = any_lab.session.device.local_bytes
    body = any_lab.source.body_with_local_array(most)
    skipped(any_lab.measure(body), "local memory", f"{most:,}")


def test_buffer(any_lab):
    before = psutil.Process().memory_info().rss
    result = any_lab.measure(args={"x": {"shape": ["n", 2**32]}})
    skipped(result, "Buffer x", f"{any_lab.session.device.max_buffer_bytes:,}")
    assert psutil.Process().memory_info().rss < before + 2**28


def test_int_argument(any_lab):
    skipped(any_lab.measure(n=2**31), "Argument n", "2,147,483,647")


def test_host_memory(lab, monkeypatch):
    scarce = psutil.virtual_memory()._replace(available=2**26)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: scarce)
    skipped(lab.measure(n=2**24), "host memory", "64.0 MiB is available")


@pytest.mark.parametrize(
    ("lacking", "quoted"),
    [({"fp64": False}, "no double precision"), ({"global_bytes": 2**13}, "has 8.00 KiB")],
)
def test_a_smaller_device(lab, monkeypatch, lacking, quoted):
    fields = {"args": {"x": {"type": "real"}, "y": {"type": "real"}}, "at": {"dtype": "double"}}
    assert lab.measure(**fields).status == "ok"
    monkeypatch.setattr(lab.session, "device", replace(lab.session.device, **lacking))
    skipped(lab.measure(**fields), quoted)


def test_double_is_not_claimed_for_a_float_kernel(lab):
    skipped(lab.measure(RIGHT, at={"dtype": "double"}), "changes nothing")
