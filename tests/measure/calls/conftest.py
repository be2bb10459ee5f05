"""The fixture `each_lab`, which runs a test of calls on every OpenCL runtime."""

import pytest
from kit import RUNTIMES, Lab


@pytest.fixture(scope="module", params=RUNTIMES)
def runtime(request, _environment):
    return Lab.open(*request.param)


@pytest.fixture
def each_lab(runtime, tmp_path):
    yield Lab(runtime, tmp_path)
    runtime.queue.wait()
