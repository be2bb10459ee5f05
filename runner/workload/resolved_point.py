"""Fill in what a point leaves open, from the manifest's defaults for one device."""

import math
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property

from runner import units
from runner.errors import UserError
from runner.manifest import formula
from runner.manifest.arguments import IMAGE
from runner.manifest.code import macros
from runner.manifest.code.literals import python_value
from runner.manifest.formula import Names, Value
from runner.manifest.manifest import Manifest, Variant
from runner.manifest.schema import KernelSpec, Tuned
from runner.manifest.spelling import Shape, parse_shape
from runner.manifest.type_patterns import argument_type
from runner.manifest.types import element_type
from runner.manifest.validation import DEVICE_KIND, DEVICE_NAMES, LOCAL_NAMES
from runner.results.device import Device
from runner.results.naming import param_axis
from runner.results.point import DRIVER, Point
from runner.results.result import OPTIONS_VARIABLE, Result, options_text

_NO_ROW = Tuned()


@dataclass(frozen=True)
class ResolvedPoint:
    """A point on one device, with its variant, params and work-group all decided."""

    point: Point
    device: Device
    variant: Variant
    # The params as the user typed them. Text such as 0xFF is still text here.
    params: dict[str, Value]
    local_size: Shape | None  # None lets the driver choose the work-group.
    tuned: tuple[str, ...]  # The axes whose values come from the manifest's `tuned` rows.
    # The values that formulas start from: dims, params, work-group sides and device properties.
    given: dict[str, Value]
    # These params have no effect on the kernel, and the result should say so.
    unused: tuple[str, ...] = ()

    @cached_property
    def names(self) -> dict[str, Value]:
        """Every name that a formula can use: those in `given`, and the manifest's `let` names.

        Raises `Undefined` if the formula of a `let` has no value at this point.
        """
        return self.names_with({})

    def names_with(self, changed: Names) -> dict[str, Value]:
        """Return `names` with some values replaced, and with the `let` names computed again."""
        names = {**self.given, **changed}
        for name, text in self.variant.spec.let.items():
            names[name] = formula.evaluate(text, names)
        return names

    def blank_result(self, round_: int, seed: int | None = None) -> Result:
        """Return a result that identifies this point, and has no measurements yet.

        `seed` is the sweep's seed, which applies unless the point has its own.
        """
        point = self.point
        return Result(
            point_id=point.id,
            round=round_,
            kernel=point.kernel,
            variant=self.variant.name,
            shape=point.shape,
            local_size=units.extent(self.local_size) if self.local_size else DRIVER,
            params=self.params,
            dtype=point.dtype,
            timing=point.timing,
            iterations=point.iterations,
            warmup=point.warmup,
            cache=point.cache,
            host_memory=point.host_memory,
            device=self.device.name,
            device_id=self.device.id,
            source_hash=self.variant.sources.digest,
            tuned=self.tuned,
            seed=seed if point.seed is None else point.seed,
            options=options_text(self.variant.spec.options, self._forced_options()),
            unused_param=self._unused_param(),
            dims=self.variant.spec.dims,
            seed_is_swept=point.seed is not None,
            fields=dict(point.fields),
            is_baseline=point.is_baseline,
            along=point.along,
            follows=self._follows(),
            backend=self.variant.spec.backend_name,
            is_call=self.variant.spec.call is not None,
        )

    def _follows(self) -> dict[str, str]:
        """Return `Result.follows`. A work-group that is computed from such a param follows too."""
        follows, sides = dict(self.point.follows), self.variant.spec.default_local_size or ()
        if follows and self.point.local_size is None and "local_size" not in self.tuned:
            read = {name for side in sides for name in formula.names_in(side)} & self.params.keys()
            if follows.keys() & map(param_axis, read):
                follows["local_size"] = "×".join(sides)
        return follows

    def _forced_options(self) -> str:
        """Return the options that pyopencl adds to each build. NVRTC does not get them."""
        is_opencl = self.variant.spec.backend_name == "opencl"
        return os.environ.get(OPTIONS_VARIABLE, "") if is_opencl else ""

    def _unused_param(self) -> str | None:
        spec, sources = self.variant.spec, self.variant.sources
        sentences = list(macros.misread_values(self.params, spec, sources))
        if self.unused:
            sentences.append(macros.describe_unused(self.unused, spec, sources.macro_uses))
        return " ".join(sentences) or None


def resolve_point(point: Point, manifest: Manifest, device: Device) -> ResolvedPoint:
    """Decide a point's variant, params and work-group for one device.

    A point that names no variant gets the first one whose `default_when` is true, or else the usual
    default. If the device cannot run that default, the first variant that it can run is used.
    """
    if point.variant is not None:
        return _with_variant(point, manifest, manifest.variants[point.variant], device)
    preferred, *others = manifest.defaults(device.kind)
    for other in others:
        if _default_when_applies(other.spec, point, device):
            resolved = _with_variant(point, manifest, other, device)
            if _fits_device(resolved):
                return resolved
    resolved = _with_variant(point, manifest, preferred, device)
    if not others or _fits_device(resolved):
        return resolved
    plain = replace(point, local_size=None, params=())
    if _fits_device(_with_variant(plain, manifest, preferred, device)):
        # The default variant fits with its own values, so the user's values are at fault. The
        # variant is kept, and the point will be skipped with a reason that says so.
        return resolved
    replacements = (other for other in others if _can_replace(other.spec, preferred.spec, point))
    candidates = (_with_variant(point, manifest, other, device) for other in replacements)
    return next(filter(_fits_device, candidates), resolved)


