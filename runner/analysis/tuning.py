"""Derive the answer of a `tune` from its folder: the winner of each problem, and by how much.

The terminal, the report, MLflow and `runner.tune` all show this answer, so their figures agree.

A search measures each candidate once, in round 0. That is a *trial*. It then measures the best
candidates, the *leaders*, in a *final* of several rounds. The best of many noisy trials is partly
luck, so only the final decides. A resumed search can have several finals, and the last one counts.
"""

import itertools
import math
import re
import shlex
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from runner.analysis import ranking
from runner.analysis.baseline import Baselines, baseline_variant
from runner.analysis.problems import Problems
from runner.analysis.search_record import (
    Objective,
    ProblemRecord,
    SearchRecord,
    is_search,
    read_record,
)
from runner.analysis.series import PointRounds, group_by
from runner.analysis.spans import SPAN_NOTE, as_compared, is_by_span
from runner.analysis.summary import speedup_sentence
from runner.config.axis import field_text
from runner.invocation import command
from runner.manifest.manifest import DEFAULT_VARIANT
from runner.plan.manifests import value_at
from runner.results.folder import SweepFolder, SweepInfo
from runner.results.naming import axis_label, param_axis
from runner.results.rates import rates
from runner.results.result import Result, Status
from runner.units import counted, figure

FINAL_ROUNDS = 5
MIN_FINAL_ROUNDS = 2  # A final with fewer rounds names no winner.


def overrides(result: Result, sweep: SweepInfo | None = None) -> str:
    """Return the command-line overrides that select this result's point within its problem.

    A result has only a label for a swept `kernel.FIELD`, such as a file's name without its folder.
    Pass `sweep` to get the value as it must be typed.
    """
    words = [f"variant={result.variant}"] if result.variant != DEFAULT_VARIANT else []
    for key, label in result.fields.items():
        manifest = sweep and sweep.plan["manifests"][result.manifest_key]["data"]
        words.append(f"{key}={field_text(value_at(manifest, key)) if manifest else label}")
    words += [f"params.{name}={value}" for name, value in result.params.items()]
    words += [] if result.is_call else [f"local_size={result.local_size}"]
    return shlex.join(words)


@dataclass(frozen=True)
class Trial:
    """One trial of a search, which is one step of the chart of the best time against trials."""

    number: int  # The first trial of each problem has the number 1.
    result: Result
    cost: float | None  # In seconds or joules. None if the point failed or was not verified.
    best: float | None  # The least cost of this trial and those before it.


@dataclass(frozen=True)
class Leader:
    """A point that was verified in every round of the final."""

    overrides: str
    rounds: PointRounds  # Only the rounds that count. The trial is not among them.
    costs: tuple[float, ...]  # The seconds or joules of each of those rounds.
    # Gains are relative to the search's first point. That is the manifest's default point, unless
    # the values that the user gave leave the default out or put another variant first.
    is_first: bool
    is_default: bool
    is_tied: bool  # True if it is not the winner, but may be as good.

    @property
    def name(self) -> str:
        """The overrides in short, as in `TILE=16 local_size=16x16`."""
        return (
            re.sub(
                r"params\.(\w+)",
                lambda m: axis_label(param_axis(m[1])),
                overrides(self.rounds.first),
            )
            or DEFAULT_VARIANT
        )

    @property
    def cost(self) -> float:
        return statistics.median(self.costs)

    @property
    def time_s(self) -> float:
        return self.rounds.time_s

    @property
    def gflops(self) -> float | None:
        return self.rounds.median(lambda result: rates(result).gflops)

    @property
    def gbps(self) -> float | None:
        return self.rounds.median(lambda result: rates(result).gbps)

    @property
    def pct_roofline(self) -> float | None:
        return self.rounds.median(lambda result: rates(result).pct_roofline)


