"""Fixtures that run every test in this folder once for each back end.

The tests here use only `runner.backends.base` and `runner.measure`. Tests of one back end's own
features belong in `tests/backends/`. Without a card, CUDA's tests run on `simulated_cuda`.
"""

from functools import cache

import pytest
import simulated_cuda
from kernel_sources import SOURCES
from kit import RIGHT, Lab, merged_args, write_kernel


class BackendLab(Lab):
    """A `Lab` that writes its kernels in the language of the back end under test."""

    def __init__(self, session, folder, source, kind):
        super().__init__(session, folder)
        self.source = source
        self.kind = kind  # This is "cpu" for CUDA's simulated card too.

    def work_items(self, count):
        """Return how many work-items to give a heavy kernel. The simulated card gets fewer."""
        return count // 32 if self.session.device.name == simulated_cuda.NAME else count

    def write(self, body=RIGHT, **fields):
        code = self.source.kernel(body, merged_args(fields.get("args")))
        return write_kernel(self.folder, code=code, suffix=self.source.suffix, **fields)

    def reopened(self):
        """Return a lab with a new session on the same kind of device, for a test that spoils it."""
        session = Lab.open(self.kind, backend=self.source.backend)
        return BackendLab(session, self.folder, self.source, self.kind)


@pytest.fixture(scope="session", params=SOURCES, ids=lambda source: source.backend)
def open_lab(request, _environment):
    """Return a function that makes a lab on one back end. Each device is opened only once."""
    source = request.param
    session_on = cache(lambda kind: Lab.open(kind, backend=source.backend))
    return lambda kind, folder: BackendLab(session_on(kind), folder, source, kind)


@pytest.fixture
def lab(open_lab, tmp_path):
    return open_lab("cpu", tmp_path)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def any_lab(request, open_lab, tmp_path):
    """For tests that are safe on a GPU too: no endless kernels, no writes beyond the guards."""
    return open_lab(request.param, tmp_path)
