"""Ask Slurm about jobs, and cancel them.

submitit asks `sacct`, which a cluster without accounting lacks. It then waits for a cancelled job
for ever. `squeue` is always there.
"""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from runner.cluster.job_folder import Job
from runner.errors import UserError

COMMAND_S = 30.0


@dataclass(frozen=True)
class JobArray:
    """A launch's job, as Slurm's commands address it. An id is unique only within its cluster."""

    id: str
    cluster: str | None = None  # None for the one that the commands use by default

    @property
    def options(self) -> list[str]:
        return [f"--clusters={self.cluster}"] if self.cluster else []

    def __str__(self) -> str:
        """What a user would type after `scancel`."""
        return " ".join([self.id, *self.options])


def require_slurm() -> None:
    for program in ("sbatch", "srun", "squeue", "scancel"):
        if not shutil.which(program):
            raise UserError(
                f"Slurm's {program} is not on the PATH. Submit from the cluster's login node, "
                "or try it on this machine with hydra/launcher=submitit_local."
            )


def cluster_of(printed: str) -> str | None:
    """The cluster that sbatch says it chose. It names one only if it was given `--clusters`."""
    found = re.search(r"job \d+ on cluster (\S+)", printed)
    return found[1] if found else None


def array_id(jobs: Iterable[Job]) -> JobArray | None:
    arrays = (JobArray(job.id.partition("_")[0], job.cluster) for job in jobs if job.on_slurm)
    return next(arrays, None)


def queued(array: JobArray) -> str | None:
    """Its unfinished tasks, such as `2 running, 6 pending (Resources)`. None if Slurm is silent."""
    done = _run(
        "squeue", *array.options, "--noheader", "--array", "--format=%T|%r", f"--jobs={array.id}"
    )
    if done is None or done.returncode:
        return "" if done and "Invalid job id" in done.stderr else None  # It has forgotten the job.
    # With --clusters, squeue may print a line `CLUSTER: name` despite --noheader.
    rows = (line.partition("|") for line in done.stdout.splitlines() if "|" in line)
    states = Counter(
        state.lower() + f" ({reason})" * (state == "PENDING" and reason != "None")
        for state, _, reason in rows
    )
    return ", ".join(f"{count} {state}" for state, count in sorted(states.items(), reverse=True))


def cancel(array: JobArray) -> bool:
    done = _run("scancel", *array.options, array.id)
    return done is not None and not done.returncode


def _run(*command: str) -> subprocess.CompletedProcess[str] | None:
    # The user's defaults for these commands, such as a partition, could hide the job.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            env=env,
            timeout=COMMAND_S,
            start_new_session=True,  # A second Ctrl-C must not stop a cancellation.
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
