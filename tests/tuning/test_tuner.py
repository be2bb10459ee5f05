"""Tests of what the tuner chooses to measure, new or resumed, on a device with made-up results."""

import math
import time
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
from kit import GPU, write_kernel

from runner.analysis.search_record import Objective
from runner.analysis.tuning import read_tuning
from runner.devices.builder_pool import BuilderPool
from runner.errors import UserError
from runner.results.device_state import DeviceState
from runner.sweep.folder import create_folder
from runner.sweep.progress import NoticeCollector
from runner.sweep.scheduler import PendingPoints
from runner.tuning import tuner
from runner.tuning.options import SearchOptions, search_request, split_options
from runner.tuning.tuner import Tuner
from runner.workload.resolved_point import resolve_point

LOADED = DeviceState(other_load="Another process used 90% of it.")


class ScriptedScheduler:
    """Stands in for the scheduler and its worker. A point takes 1 + |K - 7| seconds."""

    def __init__(self, plan, results, journal, stop_after, changes):
        self.pending = PendingPoints(plan, results)
        self.plan, self.devices, self.listener = plan, {"auto": GPU}, NoticeCollector()
        self.started, self.deadline = time.monotonic(), math.inf
        self.finder = SimpleNamespace(through_cuda=lambda card: replace(card, local_bytes=2**17))
        self.measured, self.builders, self.progress = [], [], []
        self._journal, self._stop_after, self._changes = journal, stop_after, changes

    def supervise(self, selector):
        return nullcontext(SimpleNamespace())

    def measure(self, supervisor, point, round_, amend):
        if len(self.measured) == self._stop_after:
            raise KeyboardInterrupt
        self.builders.append(supervisor.builders)
        resolved = resolve_point(point, self.plan.manifests[point.manifest_key], GPU)
        time_s = 1.0 + abs(resolved.params["K"] - 7)
        result = replace(resolved.blank_result(round_, 0), verified=True, time_s=time_s)
        self.measured.append(amend(replace(result, **self._changes(result))))
        self._journal.append(self.measured[-1])
        self.pending.mark_done(self.measured[-1])
        return self.measured[-1]

    def publish(self, supervisor, result, progress):
        self.progress.append(progress)


class Search:
    """The folder of a search over the param K, which `run` begins or resumes."""

    def __init__(self, path, *words, values=20, **fields):
        manifest = write_kernel(path, params={"K": list(range(values))}, **fields)
        words = [f"kernel={manifest}", "local_size=32", f"out={path / 'sweep'}", *words]
        self._options, overrides = split_options(words)
        request = search_request(overrides, self._options, None)
        self.plan = request.plan(lambda _: [GPU])
        self.folder = create_folder(self.plan, request.config, "", {"auto": GPU})

    def run(self, trials=None, stop_after=None, changes=lambda _: {}):
        options, self._options = self._options, SearchOptions()
        with closing(self.folder.writer()) as journal, suppress(KeyboardInterrupt):
            results = self.folder.reader()
            scheduler = ScriptedScheduler(self.plan, results, journal, stop_after, changes)
            Tuner(replace(options, trials=trials or options.trials)).run(scheduler, self.folder)
        return scheduler

    @property
    def answers(self):
        return read_tuning(self.folder).problems


@pytest.mark.parametrize(("trials", "stops"), [(12, [0, 3, 8, 1, 2, 9]), (20, [7, 13, 6])])
def test_a_search_goes_on_from_any_interruption_and_repeats_nothing(tmp_path, trials, stops):
    search = Search(tmp_path, f"trials={trials}", "size=1k,2k")
    for stop_after in stops:
        search.run(stop_after=stop_after)
        assert not read_tuning(search.folder).is_finished
    search.run()
    keys = [result.key for result in search.folder.reader()]
    assert len(keys) == len(set(keys))
    for answer in search.answers:
        assert (len(answer.trials), answer.is_finished) == (trials, True)
        assert {len(leader.costs) for leader in answer.leaders} == {5}
        assert answer.winner.cost == answer.trials[-1].best


def test_only_the_trials_run_beside_the_builders(tmp_path, monkeypatch):
    monkeypatch.setattr(BuilderPool, "running", "two")
    given = Search(tmp_path, "trials=6").run().builders
    assert (given[:6], set(given[6:])) == (["two"] * 6, {None})


def test_the_time_left_does_not_multiply_the_start_by_the_number_of_trials(tmp_path, monkeypatch):
    """The first trial takes 6 s, the second 4 s with the builders' start, and the others 0.1 s."""
    clock = SimpleNamespace(now=time.monotonic(), steps=iter([6.0, 4.0]))

    def advance(_):
        clock.now += next(clock.steps, 0.1)
        return {}

    monkeypatch.setattr(tuner, "time", SimpleNamespace(monotonic=lambda: clock.now))
    progress = Search(tmp_path).run(changes=advance).progress
    first = next(one for one in progress if one.is_reliable)
    assert (first.done, first.total) == (10, 45)
    assert first.remaining_s == pytest.approx(3.5)


def test_an_interrupted_search_tries_the_same_points_as_one_that_is_not(tmp_path):
    whole, parts = (Search(tmp_path / name, "trials=32", values=90) for name in "ab")
    whole.run()
    for stop_after in (5, 12, 1, None):
        parts.run(stop_after=stop_after)
    tried = [[result.params["K"] for result in one.folder.reader()] for one in (whole, parts)]
    assert tried[0] == tried[1]
    assert whole.answers[0].winner.overrides == "params.K=7 local_size=32"


