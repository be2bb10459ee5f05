"""The `tune` verb: run a search, and print the fastest settings for each problem."""

import re
import shlex
from argparse import Namespace

import yaml

from runner import dispatch
from runner.cli.display.progress import ProgressDisplay
from runner.cli.display.summary import show_locations, show_reasons
from runner.cli.display.terminal import Terminal
from runner.cli.main import INTERRUPTED, REFUSED
from runner.cli.verbs.run import command_line
from runner.errors import UserError
from runner.manifest.manifest import DEFAULT_VARIANT, Manifest, Variant
from runner.manifest.spelling import parse_count
from runner.manifest.types import element_type
from runner.manifest.validation import problem_names
from runner.plan.request import Request
from runner.plan.search_space import problem_params, tunables
from runner.results.naming import axis_label, param_axis, size_text
from runner.results.point import DRIVER, SETTINGS, Point
from runner.results.rates import rates
from runner.results.result import Result
from runner.sweep.run import SweepStopped
from runner.tuning.tuner import Candidate, Tuner, TuningResult
from runner.units import counted, figure, seconds

MAX_WARNINGS = 5


def tune(options: Namespace) -> int:
    terminal = Terminal()
    given = [word for word in options.words if word.lstrip("+").startswith("trials=")]
    tuner = Tuner(_trials(given[-1].partition("=")[2]) if given else None)
    request = Request([w for w in options.words if w not in given], options.config_dir, search=True)
    if request.config["rounds"] != 1:
        raise UserError("tune chooses its own rounds, for the leaders. Leave `rounds` out.")
    try:
        with ProgressDisplay(terminal) as display:
            outcome = dispatch.start(request, command_line(), display, tuner.run)
    except SweepStopped as stopped:
        show_locations(terminal, stopped.ending)
        raise
    show_reasons(terminal, outcome.results, outcome.plan.swept_params)
    warnings = dict.fromkeys(r.unused_param for r in outcome.results if r.unused_param)
    for evidence in list(warnings)[:MAX_WARNINGS]:
        terminal.say(evidence, "bold yellow", "unused_param  ")
    for tuned in tuner.results:
        _show(
            terminal, tuned, outcome.plan.manifests[tuned.problem.manifest_key], outcome.interrupted
        )
    show_locations(terminal, outcome)
    if outcome.interrupted:
        return INTERRUPTED
    if outcome.refused:
        return REFUSED
    return 0 if all(tuned.ranking for tuned in tuner.results) else 1


def _trials(text: str) -> int:
    try:
        if (count := parse_count(text)) < 1:
            raise UserError("it must be at least 1")
    except UserError as error:
        raise UserError(f"trials={text}: {error}.") from None
    return count


def _show(terminal: Terminal, tuned: TuningResult, manifest: Manifest, interrupted: bool) -> None:
    """Print one problem's leaders, and how to use the winner."""
    problem, default = tuned.problem, Point("", None, ())
    non_default = {
        key: getattr(problem, key)
        for key in ("local_size", *SETTINGS, "device")
        if getattr(problem, key) != getattr(default, key)
    }
    params = {axis_label(param_axis(name)): value for name, value in problem.params}
    words = (f"{key}={value}" for key, value in (params | non_default).items())
    name = " ".join([problem.kernel, f"n={size_text(problem.shape)}", *words])
    terminal.say()
    terminal.say(
        f": {len(tuned.trials)} of {counted(tuned.valid, 'valid point')} tried", "bold", name
    )
    _show_unsearched(terminal, problem, manifest)
    if not tuned.ranking:
        cause = "Only a verified point can win, and an output has no `reference` or `check`."
        if interrupted or not any(trial.time_s for trial in tuned.trials):
            cause = "The search was cut short." if interrupted else "No point ran correctly."
        terminal.say(f"No winner. {cause}")
        return
    header = ["leaders, measured again", "time", "from", "to", "GFLOPS", "GB/s", "roofline"]
    terminal.table(header, map(_row, tuned.ranking), left=header[:1])
    best, *others = tuned.ranking
    if tuned.default in others:
        gain = figure(tuned.default.time_s / best.time_s)
        terminal.say(f"The best is {gain}× as fast as {_overrides(tuned.default)}.")
    if close := sum(min(other.times_s) <= max(best.times_s) for other in others):
        terminal.say(
            f"Its rounds overlap those of {counted(close, 'other')}, which may be as good."
        )
    terminal.say(_overrides(best), "bold green", "Use  ")
    if best.trial.local_size != DRIVER:
        variant = manifest.variants[best.trial.variant]
        place = "" if variant.name == DEFAULT_VARIANT else f"variants.{variant.name}."
        whose = f"variant {variant.name}'s" if place else "the"
        terminal.say(f"To make that {whose} default, put this row first in `{place}tuned`:")
        terminal.say(_tuned_row(best.trial, problem, variant))


def _show_unsearched(terminal: Terminal, problem: Point, manifest: Manifest) -> None:
    """Name the params that have several values but were left out of the search, and say why."""
    variant = manifest.variants[str(problem.variant)]
    chosen = {*tunables(variant.spec, variant.sources), *dict(problem.params)}
    left = [n for n, values in variant.spec.params.items() if n not in chosen and len(values) > 1]
    if left and variant.spec.tunables is None:
        terminal.say(
            f"Not searched, because the work, the inputs or the answer would change: "
            f"{', '.join(left)}. To search a param anyway, list it in the manifest's `tunables`."
        )


def _tuned_row(result: Result, problem: Point, variant: Variant) -> str:
    """Return the YAML for a manifest's `tuned` row that selects this result's settings."""
    terms = [f"{dim} == {side}" for dim, side in zip(variant.spec.dims, result.shape, strict=True)]
    if variant.follows_dtype:
        terms.append(f"itemsize == {element_type('real', problem.dtype).nbytes}")
    searched = set(tunables(variant.spec, variant.sources)) - problem_names(variant.spec)
    fixed = problem_params(variant.spec, variant.sources) - searched
    params = {name: value for name, value in result.params.items() if name not in fixed}
    row = {"devices": result.device, "when": " and ".join(terms), "params": params}
    row["local_size"] = result.local_size
    return "- " + yaml.safe_dump(row, default_flow_style=True, sort_keys=False, width=2**16).strip()


def _overrides(candidate: Candidate) -> str:
    """Return the command-line overrides that select this candidate."""
    result = candidate.trial
    words = [f"variant={result.variant}"] if result.variant != DEFAULT_VARIANT else []
    words += [f"params.{name}={value}" for name, value in result.params.items()]
    return shlex.join([*words, f"local_size={result.local_size}"])


def _row(candidate: Candidate) -> list[str]:
    middle = min(candidate.finals, key=lambda r: abs((r.time_s or 0) - candidate.time_s))
    derived, times_s = rates(middle), candidate.times_s
    return [
        re.sub(r"params\.(\w+)", lambda m: axis_label(param_axis(m[1])), _overrides(candidate)),
        *map(seconds, (candidate.time_s, min(times_s), max(times_s))),
        *(figure(rate) if rate else "" for rate in (derived.gflops, derived.gbps)),
        f"{derived.pct_roofline or 0:.0f}%",
    ]
