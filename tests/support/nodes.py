"""Set-up for the cluster tests: a submitter with no device, and points that wait for the test."""

import json
import os

import psutil
from kit import write_kernel

# A sitecustomize.py that makes a worker exit unless a submitit job started it. It also gives each
# task of a Slurm array a different host name.
NO_DEVICE = """
import os, platform, sys
is_worker = "runner.devices.selection:create_worker" in sys.orig_argv
if is_worker and "SUBMITIT_EXECUTOR" not in os.environ:
    os._exit(1)
if index := os.environ.get("SLURM_ARRAY_TASK_ID"):
    platform.node = lambda: f"node{index}"
"""

# An `init` function that logs each point in the file `asked`, and waits while the file `hold-SIZE`
# exists. It logs only for seed 0, because verification calls it again with other seeds.
GATED = """
import os, time, numpy
def data(n, seed):
    with open("asked" if seed == 0 else os.devnull, "a") as log:
        print(n, os.getppid(), os.environ.get("SLURM_ARRAY_TASK_ID"), time.time(), file=log)
    while os.path.exists(f"hold-{n}"):
        time.sleep(0.02)
    return numpy.ones(n)
"""


def without_device(folder):
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(NO_DEVICE)
    return {"PYTHONPATH": f"{folder / 'site'}{os.pathsep}{os.environ['PYTHONPATH']}"}


def write_gated_kernel(folder, *held):
    (folder / "host.py").write_text(GATED)
    write_kernel(folder, args={"x": {"init": "host.py:data"}})
    for size in held:
        (folder / f"hold-{size}").touch()


def asked(folder):
    """For each started point: its size, its task's process id and array index, and the time."""
    path = folder / "asked"
    rows = map(str.split, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [(int(size), int(pid), index, float(when)) for size, pid, index, when in rows]


def shard_sizes(sweep):
    """Return the sizes in each shard, from the raw files, since a reader would hide duplicates."""
    return {
        path.stem: [json.loads(line)["shape"][0] for line in path.read_text().splitlines()[1:]]
        for path in sorted((sweep / "shards").glob("*.jsonl"))
    }


def measured(sweep):
    return sorted(size for sizes in shard_sizes(sweep).values() for size in sizes)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
