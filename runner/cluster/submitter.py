"""Hand a submission's tasks to Hydra's launcher plugin, in a child process of the submitter."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from runner.cluster import slurm
from runner.cluster.job_folder import Job, JobFolder
from runner.cluster.task import run_task
from runner.config import hydra_sweeper
from runner.config.compose import Composer
from runner.config.launcher import Launcher, LauncherKind
from runner.errors import UserError
from runner.process.child_main import set_parent_death_signal
from runner.process.watchdog import Watchdog


class Submitter:
    """The object in the child process of a `Submission`. Each process submits only once."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._jobs: list[Any] = []
        self._cluster: str | None = None
        # If the parent dies, Linux's signal would kill only this process, and local tasks would
        # keep running. Without that signal, the thread in `child_main` kills the whole group.
        set_parent_death_signal(0)
        # sbatch stores the environment with the job, and a task does not need MLflow's secrets.
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            del os.environ[name]

    def submit(self, folder: JobFolder, launcher: Launcher, count: int) -> None:
        """Submit `count` tasks. submitit returns once they are queued, joblib once they end."""
        self._watchdog.expect("submission")
        composer = Composer(Path(launcher.config_dir) if launcher.config_dir else None)
        task = hydra_sweeper.ChunkTask(count, partial(run_task, folder), at_once=True)
        if launcher.backend is LauncherKind.JOBLIB:
            hydra_sweeper.multirun(composer, launcher.arguments, folder.path, task)
            return
        import submitit

        self._intercept_jobs(submitit, folder, launcher.backend is LauncherKind.SLURM)
        try:
            hydra_sweeper.multirun(composer, launcher.arguments, folder.path, task)
        except (submitit.core.utils.FailedJobError, ValueError) as error:
            raise UserError(str(error).strip()) from None

    def any_running(self) -> bool:
        """Whether any job of the `submitit_local` launcher is still running."""
        return not all(job.done() for job in self._jobs)

    def _intercept_jobs(self, submitit: Any, folder: JobFolder, on_slurm: bool) -> None:
        """Wrap two methods of submitit for the rest of this process, to learn what it submits.

        Hydra's plugin creates its own executor and has no hook for this. It hides its jobs, waits
        for them, and gives up on all of them when one fails. With these wrappers, the plugin still
        configures and submits the jobs, but it gets an empty list of jobs to wait for.
        """
        map_array = submitit.AutoExecutor.map_array
        read_job_id = submitit.SlurmExecutor._get_job_id_from_submission_command

        def record_cluster(sbatch_output: str) -> Any:
            """submitit reads only the job's id from the output of sbatch, and not the cluster."""
            self._cluster = slurm.cluster_of(sbatch_output)
            return read_job_id(sbatch_output)

        def record_jobs(*arguments: Any) -> list[Any]:
            self._jobs = map_array(*arguments)
            folder.write_jobs(
                [
                    Job(job.job_id, str(job.paths.stderr), on_slurm, self._cluster)
                    for job in self._jobs
                ]
            )
            return []

        submitit.AutoExecutor.map_array = record_jobs
        submitit.SlurmExecutor._get_job_id_from_submission_command = staticmethod(record_cluster)