@dataclass(frozen=True)
class TunedProblem:
    """The answer for one problem, such as matmul at size 1024 in float."""

    name: str
    objective: Objective
    trials: tuple[Trial, ...]
    # The number of points that the device can run. Release 0.1.0 did not record it.
    valid: int | None
    # The best comes first. This is empty if there is no winner, and `no_winner` then says why.
    leaders: tuple[Leader, ...]
    no_winner: str | None
    warnings: tuple[str, ...]
    is_finished: bool  # False if `resume` would measure more.

    @property
    def winner(self) -> Leader | None:
        return self.leaders[0] if self.leaders else None

    @property
    def default(self) -> Leader | None:
        """The manifest's default point, if the search began with it and it did not fail."""
        return next((leader for leader in self.leaders if leader.is_default), None)

    @property
    def first(self) -> Leader | None:
        return next((leader for leader in self.leaders if leader.is_first), None)

    @property
    def gain(self) -> float | None:
        """The first point's cost divided by the winner's. It is 1 if the first point wins."""
        return self.first.cost / self.leaders[0].cost if self.first else None

    @property
    def ties(self) -> list[Leader]:
        return [leader for leader in self.leaders if leader.is_tied]

    @property
    def tried(self) -> str:
        """Say how much was searched, as in `6 of 11 valid points tried`."""
        if self.valid is None:
            return f"{counted(len(self.trials), 'point')} tried"
        return f"{len(self.trials)} of {counted(self.valid, 'valid point')} tried"

    @property
    def sentences(self) -> list[str]:
        """The gains over the default and the baseline, and the ties; or why none won."""
        if not self.leaders:
            return [f"No winner. {self.no_winner}"]
        lines = []
        if self.default is self.winner and len(self.leaders) > 1:
            lines.append("The default is the best.")
        elif self.first and self.gain and self.first is not self.winner:
            claim = f"is {figure(self.gain)}× as fast as"
            if self.objective is Objective.ENERGY:
                claim = f"does {figure(self.gain)}× as much work for a joule as"
            role = "the default" if self.default else "the first point tried"
            lines.append(f"The best {claim} {role}, {self.first.overrides}.")
        if self.ties:
            others = counted(len(self.ties), "other")
            among = " The default is one of them." if self.default in self.ties else ""
            lines.append(f"It is not clearly better than {others}, which may be as good.{among}")
        if speedup := speedup_sentence("The best", self.leaders[0].rounds):
            lines.append(speedup.strip())
        if any(is_by_span(leader.rounds.measured[0]) for leader in self.leaders):
            lines.append(SPAN_NOTE)
        return lines


@dataclass(frozen=True)
class Tuning:
    """The answer of one `tune`, which may still be running or may have been cut short."""

    objective: Objective
    problems: tuple[TunedProblem, ...]

    @property
    def is_finished(self) -> bool:
        return bool(self.problems) and all(problem.is_finished for problem in self.problems)

    @property
    def has_winners(self) -> bool:
        """Whether every problem has a winner."""
        return bool(self.problems) and all(problem.leaders for problem in self.problems)

    def how_to_continue(self, folder: SweepFolder, interrupted: bool) -> str | None:
        """Say that the search that has just ended is unfinished, and give the command to go on."""
        if self.is_finished and not interrupted:
            return None
        cause = "Interrupted" if interrupted else "The search is not finished"
        return f"{cause}. To continue: {command('resume', folder.path)}"


def read_tuning(
    folder: SweepFolder, sweep: SweepInfo | None = None, results: Sequence[Result] | None = None
) -> Tuning | None:
    """Return the answer of the `tune` in `folder`, or None if the folder holds a plain sweep.

    A caller that has already read the sweep can pass it, and its results in the journal's order.
    """
    sweep = sweep or folder.describe()
    if not is_search(sweep):
        return None
    results = list(folder.reader(sweep)) if results is None else results
    record = read_record(folder, sweep, results)
    solved = Problems(sweep, folder)
    if baseline_variant(sweep):
        results = Baselines(results, solved).filled_in()
    results = as_compared(results, solved)
    pairs = zip(record.problems, record.split(results), strict=True)
    problems = (_decide(problem, measured, record, sweep) for problem, measured in pairs)
    return Tuning(record.objective, tuple(problems))


