"""A whole sweep in a process of its own, which keeps Hydra's and MLflow's globals from a caller."""

import signal
from pathlib import Path

from runner import dispatch
from runner.errors import UserError
from runner.invocation import command
from runner.plan.request import Request
from runner.process.watchdog import Watchdog
from runner.sweep.progress import ProgressListener
from runner.sweep.run import SweepStopped
from runner.tracking.passwords import redact


class Embedded(ProgressListener):
    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._notices: list[str] = []
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    def run(self, words: list[str], config_dir: Path | None) -> tuple[Path, list[str]]:
        """The sweep's folder, and its notices."""
        self._watchdog.expect("sweep")
        flags = ["--config-dir", str(config_dir)] if config_dir else []
        typed = command(*map(redact, words), *flags)
        try:
            ending = dispatch.start(Request(words, config_dir), typed, self)
        except SweepStopped as error:
            place = f"What was measured is in {error.ending.folder.path.absolute()}."
            raise UserError("\n".join([*self._notices, str(error), place])) from None
        except OSError as error:
            raise UserError(str(error)) from None
        return ending.folder.path.absolute(), self._notices

    def notice(self, text: str) -> None:
        self._notices.append(text)