@pytest.mark.parametrize(("suffix", "most"), [(".cl", 3), (".cu", 8)])
def test_a_cuda_variant_is_searched_up_to_cudas_limit_for_shared_memory(tmp_path, suffix, most):
    search = Search(tmp_path, suffix=suffix, constraints=["K * 16 * 1024 <= local_bytes"])
    assert max(result.params["K"] for result in search.run().measured) == most


@pytest.mark.parametrize("stop_after", [5, 20])
def test_a_folder_of_the_first_release_has_no_search_json_and_is_resumed(tmp_path, stop_after):
    search = Search(tmp_path, "trials=14", values=40)
    before = search.run(stop_after=stop_after).measured
    (search.folder.path / "search.json").unlink()
    after = search.run(trials=16).measured
    keys = [result.key for result in (*before, *after)]
    (answer,) = search.answers
    assert (len(set(keys)), len(answer.trials), answer.is_finished) == (len(keys), 16, True)


def test_a_baseline_variant_is_measured_in_every_round_of_the_final_only(tmp_path):
    variants = {"own": None, "other": None}
    search = Search(tmp_path, "baseline=other", "trials=3", variants=variants)
    search.run(stop_after=8)
    search.run()
    rounds = [result.round for result in search.folder.reader() if result.variant == "other"]
    assert (rounds, search.answers[0].is_finished) == ([1, 2, 3, 4, 5], True)


def test_a_finished_search_measures_nothing_until_its_limit_is_raised(tmp_path):
    search = Search(tmp_path, "trials=3")
    search.run()
    idle = search.run()
    assert (idle.measured, "trials=6" in idle.listener.notices[0]) == ([], True)
    further = search.run(trials=50).measured
    assert [result.round for result in further] == [0] * 17 + sorted([6, 7, 8, 9, 10] * 5)
    (answer,) = search.answers
    assert (answer.winner.overrides, answer.gain) == ("params.K=7 local_size=32", 8)
    assert "as the first point tried, params.K=0 local_size=32." in answer.sentences[0]
    assert answer.default is None  # The manifest's work-group is 8.


def test_a_final_that_load_spoiled_is_measured_again(tmp_path):
    search = Search(tmp_path, values=2)
    search.run(changes=lambda _: {"device_state": LOADED})
    assert search.answers[0].winner is None
    assert {result.round for result in search.run().measured} == {6, 7, 8, 9, 10}
    (answer,) = search.answers
    assert (answer.winner.overrides, answer.is_finished) == ("params.K=1 local_size=32", True)
    assert "during 2 of 2 trials" in answer.warnings[0]


def test_a_resumed_search_for_energy_keeps_its_objective(tmp_path):
    def energy(result):
        return {"energy_j": 1.0 + abs(result.params["K"] - 15)}

    search = Search(tmp_path, "objective=Energy")
    search.run(stop_after=4, changes=energy)
    search.run(changes=energy)
    (answer,) = search.answers
    assert (search.plan.settings.energy, answer.objective) == (True, Objective.ENERGY)
    assert (answer.winner.overrides, answer.gain) == ("params.K=15 local_size=32", 16)


def test_a_device_without_energy_ends_the_search_after_one_trial(tmp_path):
    search = Search(tmp_path, "objective=energy")
    with pytest.raises(UserError, match="Test GPU reported none"):
        search.run()
    assert len(search.answers[0].trials) == 1


def test_a_search_for_energy_waits_for_a_free_gpu_and_still_measures_the_default(tmp_path):
    search = Search(tmp_path, "objective=energy")
    with pytest.raises(UserError, match="Test GPU to itself"):
        search.run(changes=lambda _: {"device_state": LOADED})
    search.run(changes=lambda result: {"energy_j": 20.0 - result.params["K"]})
    assert search.answers[0].gain == 20


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["objective=energi"], "Did you mean 'energy'"),
        (["objective=energy", "energy=false"], "has to measure energy"),
        (["trials=0"], "at least 1"),
        (["rounds=3"], "its own rounds"),
    ],
)
def test_keys_that_contradict_a_search_are_refused(tmp_path, words, message):
    with pytest.raises(UserError, match=message):
        Search(tmp_path, *words)


def test_swept_options_compete_but_seeds_and_inputs_are_separate_problems(tmp_path):
    search = Search(tmp_path, "kernel.options=-w,[-w,-cl-mad-enable]", "seed=1,2", values=2)
    search.run(changes=lambda result: {"time_s": 1.0} if "mad" in result.options else {})
    assert [(answer.name, len(answer.trials)) for answer in search.answers] == [
        (f"twice n=1000 seed={seed}", 4) for seed in (1, 2)
    ]
    assert search.answers[0].winner.overrides.startswith("'kernel.options=[-w,-cl-mad-enable]' ")
    assert search.answers[0].gain == 8
    inputs = Search(tmp_path / "b", "kernel.args.x.init=zeros,{normal: [0, 1]}", values=2)
    inputs.run()
    assert len({answer.name for answer in inputs.answers}) == 2


@pytest.mark.parametrize(
    ("axis", "is_default"),
    [
        ("variant=first,second", True),
        ("variant=second,first", False),
        ("variant=second", True),
        ("kernel.options=-w,-Werror", True),
        ("kernel.options=-Werror,-w", False),
    ],
)
def test_only_the_manifests_own_choice_is_called_the_default(tmp_path, axis, is_default):
    fields = {"variants": {"first": None, "second": None}, "options": "-w", "local_size": [32]}
    search = Search(tmp_path, axis, values=2, **fields)
    search.run()
    role = "the default" if is_default else "the first point tried"
    assert f"as fast as {role}, " in search.answers[0].sentences[0]