def _default_when_applies(spec: KernelSpec, point: Point, device: Device) -> bool:
    """Whether this variant's `default_when` makes it the default at this point.

    It never does if the user set a param or a work-group, as those are meant for the usual default.
    """
    if not spec.default_when or point.params or point.local_size is not None:
        return False
    return _holds(spec.default_when, _problem_names(spec, point, device))


def _can_replace(other: KernelSpec, preferred: KernelSpec, point: Point) -> bool:
    """Whether `other` computes the same result, and accepts the point's params and work-group."""
    takes_local_size = point.local_size is None or other.rank == preferred.rank
    takes_params = all(name in other.params for name, _ in point.params)
    return other.has_same_task(preferred) and takes_local_size and takes_params


def _fits_device(resolved: ResolvedPoint) -> bool:
    """Whether the device can run the point, as far as that is known without a build.

    This checks the work-group, the types, local memory, and the constraints that mention the
    device.
    """
    spec, device = resolved.variant.spec, resolved.device
    if not spec.takes_dtype(resolved.point.dtype):
        return False
    local_size = resolved.local_size or ()
    too_long = (side > most for side, most in zip(local_size, device.max_work_items, strict=False))
    if math.prod(local_size) > device.max_work_group or any(too_long):
        return False
    for arg in spec.args.values():
        if arg.type == IMAGE and device.max_image is None:
            return False
        if re.fullmatch(r"double\d*", arg.type) and not device.fp64:
            return False
    about_device = {*DEVICE_NAMES, DEVICE_KIND} - {"itemsize"}
    constraints = (text for text in spec.constraints if spec.dependencies(text) & about_device)
    try:
        met = all(formula.evaluate(text, resolved.names) for text in constraints)
        return met and _local_bytes(resolved) <= device.local_bytes
    except UserError:  # `build_workload` will meet the same error, and report it.
        return True


def _local_bytes(resolved: ResolvedPoint) -> int:
    spec = resolved.variant.spec
    return sum(
        argument_type(spec, arg, resolved.names, resolved.point.dtype).nbytes
        * math.prod(formula.integer(side, resolved.names) for side in arg.shape or ())
        for arg in spec.args.values()
        if arg.role == "local"
    )


def _with_variant(
    point: Point, manifest: Manifest, variant: Variant, device: Device
) -> ResolvedPoint:
    """Resolve a point with this variant.

    A value set by the point wins over the first matching `tuned` row, and that row wins over the
    manifest's defaults.
    """
    spec = variant.spec
    names = _problem_names(spec, point, device)
    rows = [row for row in spec.tuned if not row.devices or any(map(device.matches, row.devices))]
    row = next((r for r in rows if _holds(r.when, names)), _NO_ROW)
    defaults = {name: values[0] for name, values in spec.params.items()}
    params = defaults | row.params | dict(point.params)
    names |= {name: python_value(value) for name, value in params.items()}
    if point.local_size is None:
        formulas = row.local_size or spec.default_local_size or ()
        sides = tuple(formula.integer(side, names) for side in formulas)
    else:
        sides = () if point.local_size == DRIVER else parse_shape(point.local_size)
    if sides:
        names.update(zip(LOCAL_NAMES, (*sides, 1, 1), strict=False))
    # A variant may ignore a param that it inherits, so that alone is not reported. It is reported
    # if no variant uses the param, or if the user's command sets it.
    reported = manifest.params_without_effect | dict(point.params).keys()
    unused = tuple(sorted(variant.params_without_effect & reported))
    tuned = _tuned_axes(point, spec, rows)
    return ResolvedPoint(point, device, variant, params, sides or None, tuned, names, unused)


def _problem_names(spec: KernelSpec, point: Point, device: Device) -> dict[str, Value]:
    """Return the names that a formula can use before the params are chosen, with their values.

    They are the dims, such as `n`, `itemsize`, and device properties such as `compute_units`.
    """
    return {
        DEVICE_KIND: device.kind,
        **dict(zip(spec.dims, point.shape, strict=True)),
        "compute_units": device.compute_units,
        "vector_bytes": device.vector_bytes,
        "local_bytes": device.local_bytes,
        "compute_capability": device.compute_capability,
        "itemsize": element_type("real", point.dtype).nbytes,
    }


def _holds(when: str | None, names: Names) -> bool:
    """Whether a condition such as `n <= 512` is true. It is a `when` or a `default_when`.

    A `tuned` row with no `when` always applies. A condition that cannot be evaluated, for example
    because it divides by zero, counts as false.
    """
    try:
        return when is None or bool(formula.number(when, names))
    except formula.Undefined:
        return False


def _tuned_axes(point: Point, spec: KernelSpec, rows: list[Tuned]) -> tuple[str, ...]:
    """Return the axes that the device's `tuned` rows can set, and that the point leaves open.

    The answer does not depend on the size, so that all sizes stay in one series.
    """
    params = {name for row in rows for name in row.params} - dict(point.params).keys()
    axes = set(map(param_axis, params))
    if rows and point.local_size is None:
        follows = any(params & formula.names_in(side) for side in spec.default_local_size or ())
        if follows or any(row.local_size for row in rows):
            axes.add("local_size")
    return tuple(sorted(axes))
