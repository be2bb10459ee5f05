"""Find compute-sanitizer or ncu, and run a `CardLauncher` under it."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from runner.process.child import ChildProcess
from runner.process.watchdog import Watchdog
from runner.results.device import Device

if TYPE_CHECKING:
    from runner.check.cuda_worker import CardLauncher

FINISH_S = 60.0  # A tool gets this long to write its results after the last launch.


def find_tool(name: str) -> str | None:
    """Look for a program on PATH, and then in the toolkit, whose folder is often not on PATH."""
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return shutil.which(name) or shutil.which(name, path=f"{toolkit}/bin")


def create_launcher(watchdog: Watchdog) -> "CardLauncher":
    """Runs in the child process. The import is local because the parent must load no driver."""
    from runner.check.cuda_worker import CardLauncher

    return CardLauncher(watchdog)


@contextmanager
def start_under(
    tool: Sequence[str], card: Device, timeout_s: float, variables: Mapping[str, str] | None = None
) -> Iterator["CardLauncher"]:
    """Yield a launcher whose process runs under the command `tool`, with these variables.

    When the block has ended without an error, the tool has written its files.
    """
    settings = [f"{name}={value}" for name, value in (variables or {}).items()]
    with closing(ChildProcess(create_launcher, ["env", *settings, *tool])) as child:
        child.remote.open(card.hardware, timeout_s)
        yield child.remote
        child.finish(FINISH_S)
