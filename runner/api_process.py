"""The child process of `runner.run`, which runs one whole sweep.

Hydra and MLflow keep global state. A separate process keeps that out of the caller's program.
"""

import signal
from pathlib import Path

from runner.errors import UserError
from runner.invocation import command
from runner.process.watchdog import Watchdog
from runner.tracking.passwords import redact


class SweepProcess:
    """The object that the child process of `runner.run` serves. SIGTERM acts on it like Ctrl-C."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    def run(self, overrides: list[str], config_dir: Path | None) -> tuple[Path, list[str]]:
        """Run a sweep. Return its folder, and the notices that the caller should see."""
        # These load Hydra. They are imported here because the caller's process imports this module.
        from runner import dispatch
        from runner.plan.request import Request
        from runner.sweep.progress import NoticeCollector
        from runner.sweep.run import SweepStopped

        self._watchdog.expect("sweep")
        flags = ["--config-dir", str(config_dir)] if config_dir else []
        command_line, listener = command(*map(redact, overrides), *flags), NoticeCollector()
        try:
            outcome = dispatch.start(Request(overrides, config_dir), command_line, listener)
        except SweepStopped as error:
            place = f"What was measured is in {error.ending.folder.path.absolute()}."
            raise UserError("\n".join([*listener.notices, str(error), place])) from None
        except OSError as error:
            raise UserError(str(error)) from None
        return outcome.folder.path.absolute(), listener.notices
