"""A point with the manifest's defaults filled in for one device. No driver is needed."""

import os
from dataclasses import dataclass
from functools import cached_property

from runner import units
from runner.manifest import formula
from runner.manifest.cltypes import cltype
from runner.manifest.consistency import LOCAL_NAMES
from runner.manifest.formula import Names, Value
from runner.manifest.model import Manifest, Variant
from runner.manifest.schema import Declaration, Tuned
from runner.manifest.spelling import Shape, parse_shape
from runner.results.device import Device
from runner.results.naming import param_axis
from runner.results.point import DRIVER, Point
from runner.results.record import OPTIONS_VARIABLE, Result, options_text

_NO_ROW = Tuned()


@dataclass(frozen=True)
class Choice:
    point: Point
    device: Device
    variant: Variant
    params: dict[str, Value]
    local_size: Shape | None  # None leaves it to the driver
    tuned: tuple[str, ...]  # as in a result
    given: dict[str, Value]  # the dims, the params, the work-group and the device's names

    @cached_property
    def names(self) -> dict[str, Value]:
        """What formulas see. Raises Undefined where a `let` has no value."""
        return self.names_with({})

    def names_with(self, changed: Names) -> dict[str, Value]:
        names = {**self.given, **changed}
        for name, text in self.variant.spec.let.items():
            names[name] = formula.evaluate(text, names)
        return names

    def blank_result(self, round_: int, seed: int | None = None) -> Result:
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
            seed=seed,
            options=options_text(self.variant.spec.options, os.environ.get(OPTIONS_VARIABLE, "")),
        )


def choose(point: Point, manifest: Manifest, device: Device) -> Choice:
    variant = manifest.variant(point.variant, device.kind)
    spec = variant.spec
    names: dict[str, Value] = {
        **dict(zip(spec.dims, point.shape, strict=True)),
        "compute_units": device.compute_units,
        "vector_bytes": device.vector_bytes,
        "local_bytes": device.local_bytes,
        "compute_capability": device.compute_capability,
        "itemsize": cltype("real", point.dtype).nbytes,
    }
    rows = [row for row in spec.tuned if not row.devices or any(map(device.suits, row.devices))]
    row = next((r for r in rows if _holds(r.when, names)), _NO_ROW)
    defaults = {name: values[0] for name, values in spec.params.items()}
    params = defaults | row.params | dict(point.params)
    names |= params
    if point.local_size is None:
        formulas = row.local_size or spec.default_local_size or ()
        sides = tuple(formula.integer(side, names) for side in formulas)
    else:
        sides = () if point.local_size == DRIVER else parse_shape(point.local_size)
    if sides:
        names.update(zip(LOCAL_NAMES, (*sides, 1, 1), strict=False))
    return Choice(point, device, variant, params, sides or None, _tuned(point, spec, rows), names)


def _holds(when: str | None, names: Names) -> bool:
    try:
        return when is None or bool(formula.number(when, names))
    except formula.Undefined:
        return False


def _tuned(point: Point, spec: Declaration, rows: list[Tuned]) -> tuple[str, ...]:
    """The same at every size, also at one that no row suits."""
    params = {name for row in rows for name in row.params} - dict(point.params).keys()
    axes = set(map(param_axis, params))
    if rows and point.local_size is None:
        follows = any(params & formula.names_in(side) for side in spec.default_local_size or ())
        if follows or any(row.local_size for row in rows):
            axes.add("local_size")
    return tuple(sorted(axes))
