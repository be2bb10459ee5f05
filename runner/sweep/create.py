"""Make the folder of a new sweep."""

import copy
import os
import secrets
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from runner.plan import stored
from runner.plan.plan import Plan
from runner.results.device import Device
from runner.results.folder import Description, SweepFolder, file_name
from runner.sweep.provenance import describe_host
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
    description = Description(
        id=identifier,
        name=plan.name,
        created=now.isoformat(timespec="seconds"),
        command=command,
        devices=devices,
        provenance=describe_host(next(iter(plan.manifests.values())).path.parent),
        plan=stored.store(public, folder.path),
    )
    folder.create(description, OmegaConf.to_yaml(config), _sources(plan))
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
