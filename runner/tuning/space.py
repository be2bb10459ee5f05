"""Split the points of a search into one space for each problem, and write a `tuned` row.

A *problem* is what stays fixed in a search, such as the size and the dtype. Only the points of one
problem compete with each other.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import yaml

from runner import units
from runner.analysis.problems import Problems
from runner.analysis.search_record import ProblemRecord
from runner.devices.builder_pool import NeededBuilds
from runner.manifest.formula import Undefined
from runner.manifest.manifest import DEFAULT_VARIANT, Manifest
from runner.manifest.types import element_type
from runner.manifest.validation import LOCAL_NAMES, problem_names
from runner.manifest.yaml_file import read_mapping
from runner.plan.manifests import value_at
from runner.plan.plan import Plan
from runner.plan.search_space import problem_params, tunables, work_group_changes_problem
from runner.results.device import Device
from runner.results.naming import axis_label, param_axis, size_text
from runner.results.point import SETTINGS, Point
from runner.results.result import Result
from runner.tuning.model import Settings
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import ResolvedPoint, resolve_point
from runner.workload.workload import build_workload


@dataclass(frozen=True)
class SearchSpace:
    """The points that compete for one problem, such as matmul at size 1024 in float."""

    name: str
    # The problem's default point. It sets only the params that are no part of the search.
    default: Point
    manifests: dict[str, Manifest]
    # The points that the device can run, as far as that is known without a build. The default
    # comes first, if it is among them.
    points: dict[Point, Settings]
    has_default: bool
    builds: NeededBuilds

    @property
    def record(self) -> ProblemRecord:
        return ProblemRecord(self.name, tuple(point.id for point in self.points), self.has_default)

    @property
    def unsearched_params(self) -> list[str]:
        """The params that have several values, but are left out because they change the problem."""
        variant = self.manifests[self.default.manifest_key].variants[str(self.default.variant)]
        if variant.spec.tunables is not None:
            return []
        chosen = {*tunables(variant.spec, variant.sources), *dict(self.default.params)}
        params = variant.spec.params.items()
        return [name for name, values in params if name not in chosen and len(values) > 1]

    @property
    def competing_fields(self) -> list[str]:
        """The swept `kernel.FIELD` keys whose values compete. The others set the problem."""
        return _competing_fields(self.points)

    def tuned_row(self, winner: Result) -> str:
        """Return the YAML for a manifest's `tuned` row that selects the winner's settings."""
        variant = self.manifests[winner.manifest_key].variants[winner.variant]
        spec = variant.spec
        terms = [f"{dim} == {side}" for dim, side in zip(spec.dims, winner.shape, strict=True)]
        if variant.follows_dtype:
            terms.append(f"itemsize == {element_type('real', winner.dtype).nbytes}")
        searched = set(tunables(spec, variant.sources)) - problem_names(spec)
        fixed = problem_params(spec, variant.sources) - searched
        params = {name: value for name, value in winner.params.items() if name not in fixed}
        row = {"devices": winner.device, "when": " and ".join(terms), "params": params}
        if not winner.is_call:
            row["local_size"] = winner.local_size
        text = yaml.safe_dump(row, default_flow_style=True, sort_keys=False, width=2**16)
        return f"- {text.strip()}"


@dataclass
class _Draft:
    """A search space while its points are being collected."""

    default: Point
    default_settings: Settings
    builds: NeededBuilds
    # The keys are the points' settings, so that two spellings of one point count once.
    points: dict[Hashable, tuple[Point, Settings]] = field(default_factory=dict)

    def add(self, resolved: ResolvedPoint) -> None:
        point, settings = resolved.point, _settings(resolved)
        # If the work-group came from a `tuned` row, write it into the point, so that the trial's
        # result says which work-group was measured.
        if resolved.local_size and resolved.tuned:
            point = replace(point, local_size=units.extent(resolved.local_size))
        with suppress(PointAborted, Undefined):
            self.builds.add(point, build_workload(resolved))
            self.points.setdefault(tuple(settings.items()), (point, settings))

    def default_first(self) -> dict[Point, Settings]:
        return dict(sorted(self.points.values(), key=lambda pair: pair[1] != self.default_settings))

    def has_default(self, manifest: Manifest, device: Device) -> bool:
        """Whether the first point is the one that a sweep without the searched keys measures.

        Where variants or versions of the manifest compete, the user's order decides which is first.
        """
        points = self.default_first()
        if self.default_settings not in points.values():
            return False
        if len({settings["variant"] for settings in points.values()}) > 1:
            own = resolve_point(replace(self.default, variant=None), manifest, device)
            if own.variant.name != self.default.variant:
                return False
        fields = _competing_fields(points)
        declared = read_mapping(manifest.path) if fields else {}
        return all(value_at(manifest.data, key) == value_at(declared, key) for key in fields)

    def distinctions(self) -> list[str]:
        """Name the variants and swept fields that tell this problem from one of the same size."""
        points = [point for point, _ in self.points.values()] or [self.default]
        variants = dict.fromkeys(str(settings["variant"]) for _, settings in self.points.values())
        shared = [pair for pair in self.default.fields if all(pair in p.fields for p in points)]
        named = [f"variant={','.join(variants)}"] if variants.keys() - {DEFAULT_VARIANT} else []
        return [*named, *(f"{key}={value}" for key, value in shared)]


def search_spaces(
    plan: Plan,
    devices: dict[str, Device],
    problems: Problems,
    through_cuda: Callable[[Device], Device],
) -> list[SearchSpace]:
    """Return the search space of each problem, one device after another.

    `through_cuda` gives a device the limits that a CUDA variant has on it.
    """
    drafts = []
    for name in plan.devices:
        drafts += _drafts(plan, name, devices[name], problems, through_cuda)
    uses = Counter(_name(draft.default) for draft in drafts)
    spaces = []
    for draft in drafts:
        name = _name(draft.default)
        name = " ".join([name, *draft.distinctions()]) if uses[name] > 1 else name
        default, points = draft.default, draft.default_first()
        manifest = plan.manifests[default.manifest_key]
        has_default = draft.has_default(manifest, devices[default.device])
        spaces.append(SearchSpace(name, default, plan.manifests, points, has_default, draft.builds))
    return spaces


def _drafts(
    plan: Plan,
    selector: str,
    listed: Device,
    problems: Problems,
    through_cuda: Callable[[Device], Device],
) -> list[_Draft]:
    """Sort one device's points by their problem.

    Variants, and values of a swept `kernel.FIELD`, compete if their default points solve the same
    problem. The tunable params and the work-group are then searched within that problem.
    """
    by_problem: dict[Hashable, _Draft] = {}
    by_default: dict[Point, _Draft] = {}
    searched: dict[tuple[str, str], tuple[list[str], bool]] = {}
    for point in plan.points(selector):
        manifest = plan.manifests[point.manifest_key]
        backend = manifest.variant(point.variant, listed.kind).spec.backend_name
        device = through_cuda(listed) if backend == "cuda" else listed
        resolved = resolve_point(point, manifest, device)
        variant, spec = resolved.variant, resolved.variant.spec
        if (key := (point.manifest_key, variant.name)) not in searched:
            searched[key] = tunables(spec, variant.sources), not work_group_changes_problem(spec)
        params, has_free_work_group = searched[key]
        default = replace(
            point,
            variant=variant.name,
            local_size=None if has_free_work_group else point.local_size,
            params=tuple(pair for pair in point.params if pair[0] not in params),
        )
        if default not in by_default:
            own = resolve_point(default, manifest, device)
            problem = replace(default, variant=None, fields=()), problems.of(own.blank_result(0))
            draft = _Draft(default, _settings(own), NeededBuilds(plan.manifests))
            by_default[default] = by_problem.setdefault(problem, draft)
        by_default[default].add(resolved)
    return list(by_problem.values())


def _competing_fields(points: Iterable[Point]) -> list[str]:
    keys = Counter(key for key, _ in {pair for point in points for pair in point.fields})
    return sorted(key for key, values in keys.items() if values > 1)


def _name(fixed: Point) -> str:
    """Name a problem, for example `matmul n=1024 dtype=double`."""
    default = Point("", None, ())
    params = {axis_label(param_axis(name)): value for name, value in fixed.params}
    keys = ("local_size", *SETTINGS, "seed", "device")
    changed = {k: getattr(fixed, k) for k in keys if getattr(fixed, k) != getattr(default, k)}
    words = (f"{key}={value}" for key, value in (params | changed).items())
    return " ".join([fixed.kernel, f"n={size_text(fixed.shape)}", *words])


def _settings(resolved: ResolvedPoint) -> Settings:
    sides = dict(zip(LOCAL_NAMES, resolved.local_size or (), strict=False))
    params = {param_axis(name): value for name, value in resolved.params.items()}
    return {"variant": resolved.variant.name, **dict(resolved.point.fields), **params, **sides}
