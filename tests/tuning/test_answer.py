"""Tests of the answer that is derived from the folder of a `tune`, on made-up results."""

from dataclasses import replace

import pytest
from kit import GPU
from sweeps import measured, unmeasured, write_sweep

from runner.analysis.search_record import Objective, ProblemRecord, SearchRecord
from runner.analysis.tuning import read_tuning
from runner.errors import UserError
from runner.results.device_state import DeviceState
from runner.results.result import Status

CPU = replace(GPU, kind="cpu")
LOADED = DeviceState(other_load="Another process used 90% of it.")


def tile(size, time_s, round_=0, **changes):
    result = measured(4096, time_s, params={"TILE": size}, round=round_)
    return replace(result, **{"point_id": f"tile{size}"} | changes)


def final(times_s, first_round=1, **changes):
    """Return the rounds of a final. `times_s` maps each leader's tile to its time in each round."""
    by_round = enumerate(zip(*times_s.values(), strict=True), first_round)
    return [
        tile(size, time_s, round_, **changes)
        for round_, times in by_round
        for size, time_s in zip(times_s, times, strict=True)
    ]


def answer(path, results, device=GPU, objective=Objective.TIME, limit=3):
    folder = write_sweep(path, results, device, plan={"searched": True})
    space = ProblemRecord("matmul n=4096", tuple(f"tile{size}" for size in (8, 16, 32, 64, 128)))
    SearchRecord(objective, limit, limit, (space,)).save(folder)
    (problem,) = read_tuning(folder).problems
    return problem


TRIALS = [tile(8, 3.0), tile(16, 1.0), tile(32, 2.0)]


def test_only_the_final_decides_and_gives_the_gain(tmp_path):
    skipped = replace(unmeasured(Status.SKIPPED), point_id="tile128")
    rounds = final({8: [3.0] * 5, 16: [2.4] * 5, 32: [2.0] * 5})
    tuned = answer(tmp_path, [skipped, *TRIALS, *rounds])
    assert tuned.winner.overrides == "variant=tiled params.TILE=32 local_size=16x16"
    assert (tuned.gain, tuned.ties, tuned.is_finished) == (1.5, [], True)
    assert tuned.tried == "3 of 4 valid points tried"
    assert [(trial.number, trial.best) for trial in tuned.trials] == [(1, 3), (2, 1), (3, 1)]
    assert tuned.sentences[0].startswith("The best is 1.50× as fast as the default")


def test_leaders_whose_rounds_overlap_tie(tmp_path):
    tuned = answer(tmp_path, [*TRIALS, *final({8: [1.0, 1.2], 16: [1.1, 0.9], 32: [5, 5]})])
    assert [leader.is_default for leader in tuned.ties] == [True]
    assert "The default is one of them" in tuned.sentences[1]


def test_a_leader_that_fails_once_cannot_win(tmp_path):
    rounds = final({8: [3.0] * 5, 16: [1.0] * 5})
    rounds[3] = replace(rounds[3], status=Status.WRONG_OUTPUT)
    assert [leader.cost for leader in answer(tmp_path, [*TRIALS, *rounds]).leaders] == [3.0]
    later = [tile(64, 9.0), *final({8: [3.0] * 5, 16: [1.0] * 5}, first_round=6)]
    assert answer(tmp_path / "resumed", [*TRIALS, *rounds, *later]).gain == 1


@pytest.mark.parametrize("kept", [0, 1, 3])
def test_a_final_of_under_two_rounds_names_no_winner(tmp_path, kept):
    tuned = answer(tmp_path, [*TRIALS, *final({8: [3, 3], 16: [1, 1]})[:kept]])
    assert (tuned.winner, tuned.is_finished, "cut short" in tuned.no_winner) == (None, False, True)


def test_the_last_final_counts(tmp_path):
    first = [*TRIALS, *final({8: [3.0] * 5, 16: [1.0] * 5}), tile(64, 0.5)]
    unfinished = answer(tmp_path / "a", first, limit=4)
    assert (unfinished.gain, unfinished.is_finished) == (3.0, False)
    second = final({8: [4.0] * 5, 16: [1.5] * 5, 64: [0.5] * 5}, first_round=6)
    finished = answer(tmp_path / "b", [*first, *second], limit=4)
    assert (finished.gain, finished.is_finished) == (8.0, True)


def test_rounds_without_load_are_preferred(tmp_path):
    loaded = final({8: [2.0] * 3, 16: [9.0] * 3}, device_state=LOADED)
    tuned = answer(tmp_path, [*TRIALS, *loaded, *final({8: [2, 2], 16: [1, 1]}, first_round=4)])
    assert (tuned.gain, tuned.warnings) == (2.0, ())


def test_with_load_in_every_round_a_cpu_warns_and_a_gpu_refuses(tmp_path):
    results = [*TRIALS, *final({8: [2.0] * 5, 16: [1.0] * 5}, device_state=LOADED)]
    on_cpu, on_gpu = answer(tmp_path / "a", results, CPU), answer(tmp_path / "b", results)
    assert (on_cpu.gain, LOADED.other_load in on_cpu.warnings[0]) == (2.0, True)
    assert (on_gpu.winner, on_gpu.is_finished) == (None, False)
    assert LOADED.other_load in on_gpu.no_winner


def test_the_least_energy_wins_although_it_is_slower(tmp_path):
    results = [*TRIALS, *final({8: [2.0] * 5, 16: [1.0] * 5})]
    results = [replace(result, energy_j=result.params["TILE"] / 1e3) for result in results]
    tuned = answer(tmp_path, results, objective=Objective.ENERGY)
    assert (tuned.winner.time_s, tuned.objective.text(tuned.winner.cost)) == (2.0, "8.00 mJ")


def test_the_problems_of_a_folder_from_the_first_release_are_inferred(tmp_path):
    first = [*TRIALS, *final({8: [3.0] * 5, 16: [1.0] * 5})]
    second = [replace(r, point_id=f"copy{r.point_id}", variant="copy") for r in first]
    third = [replace(r, point_id=f"small{r.point_id}", shape=(64,) * 3) for r in TRIALS]
    folder = write_sweep(tmp_path, [*first, *second, *third], plan={"searched": True})
    problems = read_tuning(folder).problems
    assert [(p.gain, p.tried) for p in problems] == [
        (gain, "3 points tried") for gain in (3.0, 3.0, None)
    ]
    assert len({problem.name for problem in problems}) == 3
    (tmp_path / "search.json").write_text("{")
    with pytest.raises(UserError, match=r"search\.json is damaged"):
        read_tuning(folder)


def test_a_plain_sweep_has_no_answer(tmp_path):
    assert read_tuning(write_sweep(tmp_path, TRIALS)) is None
