"""Create the folder of a new sweep, with its plan, its sources and a record of the host."""

import copy
import json
import os
import platform
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from runner.analysis.series import group_by
from runner.config.compose import to_yaml
from runner.errors import UserError
from runner.manifest.data.files import is_data_file
from runner.manifest.manifest import Manifest
from runner.manifest.yaml_file import read_mapping
from runner.plan import stored
from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.folder import RERUN_OF, RESULTS, SOURCES, SweepFolder, SweepInfo, file_name
from runner.results.result import OPTIONS_VARIABLE
from runner.tracking.passwords import redact

MAX_COPIED_BYTES = 16 * 2**20  # A larger data file is not copied. Only its hash is saved.
_PACKAGES = ("opencl-runner", "pyopencl", "numpy", "hydra-core", "mlflow")


def new_identifier(name: str) -> str:
    """Return the id for a sweep that begins now, which is also its folder's default name."""
    return f"{datetime.now():%Y%m%d-%H%M%S}-{file_name(name)}-{secrets.token_hex(2)}"


def create_folder(
    plan: Plan,
    config: dict[str, Any],
    command: str,
    devices: dict[str, Device],
    identifier: str | None = None,
) -> SweepFolder:
    """Create and fill a new sweep's folder. The password in the tracking URI is never written."""
    now = datetime.now().astimezone()
    identifier = identifier or new_identifier(plan.name)
    folder = SweepFolder(Path(config["out"] or RESULTS / identifier).expanduser())
    uri = plan.settings.tracking_uri
    public = replace(plan, settings=replace(plan.settings, tracking_uri=uri and redact(uri)))
    config = copy.deepcopy(config)
    config["tracking"]["uri"] = public.settings.tracking_uri
    info = SweepInfo(
        id=identifier,
        name=plan.name,
        created=now.isoformat(timespec="seconds"),
        command=command,
        devices=devices,
        provenance=describe_software() | _version(plan),
        plan=stored.store(public, folder.path),
        label=config["label"],
        started_at=now.timestamp(),
        planned_results=None if plan.searched else plan.n_points * plan.settings.rounds,
    )
    folder.create(info, to_yaml(config), _sources(plan))
    return folder


def _sources(plan: Plan) -> dict[str, Path]:
    """Map the path of each copy to its original. A kernel's files keep their relative layout.

    A `kernel.FIELD` axis gives a kernel several manifests, which share one folder.
    """
    copies: dict[str, Path] = {}
    for name, manifests in group_by(plan.manifests.values(), lambda each: each.name).items():
        manifest = manifests[0].path
        names = dict.fromkeys(file for each in manifests for file in stored.fingerprints(each))
        files = ((manifest.parent / file).resolve() for file in names)
        copied = [manifest, *(path for path in files if path.stat().st_size <= MAX_COPIED_BYTES)]
        root = os.path.commonpath([path.parent for path in copied])
        places = {path: path for path in copied} | dict(_linked_places(copied))
        copies |= {f"{file_name(name)}/{at.relative_to(root)}": file for at, file in places.items()}
    return copies


def _linked_places(files: list[Path]) -> Iterator[tuple[Path, Path]]:
    """Yield (path, file) for each further path by which a link beside `files` reaches one of them.

    An `#include` or an `import` may use that path, so the file is also copied there.
    """
    code = [file for file in files if not is_data_file(file.name)]
    for folder in dict.fromkeys(file.parent for file in code):
        with suppress(OSError):
            for link in (Path(entry) for entry in os.scandir(folder) if entry.is_symlink()):
                target = Path(os.path.realpath(link))
                reached = (file for file in code if file.is_relative_to(target))
                yield from ((link / file.relative_to(target), file) for file in reached)


def describe_software() -> dict[str, str]:
    """Return this host's name, its operating system and the versions of the main packages."""
    facts = {
        "host": platform.node(),
        "os": platform.platform(),
        "python": platform.python_version(),
        "cores": str(os.cpu_count()),
    }
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            facts[f"version.{package}"] = metadata.version(package)
    if options := os.environ.get(OPTIONS_VARIABLE):
        facts[OPTIONS_VARIABLE] = options
    return facts


def _version(plan: Plan) -> dict[str, str]:
    """Say which commit the plan's sources come from.

    That is the commit of the Git repository that holds the first kernel, or else of the one in the
    working directory. Copies in an earlier sweep's folder belong to that sweep's commit.
    """
    manifests = list(plan.manifests.values())
    owners = {_sweep_that_saved(manifest.path) for manifest in manifests}
    if owners != {None}:
        owner = owners.pop()
        return _saved_version(owner, manifests) if owner and not owners else {}
    for folder in (manifests[0].path.parent, Path.cwd()):
        if _git(folder, "ls-files") and (commit := _git(folder, "rev-parse", "HEAD")):
            dirty = bool(_git(folder, "status", "--porcelain", "--untracked-files=no"))
            return {"git_commit": commit, "git_dirty": str(dirty).lower()}
    return {}


def _sweep_that_saved(path: Path) -> SweepFolder | None:
    """Return the sweep whose sources/ folder holds `path`, if there is one."""
    holders = (folder.parent for folder in path.parents if folder.name == SOURCES)
    return next((SweepFolder(each) for each in holders if (each / "sweep.json").is_file()), None)


def _saved_version(owner: SweepFolder, manifests: list[Manifest]) -> dict[str, str]:
    """Return the commit of the sweep `owner`, or nothing if a file is not as that sweep had it."""
    try:
        sweep = owner.describe()
    except UserError:
        return {}
    for manifest in manifests:
        entries = sweep.stored_manifests(manifest.name)
        saved = {sha256 for entry in entries for sha256 in entry["fingerprints"].values()}
        if not saved >= set(stored.fingerprints(manifest).values()):
            return {}
        if not any(declares(manifest.path, entry) for entry in entries):
            return {}
    kept = ("git_commit", "git_dirty", RERUN_OF)
    return {RERUN_OF: sweep.id} | {k: v for k, v in sweep.provenance.items() if k in kept}


def declares(path: Path, entry: dict[str, Any]) -> bool:
    """Whether the file at `path` has the content that an entry of a stored plan was read from."""
    # JSON has only text as keys, so the file's content takes the same way as the stored one did.
    return bool(json.loads(json.dumps(read_mapping(path), default=str)) == entry["declared"])


def require_build_options(provenance: dict[str, str]) -> None:
    """Refuse to continue a sweep with other build options, which would make its results differ."""
    before, now = provenance.get(OPTIONS_VARIABLE, ""), os.environ.get(OPTIONS_VARIABLE, "")
    if before != now:
        raise UserError(f"{OPTIONS_VARIABLE} has changed from '{before}' to '{now}'. Set it back.")


def _git(folder: Path, *arguments: str) -> str:
    try:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        done = subprocess.run(command, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()
