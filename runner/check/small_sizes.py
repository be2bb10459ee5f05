"""Choose the problem sizes at which `check` simulates a kernel.

The simulator is thousands of times slower than a device, so the sizes must be small. They must also
meet the manifest's constraints.
"""

import ast
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.data.dims import data_dims
from runner.manifest.data.files import is_data_file
from runner.manifest.manifest import Manifest
from runner.manifest.spelling import Shape
from runner.plan.sizes import parse_sizes
from runner.results.device import Device
from runner.results.point import Point
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import ResolvedPoint, resolve_point
from runner.workload.workload import build_workload

# Every side up to this length is tried. `_candidate_sides` chooses which longer sides to try.
EVERY_SIDE_UP_TO = 1024
MAX_TRIES = 10_000  # The search for one shape gives up after this many tries.
# Building a workload is slow, so a failed one counts as this many tries.
FAILED_WORKLOAD_TRIES = 100
# A replacement shape with more elements than this is used only if no other shape was found.
MAX_EXTRA_ELEMENTS = 2**18


def small_shapes(point: Point, manifest: Manifest, device: Device) -> list[Shape]:
    """Return the shapes to simulate for `point`.

    These are the edge cases from `_edge_case_shapes`. One that the manifest does not allow is
    replaced by the nearest allowed shape. If no allowed shape is found, the edge cases are returned
    anyway, so that the user sees the reason why each is skipped.
    """
    resolved = resolve_point(point, manifest, device)
    preferred, search = _edge_case_shapes(resolved), _ShapeSearch(resolved, manifest)
    shapes = [shape for shape in preferred if search.allows(shape)]
    for wanted in [shape for shape in preferred if shape not in shapes]:
        if not (shape := search.nearest(wanted, shapes)):
            break
        if not shapes or math.prod(shape) <= MAX_EXTRA_ELEMENTS:
            shapes.append(shape)
    return sorted(shapes, key=math.prod) or preferred


def _edge_case_shapes(resolved: ResolvedPoint) -> list[Shape]:
    """Return the small shapes that are most likely to expose a bug.

    They are the size 1, a multiple of the work-group size, and sizes that are not such a multiple.
    A missing bounds check shows only at a size that is not a multiple. Unequal sides expose swapped
    dimensions.
    """
    spec = resolved.variant.spec
    dims = len(resolved.point.shape)
    if any(is_data_file(arg.init) for arg in spec.args.values()):
        return [_shape_of_data(resolved)]  # A data file fits only one size.
    tile = math.lcm(*resolved.local_size) if resolved.local_size else 16
    # The larger 1-D sizes need several work-groups, even if each work-item handles many elements.
    if max(dims, spec.rank) == 1:
        return [(1,), (tile + 3,), (16 * tile * math.ceil(16 / tile),), (17 * max(tile, 16) + 3,)]
    side = (2 if dims == 2 else 1) * min(max(tile, 16), 32)
    if not spec.round_up:
        return [(tile * math.ceil(side / tile),) * dims]
    return [(1,) * dims, (side,) * dims, tuple(side + 3 + 2 * dim for dim in range(dims))]


def _shape_of_data(resolved: ResolvedPoint) -> Shape:
    """Return the dims that the data files determine, with the manifest's size for the others."""
    spec = resolved.variant.spec
    shape = parse_sizes(spec.size, spec.dims)[0] if spec.size else resolved.point.shape
    sides = dict(zip(spec.dims, shape, strict=True))
    with suppress(UserError):  # The point is then skipped, with the reason.
        sides |= data_dims(resolved.variant, resolved.params)
    return tuple(sides.values())


