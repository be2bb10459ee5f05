"""The `audit` verb."""

import os
from argparse import Namespace
from contextlib import closing

from runner import locations, units
from runner.audit.auditor import Audited, Auditor
from runner.cli.display.terminal import Terminal
from runner.cli.main import REFUSED
from runner.config.axis import field_text
from runner.config.overrides import Overrides, parse_overrides
from runner.devices.selection import DeviceFinder
from runner.errors import UserError, unknown
from runner.invocation import command
from runner.plan.manifests import UNCHANGED, value_at
from runner.plan.plan import Plan
from runner.plan.request import Request
from runner.results.naming import title
from runner.results.result import Status
from runner.workload.audit_inputs import INPUTS, USUAL, AuditPoint


def audit(options: Namespace) -> int:
    terminal, given = Terminal(), parse_overrides(options.words)
    if options.input not in (None, USUAL, *INPUTS):
        raise UserError(unknown("input", options.input, [USUAL, *INPUTS]))
    every_variant = [] if given.keys() & {"variant", "experiment"} else ["variant=all"]
    request = Request([*every_variant, *options.words], options.config_dir, named_rivals_only=True)
    tried: list[Audited] = []
    with DeviceFinder(terminal.notice, "an audit") as finder:
        plan = finder.plan(request.plan)
        with closing(Auditor(plan, finder, terminal.notice)) as auditor:
            for point in auditor.points():
                own = []
                for audited in auditor.audit(point, options.input):
                    own.append(audited)
                    repeat = _repeating_command(audited.point, plan, given)
                    _show(terminal, audited, plan, repeat)
                _show_passed(terminal, own, plan)
                tried += own
    return _conclude(terminal, tried)


def _show(terminal: Terminal, audited: Audited, plan: Plan, repeat: str) -> None:
    result, name = audited.result, audited.point.input
    what = "the manifest's own data" if name == USUAL else INPUTS[name].description
    if audited.is_other_size:
        what += ", at another size"
    heading = f"{title(result, plan.swept_params)}, input {name}: {what}"
    if audited.broke:
        terminal.say(heading, "bold red", f"{result.status}  ")
        terminal.say(f"  {result.reason}\n  To repeat it: {repeat}")
    elif result.status is not Status.OK:
        terminal.say(heading, "yellow", "not judged  ")
        terminal.say(f"  {result.reason}")
    elif name == USUAL and not (result.verified or audited.is_other_size):
        terminal.say(heading, "yellow", "unverified  ")
        terminal.say(f"  {result.weak_check or 'Some output has no `reference` or `check`.'}")


def _show_passed(terminal: Terminal, own: list[Audited], plan: Plan) -> None:
    passed = [one for one in own if one.result.status is Status.OK]
    if passed:
        sizes = dict.fromkeys(units.extent(one.point.shape) for one in passed)
        text = f"{title(own[0].result, plan.swept_params)}: {len(passed)} of "
        text += f"{units.counted(len(own), 'input')}, at size {', '.join(sizes)}"
        terminal.say(text, "green", "passed  ")


def _conclude(terminal: Terminal, tried: list[Audited]) -> int:
    broken = [one for one in tried if one.broke]
    passed = sum(one.result.status is Status.OK for one in tried)
    if broken:
        verdict = f"{len(broken)} of {units.counted(len(tried), 'input')} broke a kernel."
    elif passed:
        verdict = f"No input broke a kernel: {passed} passed."
    else:
        verdict = "Nothing was audited."
    if unjudged := len(tried) - passed - len(broken):
        verdict += f" {unjudged} could not be judged."
    terminal.say(f"\n{verdict}", "bold")
    if any(one.point.input != USUAL or one.is_other_size for one in broken):
        terminal.say(
            "If a kernel is not meant for such data or sizes, say so in its manifest: "
            "with an `init` for the argument, or with `constraints`."
        )
    if any(one.refused for one in tried):
        return REFUSED
    return 1 if broken or not passed else 0


def _repeating_command(point: AuditPoint, plan: Plan, given: Overrides) -> str:
    manifest = plan.manifests[point.manifest_key]
    path = manifest.path
    keys: dict[str, object] = {
        "kernel": path.stem if path.is_relative_to(locations.CONF) else os.path.relpath(path),
        "variant": point.variant if len(manifest.variants) > 1 else None,
        "size": units.extent(point.shape),
        "local_size": point.local_size,
        **{f"params.{name}": value for name, value in point.params},
        "dtype": None if point.dtype == "float" else point.dtype,
        "device": None if point.device == "auto" else point.device,
        "seed": (plan.settings.seed if point.seed is None else point.seed) or None,
        "timeout": given.get("timeout"),
    }
    words = [f"{key}={value}" for key, value in keys.items() if value is not None]
    # The manifest has each field's one value, where the command may have an axis or a `${...}`.
    typed = [key for key in given if key.startswith("kernel.")]
    fields = dict.fromkeys(typed, "") | dict(point.fields)
    for key in (key for key, label in fields.items() if label != UNCHANGED):
        words.append(f"{key}={field_text(value_at(manifest.data, key))}")
    return command("audit", *words, "--input", point.input)
