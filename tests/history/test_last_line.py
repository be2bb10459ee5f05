"""Test the line that ends a sweep, and `compare` with no folders, on literal results."""

import json
from dataclasses import replace

import pytest
from kit import GPU
from sweeps import measured, rounds, unmeasured

from runner.cli.main import _dispatch
from runner.errors import UserError
from runner.history.last_line import last_line
from runner.invocation import command
from runner.results.device_state import DeviceState
from runner.results.result import Status

STEADY = [1.0, 1.001, 0.999, 1.0, 1.0]
EDITED = {"source_hash": "1" * 16}
WRONG = unmeasured(Status.WRONG_OUTPUT)
BUSY = measured(time_s=9.0, device_state=DeviceState(other_load="Another process ran."))


def line(folder, notify=pytest.fail):
    found = last_line(folder, list(folder.reader()), notify)
    return found and found.text


def scaled(factor, size=4096, **changes):
    return rounds([factor * time_s for time_s in STEADY], size, **changes)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            scaled(1),
            scaled(1.2, **EDITED),
            "slower (1.20× the time, interval 1.20 to 1.20); source changed.",
        ),
        (
            scaled(1),
            scaled(1),
            "the same (1.00× the time, interval 0.999 to 1.00); source unchanged.",
        ),
        (
            rounds([1.0]),
            rounds([0.9]),
            "inconclusive (0.900× the time); source unchanged. One round shows only a change "
            "beyond 1.25×: to decide, `rerun` that sweep and then repeat this one, both with "
            "rounds=5.",
        ),
        (
            scaled(1),
            rounds([0.9]),
            "inconclusive (0.900× the time); source unchanged. One round shows only a change "
            "beyond 1.25×: to decide, repeat this sweep with rounds=5, and then run "
            f"`{command('compare', 'results/0', 'latest')}`.",
        ),
        (
            rounds([1.0]),
            rounds([0.5], verified=False),
            "faster (0.500× the time, unverified); source unchanged. The machine's own speed may "
            "have changed, which rounds=5 helps to show.",
        ),
        (
            scaled(1, 8) + scaled(1, 16) + scaled(1, 32),
            scaled(2, 8) + scaled(3, 16) + scaled(0.5, 32),
            "mixed, 2 slower (2.00× to 3.00× the time), 1 faster (0.500× the time); "
            "source unchanged.",
        ),
        ([measured()], [WRONG], "broken (wrong_output now); source unchanged."),
        ([WRONG], [measured()], "fixed (wrong_output before); source unchanged."),
        (
            [WRONG],
            [WRONG],
            "inconclusive (wrong_output before, wrong_output now); source unchanged.",
        ),
        (
            rounds([1.0], options=""),
            rounds([2.0], options="-cl-opt-disable"),
            "slower (2.00× the time); source unchanged; build options differ.",
        ),
        (
            [measured()],
            [BUSY],
            "inconclusive; source unchanged. Other programs used the GPU, so measure again when "
            "it is free.",
        ),
    ],
)
def test_the_line_claims_what_compare_finds(add, old, new, expected):
    add(old)
    assert line(add(new)) == f"results/0: {expected}"


def test_it_looks_back_to_the_last_sweep_that_shares_a_point(add):
    assert line(add([measured(8, 4.0)])) is None
    add([measured(8, 1.0)], label="base", device=replace(GPU, name="Other", platform="P"))
    add([measured(16)])
    add([measured(8, cache="warm")])
    new = add([measured(8, 2.0), measured(32)])
    add([measured(8, 9.0)])
    assert line(new) == (
        '"base" (results/1), which has 1 of these 2 points: slower (2.00× the time); '
        "source unchanged; device differs (Other (P) before)."
    )


@pytest.mark.parametrize(
    ("damage", "note"),
    [
        (lambda text: text[:-40], "Passed over 1 damaged line in the journal of results/1."),
        (
            lambda text: text.replace(b'"time_s":', b'"time_s"'),
            "Passed over 1 damaged line in the journal of results/1.",
        ),
        (lambda text: b"?\n" + text, "Passed over results/1: journal.jsonl is not a journal"),
    ],
)
def test_a_damaged_journal_is_passed_over(add, damage, note):
    add([measured(time_s=1.0)])
    (journal,) = add([measured(time_s=2.0)]).journals()
    journal.write_bytes(damage(journal.read_bytes()))
    notes = []
    assert line(add([measured(time_s=2.0)]), notes.append).startswith("results/0: slower")
    assert [each[: len(note)] for each in notes] == [note]


def test_a_journal_that_another_program_has_reformatted_is_still_read(add):
    (journal,) = add([measured(time_s=1.0)]).journals()
    records = map(json.loads, journal.read_text().splitlines())
    journal.write_text("".join(json.dumps(each, sort_keys=True) + "\n" for each in records))
    assert line(add([measured(time_s=2.0)])).startswith("results/0: slower")


def test_compare_finds_the_folders_that_are_left_out(add, capsys):
    def compared(*words):
        status = _dispatch(["compare", *words, "--format", "json"])
        return status, [sweep["folder"] for sweep in json.loads(capsys.readouterr().out)["sweeps"]]

    add([measured(8, 3.0)])
    with pytest.raises(UserError, match="No earlier sweep under results/ shares a point"):
        compared()
    add([measured(8, 1.0)])
    add([measured(16)])
    add([measured(8, 2.0), measured(8, 2.0, variant="naive")])
    assert compared() == (1, ["results/1", "results/3"])
    assert compared("results/1") == (0, ["results/0", "results/1"])
    assert compared("results/0", "latest") == (0, ["results/0", "results/3"])
    assert compared("--by", "variant") == (0, ["results/3"])
