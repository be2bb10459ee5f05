"""The child process of `runner.run` and `runner.tune`, which runs one whole sweep.

Hydra and MLflow keep global state. A separate process keeps that out of the caller's program. The
caller's process imports this module too, so everything that loads Hydra is imported locally.
"""

import re
import shutil
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from runner.errors import UserError
from runner.invocation import command
from runner.manifest.spelling import quote
from runner.process.status_pipe import StatusSender
from runner.process.watchdog import Watchdog
from runner.results.folder import FROM_PYTHON, RESULTS, SweepFolder
from runner.tracking.passwords import redact

if TYPE_CHECKING:
    from runner.dispatch import Search
    from runner.plan.request import Request
    from runner.sweep.progress import ProgressListener
    from runner.sweep.run import SweepOutcome


@dataclass(frozen=True)
class SweepCall:
    """One call of `runner.run` or `runner.tune`, in the words of the command line."""

    overrides: tuple[str, ...]
    config_dir: Path | None
    is_search: bool
    # This temporary folder has the files of the kernels that were given as dicts.
    kernel_files: Path | None = None
    # With such kernels, this is the `kernel` axis. A Path is a manifest within `kernel_files`.
    kernels: tuple[str | Path, ...] = ()
    status_folder: Path | None = None  # The caller has a `StatusReceiver` there.

    def words(self, kernel_files: Path | None) -> list[str]:
        """Return all overrides, for the case that the kernels' files are in `kernel_files`."""
        if not kernel_files:
            return list(self.overrides)
        items = (k if isinstance(k, str) else _axis_item(kernel_files / k) for k in self.kernels)
        return [f"kernel={','.join(items)}", *self.overrides]


def _axis_item(path: Path) -> str:
    """Quote a path only if it needs that, so that the saved command is easy to read."""
    return str(path) if re.fullmatch(r"[\w./+-]+", str(path)) else quote(str(path))


@dataclass(frozen=True)
class Ending:
    """The folder of a sweep that has ended, and the notices that the caller should see."""

    folder: Path
    notices: tuple[str, ...]


class SweepProcess:
    """The object that the child process of `runner.run` serves. SIGTERM acts on it like Ctrl-C."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    def run(self, call: SweepCall) -> Ending:
        from runner.sweep.progress import NoticeCollector, StatusLine
        from runner.sweep.run import SweepStopped

        self._watchdog.expect("sweep")
        line = StatusLine(StatusSender(call.status_folder).send) if call.status_folder else None
        listener = line or NoticeCollector()
        with warnings.catch_warnings(record=True) as caught:
            try:
                outcome = _start(call, listener)
            except SweepStopped as error:
                place = f"What was measured is in {error.ending.folder.path.absolute()}."
                raise UserError("\n".join([*listener.notices, str(error), place])) from None
            except OSError as error:
                raise UserError(str(error)) from None
        if line:
            line.ended(outcome.results, outcome.folder, outcome.interrupted)
        # The runner warns of a key that has no effect, for example. Libraries use other categories.
        warned = (str(one.message) for one in caught if one.category is UserWarning)
        notices = dict.fromkeys([*warned, *listener.notices])
        return Ending(outcome.folder.path.absolute(), tuple(notices))


def _start(call: SweepCall, listener: "ProgressListener") -> "SweepOutcome":
    from runner import dispatch
    from runner.sweep.folder import new_identifier

    words = call.words(call.kernel_files)
    request, search = _request(call, words)
    if not call.kernel_files:
        return dispatch.start(request, _command(call, words), listener, search)
    # The plan must name the kernels' files where they stay, which is inside the sweep's folder. The
    # first request is only there to say where that folder is.
    identifier = new_identifier("+".join(Path(str(k).strip("'")).stem for k in call.kernels))
    out = request.config["out"]
    folder = SweepFolder(Path(out or RESULTS / identifier).expanduser())
    with _moved_into(folder, call.kernel_files) as kernel_files:
        words = call.words(kernel_files)
        # This request would warn that the folder is in use, and choose another.
        with warnings.catch_warnings(action="ignore"):
            request, search = _request(call, words)
        request.config["out"] = out
        return dispatch.start(request, _command(call, words), listener, search, identifier)


def _request(call: SweepCall, words: list[str]) -> "tuple[Request, Search | None]":
    if not call.is_search:
        from runner.plan.request import Request

        return Request(words, call.config_dir), None
    from runner.tuning.options import search_request, split_options
    from runner.tuning.tuner import Tuner

    options, overrides = split_options(words)
    return search_request(overrides, options, call.config_dir), Tuner(options).run


def _command(call: SweepCall, words: list[str]) -> str:
    """Return the command line that does the same as the call, to be saved with the sweep."""
    verb = ["tune"] if call.is_search else []
    flags = ["--config-dir", str(call.config_dir)] if call.config_dir else []
    return command(*verb, *map(redact, words), *flags)


@contextmanager
def _moved_into(folder: SweepFolder, kernel_files: Path) -> Iterator[Path]:
    """Move the kernels' files into a new sweep's folder. Undo that if the sweep never begins."""
    folder.refuse_if_used()
    target, existed = folder.path / FROM_PYTHON, folder.path.exists()
    try:
        target.mkdir(parents=True)
    except FileExistsError:
        raise UserError(f"{folder.path} is not an empty folder. Choose another `out`.") from None
    try:
        for kernel in kernel_files.iterdir():
            shutil.move(kernel, target)
        yield target
    except UserError as error:
        if (folder.path / "sweep.json").exists():
            raise
        # The user wrote a dict, and the file that the message names is about to be removed.
        manifest = rf"{re.escape(str(target.resolve()))}/([^/]+)/\1\.yaml"
        raise UserError(re.sub(manifest, r"kernel \1", str(error))) from None
    finally:
        if not (folder.path / "sweep.json").exists():
            shutil.rmtree(target)
            if not existed:
                with suppress(OSError):
                    folder.path.rmdir()
