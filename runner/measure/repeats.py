"""Time a point again with other numbers of repeats."""

from dataclasses import replace
from functools import partial

from runner.errors import UserError
from runner.manifest.formula import Value
from runner.manifest.literals import python_value
from runner.measure.choice import Choice
from runner.measure.failure import Stop
from runner.measure.pipeline import Pipeline
from runner.measure.preparation import prepare
from runner.measure.programs import Programs
from runner.measure.rig import Rig
from runner.measure.sampler import Sampler
from runner.measure.stopping import Fixed
from runner.measure.workspace import Workspace

SAMPLES = 4
PATIENCE = 32  # times `timeout`: these launches are longer than the user asked for


def time_with_repeats(
    rig: Rig, programs: Programs, workspace: Workspace, repeats: int
) -> float | None:
    """The fastest of a few launches on the point's own buffers. None if it cannot be run."""
    choice = _with_repeats(workspace.case.choice, repeats)
    try:
        launch = Pipeline(*prepare(choice, programs, rig.service.guard_overhead), workspace.handle)
        sampler = Sampler(rig, launch, workspace, choice.point.cache == "cold", patience=PATIENCE)
        samples = sampler.collect(partial(sampler.kernel, strict=False), Fixed(SAMPLES))
    except (Stop, UserError):  # A formula, too, may hold only for the counts that were meant.
        return None
    return min(sample.time_s for sample in samples)


def _with_repeats(choice: Choice, repeats: int) -> Choice:
    """Nothing is chosen anew: the variant, the work-group and the other params stay as timed."""
    name = str(choice.variant.spec.repeats)
    value = _typed_like(choice.params[name], repeats)
    return replace(
        choice,
        params=choice.params | {name: value},
        given=choice.given | {name: python_value(value)},
    )


def _typed_like(model: Value, number: int) -> Value:
    """The literal for `number` that has the C type of `model`, such as 48u for 6u."""
    is_float = isinstance(python_value(model), float)
    if not isinstance(model, str):
        return float(number) if is_float else number
    suffix = model[len(model.rstrip("fFhHlL" if is_float else "uUlL")) :]
    return f"{number}.0{suffix}" if is_float else f"{number}{suffix}"
