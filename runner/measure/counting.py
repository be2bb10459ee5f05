"""Count data-dependent work with a second build, so that the timed build needs no counter."""

from dataclasses import dataclass, replace
from functools import partial

from runner.manifest.cltypes import cltype
from runner.manifest.schema import Counting
from runner.measure.arguments import Array, sides
from runner.measure.case import Case
from runner.measure.pipeline import Pipeline
from runner.measure.programs import Built
from runner.measure.rig import Rig
from runner.measure.sampler import Sampler
from runner.measure.stopping import Fixed
from runner.measure.trial import median
from runner.measure.verify.outputs import OutputChecker
from runner.measure.verify.verifier import Verifier
from runner.measure.workspace import Workspace

COUNTER = "(counter)"  # no kernel can have a parameter of this name
OVERHEAD_SAMPLES = 3


@dataclass(frozen=True)
class Tally:
    count: int
    kernel_s: float | None  # of the counting build, only to report the counter's overhead


def counting_case(case: Case, counting: Counting) -> Case:
    """The same point with the define set, and a zeroed counter as its last argument."""
    shape = sides("counting.shape", counting.shape, case.choice.names)
    kind = cltype(counting.type, case.choice.point.dtype)
    counter = Array(COUNTER, len(case.arguments), kind, shape, "inout", "zeros")
    return replace(
        case,
        arguments=(*case.arguments, counter),
        arrays=(*case.arrays, counter),
        launches=tuple(replace(one, arguments=(*one.arguments, counter)) for one in case.launches),
        defines=(*case.defines, (counting.define, "1")),
    )


def tally(
    rig: Rig, built: Built, workspace: Workspace, verifier: Verifier, checker: OutputChecker
) -> Tally:
    """The count stands only if this build gives the right answer too."""
    case = workspace.case
    sampler = Sampler(
        rig, Pipeline(case, built, workspace.handle), workspace, case.choice.point.cache == "cold"
    )
    sampler.stepwise(workspace, verifier.note_inputs)
    count = sum(workspace.outputs()[COUNTER].ravel().tolist())
    verifier.require_later(checker, "The counting build differs from the timed one. ")
    samples = sampler.collect(partial(sampler.kernel, strict=False), Fixed(OVERHEAD_SAMPLES))
    return Tally(count, median(sample.kernel_s for sample in samples))
