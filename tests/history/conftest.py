"""A project folder to which a test adds sweeps, each a second later than the one before."""

import itertools
from pathlib import Path

import pytest
from sweeps import write_sweep


@pytest.fixture
def add(tmp_path, monkeypatch):
    """A function that writes the next sweep: results/0, results/1, and so on."""
    monkeypatch.chdir(tmp_path)
    numbers = itertools.count()

    def write(results, **changes):
        number = next(numbers)
        created = f"2025-01-01T12:00:{number:02}+00:00"
        return write_sweep(Path(f"results/{number}"), results, created=created, **changes)

    return write
