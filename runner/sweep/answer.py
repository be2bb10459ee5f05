"""Run an experiment's `answer`: the function that puts its results into words."""

from dataclasses import asdict
from pathlib import Path

from runner.errors import UserError
from runner.export.table import Table
from runner.manifest.code import scripts
from runner.process.watchdog import Watchdog
from runner.results.folder import SweepFolder

READ_S = 3600.0  # A deadline of its own keeps our work from being charged to the function.


class Answerer:
    """Served by a child process, so that a function that hangs or exits cannot end the sweep."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog

    def answer(self, target: str, folder: SweepFolder) -> str:
        self._watchdog.expect("reading of the results", READ_S)
        table = Table(folder)
        devices = {
            device.id: asdict(device) | {"theoretical_gflops": device.theoretical_gflops}
            for device in table.sweep.all_devices.values()
        }
        results = table.frame()
        self._watchdog.expect("answer")
        try:
            text = scripts.call(target, Path(), {"results": results, "devices": devices})
            return text if isinstance(text, str) else "\n".join(text)
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            raise scripts.explain(Path(target).name, error) from None
