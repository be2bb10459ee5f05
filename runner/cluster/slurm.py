"""Ask Slurm about jobs, and cancel them.

submitit's own job states are not used, because they come from `sacct`. On a cluster without
accounting, `sacct` does not work, and submitit waits for a cancelled job for ever. This module
uses `squeue`, which every cluster has.
"""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from runner.cluster.job_folder import Job
from runner.config.launcher import Launcher, LauncherKind
from runner.errors import UserError

COMMAND_S = 30.0


@dataclass(frozen=True)
class JobArray:
    """The Slurm job array of one submission. A job's id is unique only within its cluster."""

    id: str
    cluster: str | None = None  # None means the cluster that Slurm's commands use by default.

    @property
    def options(self) -> list[str]:
        return [f"--clusters={self.cluster}"] if self.cluster else []

    def __str__(self) -> str:
        """Return the arguments that a user would type after `scancel` to cancel this job."""
        return " ".join([self.id, *self.options])


def require_slurm_for(launcher: Launcher) -> None:
    """If the launcher submits to Slurm, check that Slurm's commands are installed here."""
    for program in ("sbatch", "srun", "squeue", "scancel"):
        if launcher.backend is LauncherKind.SLURM and not shutil.which(program):
            raise UserError(
                f"Slurm's {program} is not on the PATH. Submit from the cluster's login node, "
                "or try it on this machine with hydra/launcher=submitit_local."
            )


def cluster_of(printed: str) -> str | None:
    """Read the cluster's name from sbatch's output. sbatch prints one only with `--clusters`."""
    found = re.search(r"job \d+ on cluster (\S+)", printed)
    return found[1] if found else None


def array_id(jobs: Iterable[Job]) -> JobArray | None:
    """Return the array that these jobs belong to, or None if they are not Slurm jobs."""
    arrays = (JobArray(job.id.partition("_")[0], job.cluster) for job in jobs if job.on_slurm)
    return next(arrays, None)


def queued(array: JobArray) -> str | None:
    """Describe the array's unfinished tasks, such as "2 running, 6 pending (Resources)".

    Returns "" if all tasks have ended, and None if Slurm does not answer.
    """
    done = _run(
        "squeue", *array.options, "--noheader", "--array", "--format=%T|%r", f"--jobs={array.id}"
    )
    if done is None or done.returncode:
        # Slurm forgets a job some time after it ends, and then calls its id invalid.
        return "" if done and "Invalid job id" in done.stderr else None
    # With --clusters, squeue may print a line `CLUSTER: name` despite --noheader.
    rows = (line.partition("|") for line in done.stdout.splitlines() if "|" in line)
    states = Counter(
        f"pending ({reason})" if state == "PENDING" and reason != "None" else state.lower()
        for state, _, reason in rows
    )
    return ", ".join(f"{count} {state}" for state, count in sorted(states.items(), reverse=True))


def cancel(array: JobArray) -> bool:
    done = _run("scancel", *array.options, array.id)
    return done is not None and not done.returncode


def _run(*command: str) -> subprocess.CompletedProcess[str] | None:
    # Variables such as SQUEUE_PARTITION filter what these commands see, and could hide our job.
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
