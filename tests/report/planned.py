"""Write sweep folders that have real manifests and literal results."""

from dataclasses import replace

from kit import GPU, ROOT
from sweeps import append

from runner.manifest.manifest import parse_manifest
from runner.manifest.yaml_file import read_mapping
from runner.plan.plan import Plan
from runner.plan.settings import Settings
from runner.sweep.folder import create_folder


def manifest(kernel, **changes):
    """Return a built-in kernel's manifest, with some of its top-level fields replaced."""
    path = ROOT / "conf" / "kernel" / f"{kernel}.yaml"
    return parse_manifest(read_mapping(path) | changes, path)


def planned_sweep(path, manifests, results, grids=(), device=GPU, **settings):
    settings = replace(Settings(1, False, 0, 60, None, None, "test"), **settings)
    plan = Plan(manifests[0].name, grids, {each.name: each for each in manifests}, settings, {})
    config = {"out": str(path), "tracking": {}, "label": None}
    folder = create_folder(plan, config, "python -m runner", {"auto": device})
    append(folder, results)
    return folder
