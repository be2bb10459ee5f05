"""Choose the sizes at which `check` simulates a kernel: small ones that its manifest allows."""

import ast
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.manifest import Manifest
from runner.manifest.spelling import Shape
from runner.plan.sizes import parse_sizes
from runner.results.device import Device
from runner.results.point import Point
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import ResolvedPoint, resolve_point
from runner.workload.workload import build_workload

EVERY_SIDE_UP_TO = 1024  # Longer sides are tried only where the manifest's numbers suggest them.
MAX_TRIES = 10_000  # in the search for one shape
LAYOUT_TRIES = 100  # what a whole layout that fails counts for
MAX_EXTRA_ELEMENTS = 2**18  # A larger shape is simulated only if no other was found.


def small_shapes(point: Point, manifest: Manifest, device: Device) -> list[Shape]:
    """The telling shapes, each replaced by the nearest allowed one if the manifest rules it out.

    If no allowed shape is found, the telling ones are returned, and their skips give the reason.
    """
    resolved = resolve_point(point, manifest, device)
    telling, search = _telling_shapes(resolved), _Search(resolved, manifest)
    shapes = [shape for shape in telling if search.allows(shape)]
    for wanted in [shape for shape in telling if shape not in shapes]:
        if not (shape := search.nearest(wanted, shapes)):
            break
        if not shapes or math.prod(shape) <= MAX_EXTRA_ELEMENTS:
            shapes.append(shape)
    return sorted(shapes, key=math.prod) or telling


def _telling_shapes(resolved: ResolvedPoint) -> list[Shape]:
    """1, a multiple of the work-group, and sides that are off it and unequal.

    Bad bounds show only off the tile, and the simulator is thousands of times slower than a device.
    """
    spec, local, dims = (
        resolved.variant.spec,
        resolved.local_size or (16,),
        len(resolved.point.shape),
    )
    if spec.size and any(str(arg.init).endswith(".npy") for arg in spec.args.values()):
        return [parse_sizes(spec.size, spec.dims)[0]]  # A data file fits one size.
    tile = math.lcm(*local)
    if max(dims, spec.rank) == 1:  # Several groups, even if each item takes many elements.
        return [(1,), (tile + 3,), (16 * tile * math.ceil(16 / tile),), (17 * max(tile, 16) + 3,)]
    side = (2 if dims == 2 else 1) * min(max(tile, 16), 32)
    if not spec.round_up:
        return [(tile * math.ceil(side / tile),) * dims]
    return [(1,) * dims, (side,) * dims, tuple(side + 3 + 2 * dim for dim in range(dims))]


class _Search:
    """A backtracking search over the dims. Each condition is tested once its dims have values."""

    def __init__(self, resolved: ResolvedPoint, manifest: Manifest) -> None:
        self._resolved = resolved
        self._manifest = manifest
        self._spec = spec = resolved.variant.spec
        # By the number of dims that a condition needs.
        self._conditions: list[list[str]] = [[] for _ in range(len(spec.dims) + 1)]
        for text in _conditions(resolved):
            names = spec.names_behind(text)
            used = (count for count, dim in enumerate(spec.dims, 1) if dim in names)
            self._conditions[max(used, default=0)].append(text)
        self._tries_left = 0

    def allows(self, shape: Shape) -> bool:
        point = replace(self._resolved.point, shape=shape)
        try:
            build_workload(resolve_point(point, self._manifest, self._resolved.device))
        except (PointAborted, UserError):
            return False
        return True

    def nearest(self, wanted: Shape, taken: list[Shape]) -> Shape | None:
        """An allowed shape that is not yet `taken`. The manifest's own size is the last resort."""
        if not self._holds(()):  # No size can help.
            return None
        self._tries_left = MAX_TRIES
        default = [parse_sizes(self._spec.size, self._spec.dims)[0]] if self._spec.size else []
        sides = self._candidate_sides()
        ranked = [sorted(sides, key=lambda side: abs(math.log(side / aim))) for aim in wanted]
        for shape in self._extensions((), ranked, unequal=len(set(wanted)) > 1):
            if shape not in taken:
                if self.allows(shape):
                    return shape
                self._tries_left -= LAYOUT_TRIES
        return next((shape for shape in default if shape not in taken and self.allows(shape)), None)

    def _extensions(self, start: Shape, ranked: list[list[int]], unequal: bool) -> Iterator[Shape]:
        """The shapes that begin with `start` and meet the conditions, the nearest first."""
        if len(start) == len(ranked):
            yield start
            return
        # Swapped dims show only where the sides differ, so a repeated side comes last.
        for side in sorted(ranked[len(start)], key=lambda side: unequal and side in start):
            if self._tries_left <= 0:
                return
            self._tries_left -= 1
            if self._holds((*start, side)):
                yield from self._extensions((*start, side), ranked, unequal)

    def _holds(self, start: Shape) -> bool:
        """Whether the conditions that need exactly these first dims are true."""
        sides = dict(zip(self._spec.dims, start, strict=False))
        try:
            return all(self._value(text, sides) for text in self._conditions[len(start)])
        except UserError:
            return False

    def _value(self, text: str, sides: dict[str, int]) -> formula.Value:
        """Only the `let` names that it reads are evaluated, since others may have no value yet."""
        names, needed = {**self._resolved.given, **sides}, self._spec.names_behind(text)
        for name, definition in self._spec.let.items():
            if name in needed:
                names[name] = formula.evaluate(definition, names)
        return formula.evaluate(text, names)

    def _candidate_sides(self) -> list[int]:
        """Every short side, and those near a power of two or a number in the conditions."""
        numbers = {2**power for power in range(25)}
        for text in (text for texts in self._conditions for text in texts):
            parts = (node for node in ast.walk(_parse(text)) if isinstance(node, ast.expr))
            for part in map(ast.unparse, parts):
                if self._spec.names_behind(part).isdisjoint(self._spec.dims):
                    with suppress(UserError, ValueError):  # It is a function's name, or text.
                        numbers.add(int(self._value(part, {})))
        near = {n * times + off for n in numbers for times in (1, 2, 3, 4) for off in (-1, 0, 1, 2)}
        return sorted({*range(1, EVERY_SIDE_UP_TO + 1), *(side for side in near if side > 0)})


def _conditions(resolved: ResolvedPoint) -> Iterator[str]:
    """The constraints, split at each outer `and`, and the divisibility that `round_up` may ask."""
    spec = resolved.variant.spec
    for constraint in spec.constraints:
        tree = _parse(constraint)
        if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And):
            yield from map(ast.unparse, tree.values)
        else:
            yield constraint
    if not spec.round_up and spec.global_size and resolved.local_size:
        for side, step in zip(spec.global_size, resolved.local_size, strict=False):
            yield f"({side}) % {step} == 0"


def _parse(text: str) -> ast.expr:
    return ast.parse(" ".join(text.split()), mode="eval").body