def _decide(
    problem: ProblemRecord, results: Sequence[Result], record: SearchRecord, sweep: SweepInfo
) -> TunedProblem:
    """Return the answer for one problem, from its results in the order of measurement."""
    objective = record.objective
    on_gpu = any(sweep.device(result.device_id).kind == "gpu" for result in results[:1])
    trials = _trials(results, objective)
    skipped = sum(not result.round for result in results) - len(trials)
    valid = len(problem.point_ids) - skipped if problem.is_whole_space else None
    finals = [final for final in _finals(results) if _rounds_in(final) >= MIN_FINAL_ROUNDS]
    final = finals[-1] if finals else []
    by_point = group_by(final, lambda result: result.point_id).values()
    # A failure in an earlier final counts too: a kernel with a race is wrong only now and then.
    failed = {result.point_id for result in results if not Objective.TIME.cost(result)}
    passed = [rounds for rounds in by_point if rounds[0].point_id not in failed]
    load = _load_in_final(passed)
    is_refused = bool(load) and on_gpu
    leaders = () if is_refused else _ranked(passed, objective, problem, on_gpu, sweep)
    warnings, no_winner = [_load_in_trials(trials)], None
    if is_refused:
        no_winner = f"{load} A GPU's figures then include their work. Resume when the GPU is free."
    elif not leaders:
        no_winner = _why_none_passed(trials, had_final=bool(final))
    elif load:
        warnings.append(f"{load} The order of the leaders may be wrong.")
    is_searched = len(trials) >= min(valid or 0, record.limit or math.inf)
    is_current = bool(final) and final[-1] is results[-1] and _rounds_in(final) >= FINAL_ROUNDS
    needs_final = any(trial.cost for trial in trials) and (is_refused or not is_current)
    return TunedProblem(
        name=problem.name,
        objective=objective,
        trials=trials,
        valid=valid,
        leaders=leaders,
        no_winner=no_winner,
        warnings=tuple(filter(None, warnings)),
        is_finished=is_searched and not needs_final,
    )


def _trials(results: Sequence[Result], objective: Objective) -> tuple[Trial, ...]:
    """Number the trials. A point that the device cannot run is skipped, and is no trial."""
    trials: list[Trial] = []
    best = None
    for result in results:
        if not result.round and result.status is not Status.SKIPPED:
            cost = objective.cost(result)
            best = min(filter(None, (best, cost)), default=None)
            trials.append(Trial(len(trials) + 1, result, cost, best))
    return tuple(trials)


def _finals(results: Sequence[Result]) -> list[list[Result]]:
    """Return the results of each final. Trials separate one final from the next."""
    runs = itertools.groupby(results, lambda result: result.round > 0)
    return [list(run) for is_final, run in runs if is_final]


def _rounds_in(final: Sequence[Result]) -> int:
    """Count the rounds in which every leader was measured."""
    return min(map(len, group_by(final, lambda result: result.point_id).values()))


def _ranked(
    passed: list[list[Result]],
    objective: Objective,
    problem: ProblemRecord,
    on_gpu: bool,
    sweep: SweepInfo,
) -> tuple[Leader, ...]:
    cost = ranking.TIME if objective is Objective.TIME else ranking.ENERGY
    contest = ranking.contest(map(PointRounds.of, passed), on_gpu, cost)
    if not contest:
        return ()
    return tuple(
        Leader(
            overrides=overrides(entry.point.first, sweep),
            rounds=entry.counted,
            costs=tuple(filter(None, map(cost.of, entry.counted.measured))),
            is_first=(is_first := entry.point.first.point_id == problem.point_ids[0]),
            is_default=is_first and problem.has_default,
            is_tied=entry in contest.leaders[1:],
        )
        for entry in contest.entries
    )


def _why_none_passed(trials: Sequence[Trial], had_final: bool) -> str:
    is_timed = any(Objective.TIME.cost(trial.result) for trial in trials)
    if is_timed and not any(trial.cost for trial in trials):
        return "The device reported no energy."
    if had_final:
        return "Every leader failed when it was measured again."
    if any(trial.cost for trial in trials):
        return "The search was cut short before its leaders were measured again."
    if not trials:
        return "No point was tried."
    if any(trial.result.time_s for trial in trials):
        return "Only a verified point can win, and an output has no `reference` or `check`."
    return "No point ran correctly."


def _load_in_final(passed: list[list[Result]]) -> str | None:
    """If a leader has no round without load, name it, and give the evidence of the load."""
    for rounds in passed:
        if all(result.is_loaded for result in rounds) and (state := rounds[-1].device_state):
            where = f"in every round of {overrides(rounds[-1])}"
            return f"Other programs used the device {where}. {state.other_load}"
    return None


def _load_in_trials(trials: Sequence[Trial]) -> str | None:
    if loaded := sum(trial.result.is_loaded for trial in trials):
        return (
            f"Other programs used the device during {loaded} of {counted(len(trials), 'trial')}, "
            "so the search may have passed over a better point."
        )
    return None
