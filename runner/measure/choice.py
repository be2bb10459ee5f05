"""A point with the manifest's defaults filled in for one device. No driver is needed."""

from dataclasses import dataclass

from runner import units
from runner.manifest import formula
from runner.manifest.cltypes import cltype
from runner.manifest.consistency import LOCAL_NAMES
from runner.manifest.formula import Value
from runner.manifest.model import Manifest, Variant
from runner.manifest.spelling import Shape, parse_shape
from runner.results.device import Device
from runner.results.point import DRIVER, Point
from runner.results.record import Result


@dataclass(frozen=True)
class Choice:
    point: Point
    device: Device
    variant: Variant
    params: dict[str, Value]
    local_size: Shape | None  # None leaves it to the driver
    names: dict[str, Value]  # what formulas see

    def blank_result(self, round_: int) -> Result:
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
        )


def choose(point: Point, manifest: Manifest, device: Device) -> Choice:
    variant = manifest.variant(point.variant, device.kind)
    spec = variant.spec
    params = {name: values[0] for name, values in spec.params.items()} | dict(point.params)
    names: dict[str, Value] = {
        **dict(zip(spec.dims, point.shape, strict=True)),
        **params,
        "compute_units": device.compute_units,
        "vector_bytes": device.vector_bytes,
        "itemsize": cltype("real", point.dtype).nbytes,
    }
    if point.local_size is None:
        sides = tuple(formula.integer(side, names) for side in spec.default_local_size or ())
    else:
        sides = () if point.local_size == DRIVER else parse_shape(point.local_size)
    if sides:
        names.update(zip(LOCAL_NAMES, (*sides, 1, 1), strict=False))
    return Choice(point, device, variant, params, sides or None, names)
