"""Fixtures for a CUDA card: the simulated one, and with `-m gpu` a real one."""

from functools import cache

import pytest
from kit import Lab


@pytest.fixture(scope="package")
def card_session(_environment):
    return cache(lambda kind: Lab.open(kind, backend="cuda"))


@pytest.fixture(
    params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)], ids=["simulated", "gpu"]
)
def card(request, card_session, tmp_path):
    session = card_session(request.param)
    yield Lab(session, tmp_path)
    session.host_code.wait_for_other_work()


@pytest.fixture
def simulated(card_session, tmp_path):
    return Lab(card_session("cpu"), tmp_path)