class _ShapeSearch:
    """A backtracking search for shapes that meet one variant's constraints.

    The search chooses the dims one after another, and tests each condition as soon as the dims that
    it uses have values. `small_shapes` creates one search for each point.
    """

    def __init__(self, resolved: ResolvedPoint, manifest: Manifest) -> None:
        self._resolved = resolved
        self._manifest = manifest
        self._spec = spec = resolved.variant.spec
        # `_conditions[k]` has the conditions that can be tested once the first k dims have values.
        self._conditions: list[list[str]] = [[] for _ in range(len(spec.dims) + 1)]
        for text in _conditions(resolved):
            names = spec.dependencies(text)
            used = (count for count, dim in enumerate(spec.dims, 1) if dim in names)
            self._conditions[max(used, default=0)].append(text)
        self._tries_left = 0

    def allows(self, shape: Shape) -> bool:
        """Return whether the point can run with `shape`, by building its workload."""
        point = replace(self._resolved.point, shape=shape)
        try:
            build_workload(resolve_point(point, self._manifest, self._resolved.device))
        except (PointAborted, UserError):
            return False
        return True

    def nearest(self, wanted: Shape, taken: list[Shape]) -> Shape | None:
        """Return an allowed shape that is near `wanted` and not in `taken`, or None.

        If the search finds none, the manifest's default size is tried.
        """
        # A condition that uses no dim is false, so no shape can be allowed.
        if not self._holds(()):
            return None
        self._tries_left = MAX_TRIES
        default = [parse_sizes(self._spec.size, self._spec.dims)[0]] if self._spec.size else []
        sides = self._candidate_sides()
        ranked = [sorted(sides, key=lambda side: abs(math.log(side / aim))) for aim in wanted]
        for shape in self._extensions((), ranked, unequal=len(set(wanted)) > 1):
            if shape not in taken:
                if self.allows(shape):
                    return shape
                self._tries_left -= FAILED_WORKLOAD_TRIES
        return next((shape for shape in default if shape not in taken and self.allows(shape)), None)

    def _extensions(self, start: Shape, ranked: list[list[int]], unequal: bool) -> Iterator[Shape]:
        """Yield the shapes that begin with the sides `start` and meet the conditions.

        `ranked` has the candidate sides for each dim, in order of preference.
        """
        if len(start) == len(ranked):
            yield start
            return
        # Swapped dims cause errors only if the sides differ, so a side already in use is tried
        # last.
        for side in sorted(ranked[len(start)], key=lambda side: unequal and side in start):
            if self._tries_left <= 0:
                return
            self._tries_left -= 1
            if self._holds((*start, side)):
                yield from self._extensions((*start, side), ranked, unequal)

    def _holds(self, start: Shape) -> bool:
        """Test the conditions whose last dim is the last one that `start` gives a side for."""
        sides = dict(zip(self._spec.dims, start, strict=False))
        try:
            return all(self._value(text, sides) for text in self._conditions[len(start)])
        except UserError:
            return False

    def _value(self, text: str, sides: dict[str, int]) -> formula.Value:
        """Evaluate the formula `text` when only the dims in `sides` have values.

        Only the `let` names that the formula needs are evaluated, because the others may use dims
        that have no value yet.
        """
        names, needed = {**self._resolved.given, **sides}, self._spec.dependencies(text)
        for name, definition in self._spec.let.items():
            if name in needed:
                names[name] = formula.evaluate(definition, names)
        return formula.evaluate(text, names)

    def _candidate_sides(self) -> list[int]:
        """Return the side lengths that the search tries.

        These are all the short lengths, and lengths near a small multiple of a power of two or of a
        constant in the conditions.
        """
        numbers = {2**power for power in range(25)}
        for text in (text for texts in self._conditions for text in texts):
            parts = (node for node in ast.walk(formula.parse(text)) if isinstance(node, ast.expr))
            for part in map(ast.unparse, parts):
                if self._spec.dependencies(part).isdisjoint(self._spec.dims):
                    # A function's name or a string has no integer value, and is ignored.
                    with suppress(UserError, ValueError):
                        numbers.add(int(self._value(part, {})))
        near = {n * times + off for n in numbers for times in (1, 2, 3, 4) for off in (-1, 0, 1, 2)}
        return sorted({*range(1, EVERY_SIDE_UP_TO + 1), *(side for side in near if side > 0)})


def _conditions(resolved: ResolvedPoint) -> Iterator[str]:
    """Yield the conditions that a shape must meet.

    Each constraint is split at its top-level `and`, so that each part can be tested early. With
    `round_up: false`, the global size must also be a multiple of the work-group size.
    """
    spec = resolved.variant.spec
    for constraint in spec.constraints:
        tree = formula.parse(constraint)
        if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And):
            yield from map(ast.unparse, tree.values)
        else:
            yield constraint
    if not spec.round_up and spec.global_size and resolved.local_size:
        for side, step in zip(spec.global_size, resolved.local_size, strict=False):
            yield f"({side}) % {step} == 0"
