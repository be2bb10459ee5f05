"""Run an experiment's `answer` functions, which summarise its results in words, and save the text.

Each function runs in a child process, so a function that hangs or exits cannot end the sweep.
"""

from dataclasses import asdict, dataclass
from pathlib import Path

from runner.errors import UserError
from runner.export.table import Table
from runner.manifest.code import scripts
from runner.plan.plan import Plan
from runner.process.child import ChildFailed, ChildProcess, ProcessDied, SoftTimeout
from runner.process.watchdog import Watchdog
from runner.results import outputs
from runner.results.folder import SweepFolder
from runner.results.result import Status
from runner.sweep.progress import ProgressListener

# Reading the results has its own deadline, so that it does not count as the user's function's time.
READ_S = 3600.0


@dataclass
class Answerer:
    """The object in the child process. It loads a sweep's results and calls the user's function."""

    watchdog: Watchdog

    def answer(self, function: str, folder: SweepFolder) -> str:
        """Call `function`, which is written as `file.py:name`, and return its text."""
        self.watchdog.expect("reading of the results", READ_S)
        table = Table(folder)
        devices = {
            device.id: asdict(device) | {"theoretical_gflops": device.theoretical_gflops}
            for device in table.sweep.all_devices.values()
        }
        results = table.frame()
        self.watchdog.expect("answer")
        try:
            text = scripts.call(function, Path(), {"results": results, "devices": devices})
            return text if isinstance(text, str) else "\n".join(text)
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            raise scripts.explain(Path(function).name, error) from None


def save_answer(
    plan: Plan, folder: SweepFolder, listener: ProgressListener, budget_ends: float
) -> None:
    """Write the answers to the sweep's folder. A failure only shows a notice.

    A slow function is killed only after `budget_ends`, which is a time on time.monotonic().
    """
    if not plan.answers or all(result.status is not Status.OK for result in folder.reader()):
        return
    texts, timeout_s = [], plan.settings.timeout_s
    try:
        for function in plan.answers:
            try:
                texts.append(_run_in_child(function, folder, listener, timeout_s, budget_ends))
            except UserError as error:
                listener.notice(f"The results are saved, but there is no answer. {error}")
        if texts:
            outputs.write_atomically(folder.path / outputs.ANSWER, "\n\n".join(texts) + "\n")
    except OSError as error:
        listener.notice(f"The results are saved, but there is no answer: {error}.")


def _run_in_child(
    function: str, folder: SweepFolder, listener: ProgressListener, timeout_s: float, kill_at: float
) -> str:
    name, child = Path(function).name, ChildProcess(Answerer)
    waiting = f"Still waiting for the answer ({name}), after {timeout_s:g} s. Ctrl-C skips it."
    child.soft_timeout = SoftTimeout(timeout_s, lambda _: listener.notice(waiting), kill_at)
    try:
        return child.remote.answer(function, folder)
    except ChildFailed as error:
        if isinstance(error, ProcessDied) and error.timed_out:
            raise UserError(
                f"The budget was spent, and {name} had not ended within {timeout_s:g} s."
            ) from None
        raise UserError(f"The process that ran {name} failed: {error}") from None
    finally:
        if printed := child.close():
            listener.printed(printed.decode(errors="replace").rstrip())
