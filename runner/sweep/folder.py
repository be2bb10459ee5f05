"""Make the folder of a new sweep.

The host and the software that a sweep ran on.
"""

import copy
import os
import platform
import secrets
import subprocess
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from runner.config.compose import to_yaml
from runner.errors import UserError
from runner.plan import stored
from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.folder import SweepFolder, SweepInfo, file_name
from runner.tracking.passwords import redact

RESULTS = Path("results")
MAX_COPIED_BYTES = 16 * 2**20  # Larger data files are fingerprinted, and not copied.


def create_folder(
    plan: Plan, config: dict[str, Any], command: str, devices: dict[str, Device]
) -> SweepFolder:
    """Nothing written here holds the tracking URI's password."""
    now = datetime.now().astimezone()
    identifier = f"{now:%Y%m%d-%H%M%S}-{file_name(plan.name)}-{secrets.token_hex(2)}"
    folder = SweepFolder(Path(config["out"] or RESULTS / identifier).expanduser())
    uri = plan.settings.tracking_uri
    public = replace(plan, settings=replace(plan.settings, tracking_uri=uri and redact(uri)))
    config = copy.deepcopy(config)
    config["tracking"]["uri"] = public.settings.tracking_uri
    description = SweepInfo(
        id=identifier,
        name=plan.name,
        created=now.isoformat(timespec="seconds"),
        command=command,
        devices=devices,
        provenance=describe_host(next(iter(plan.manifests.values())).path.parent),
        plan=stored.store(public, folder.path),
    )
    folder.create(description, to_yaml(config), _sources(plan))
    return folder


def _sources(plan: Plan) -> dict[str, Path]:
    """Each kernel's files, laid out as they are around its manifest."""
    copies = {}
    for name, manifest in plan.manifests.items():
        files = [(manifest.path.parent / file).resolve() for file in stored.fingerprints(manifest)]
        root = os.path.commonpath([path.parent for path in (manifest.path, *files)])
        for path in (manifest.path, *files):
            if path.stat().st_size <= MAX_COPIED_BYTES:
                copies[f"{file_name(name)}/{path.relative_to(root)}"] = path
    return copies


BUILD_OPTIONS = "PYOPENCL_BUILD_OPTIONS"  # pyopencl adds this variable to every build
_PACKAGES = ("opencl-runner", "pyopencl", "numpy", "hydra-core", "mlflow")


def describe_software() -> dict[str, str]:
    facts = {
        "host": platform.node(),
        "os": platform.platform(),
        "python": platform.python_version(),
        "cores": str(os.cpu_count()),
    }
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            facts[f"version.{package}"] = metadata.version(package)
    if options := os.environ.get(BUILD_OPTIONS):
        facts[BUILD_OPTIONS] = options
    return facts


def describe_host(kernel_folder: Path) -> dict[str, str]:
    facts = describe_software()
    # The repository that tracks the kernel; for an installed kernel, the one we were run from.
    for folder in (kernel_folder, Path.cwd()):
        if _git(folder, "ls-files") and (commit := _git(folder, "rev-parse", "HEAD")):
            dirty = bool(_git(folder, "status", "--porcelain", "--untracked-files=no"))
            return facts | {"git_commit": commit, "git_dirty": str(dirty).lower()}
    return facts


def require_build_options(provenance: dict[str, str]) -> None:
    """Results of unlike builds must not share a curve."""
    before, now = provenance.get(BUILD_OPTIONS, ""), os.environ.get(BUILD_OPTIONS, "")
    if before != now:
        raise UserError(f"{BUILD_OPTIONS} has changed from '{before}' to '{now}'. Set it back.")


def _git(folder: Path, *arguments: str) -> str:
    try:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        done = subprocess.run(command, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()
