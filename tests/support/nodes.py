"""What the tests of launchers share: a submitter with no device, and tasks that can be held up."""

import json
import os

import psutil
from kit import write_kernel

# Only what a submitit job starts may load a driver. Each task of an array is on a node of its own.
NO_DEVICE = """
import os, platform, sys
if "runner.measure.worker:Worker" in sys.orig_argv and "SUBMITIT_EXECUTOR" not in os.environ:
    os._exit(1)
if index := os.environ.get("SLURM_ARRAY_TASK_ID"):
    platform.node = lambda: f"node{index}"
"""

# Each point's input is logged, but not its fresh data. It waits for as long as a file named after
# its size exists.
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
    """Size, the task's process id, its index in a Slurm array, and the time."""
    path = folder / "asked"
    rows = map(str.split, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [(int(size), int(pid), index, float(when)) for size, pid, index, when in rows]


def shard_sizes(sweep):
    """What each shard holds, before a reader could drop a repeat."""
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
