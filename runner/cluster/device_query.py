"""Look devices up for a plan whose points depend on them, on a submitter that may have none."""

import shutil
import tempfile
from pathlib import Path

from runner.cluster.job_folder import Launch, Survey
from runner.cluster.submission import Submission
from runner.config.launcher import Launcher
from runner.devices import nominal
from runner.errors import UserError
from runner.results.device import Device
from runner.sweep.progress import ProgressListener


class Surveyor:
    """`gpu` and `cpu` say all that a plan needs. For any other selector, a job asks a node."""

    def __init__(self, launcher: Launcher, beside: Path, listener: ProgressListener) -> None:
        """`beside` is a folder that the nodes can see."""
        self._launcher = launcher
        self._beside = beside
        self._listener = listener
        self._found: dict[str, list[Device]] = {}

    @property
    def kinds(self) -> dict[str, str]:
        return {name: found[0].kind for name, found in self._found.items() if name != "all"}

    def find(self, selector: str) -> list[Device]:
        if selector in nominal.DEVICES:
            return [nominal.DEVICES[selector]]
        if selector not in self._found:
            self._found[selector] = found = self._survey(selector)
            self._found |= {device.id: [device] for device in found if selector == "all"}
        return self._found[selector]

    def _survey(self, selector: str) -> list[Device]:
        self._listener.notice(
            f"The points depend on what device={selector} is, so a first job asks a node. "
            "device=gpu and device=cpu need none."
        )
        self._beside.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".survey-", dir=self._beside)).absolute()
        launch, keep_logs = Launch(scratch / "launch"), False
        try:
            with Submission(launch, self._launcher, [Survey(selector)], self._listener) as survey:
                for _ in survey.polls():
                    pass
                (receipt,) = survey.receipts()
            keep_logs = not (receipt.devices or receipt.refused)
        finally:
            if not keep_logs:
                shutil.rmtree(scratch, ignore_errors=True)
        if receipt.error:
            where = f" on {receipt.host}" if receipt.host else ""
            raise UserError(f"Looking for device={selector} failed{where}. {receipt.error}")
        return list(receipt.devices)
