"""What the submitting process serves: it hands a launch's tasks to Hydra's launcher."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from runner.cluster import slurm
from runner.cluster.job_folder import Job, Launch
from runner.cluster.task import run_task
from runner.config import hydra_sweeper
from runner.config.compose import Composer
from runner.config.launcher import Launcher, LauncherKind
from runner.errors import UserError
from runner.process import child_main
from runner.process.watchdog import Watchdog


@dataclass(frozen=True)
class _Run:
    """All of ours that is pickled for a job."""

    launch: Launch

    def __call__(self, number: int) -> None:
        run_task(self.launch, number)


class Submitter:
    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._jobs: list[Any] = []
        child_main.take_group_along()
        # sbatch stores the environment with the job, and no task has a use for MLflow's secrets.
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            del os.environ[name]

    def submit(self, launch: Launch, launcher: Launcher, count: int) -> None:
        """With submitit, returns once the jobs are submitted. With joblib, once they have ended."""
        self._watchdog.expect("submission")
        composer = Composer(Path(launcher.config_dir) if launcher.config_dir else None)
        task = hydra_sweeper.ChunkTask(count, _Run(launch), at_once=True)
        if launcher.backend is LauncherKind.JOBLIB:
            hydra_sweeper.multirun(composer, launcher.arguments, launch.path, task)
            return
        import submitit

        map_array = submitit.AutoExecutor.map_array
        read_job_id = submitit.SlurmExecutor._get_job_id_from_submission_command
        cluster: str | None = None

        def keep_cluster(printed: str) -> str:
            """submitit keeps only the id from what sbatch prints."""
            nonlocal cluster
            cluster = slurm.cluster_of(printed)
            return read_job_id(printed)

        def keep_jobs(executor: submitit.AutoExecutor, *arguments: Any) -> list[Any]:
            self._jobs = map_array(executor, *arguments)
            launch.record([_job(job, launcher, cluster) for job in self._jobs])
            return []

        # Hydra's plugin hides its jobs, and gives up on all at the first that fails. So it is
        # left to configure and submit them, and is given none to wait for.
        try:
            with (
                mock.patch.object(submitit.AutoExecutor, "map_array", keep_jobs),
                mock.patch.object(
                    submitit.SlurmExecutor, read_job_id.__name__, staticmethod(keep_cluster)
                ),
            ):
                hydra_sweeper.multirun(composer, launcher.arguments, launch.path, task)
        except (submitit.core.utils.FailedJobError, ValueError) as error:
            raise UserError(str(error).strip()) from None

    def any_running(self) -> bool:
        """Of submitit's local jobs."""
        return not all(job.done() for job in self._jobs)


def _job(job: Any, launcher: Launcher, cluster: str | None) -> Job:
    return Job(job.job_id, str(job.paths.stderr), launcher.backend is LauncherKind.SLURM, cluster)
