"""Run one sweep in a child process, while this process shows its progress and handles Ctrl-C."""

import math
import tempfile
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from runner.api.manifests import write_manifest
from runner.api.progress import open_display
from runner.api_process import Ending, SweepCall, SweepProcess
from runner.errors import UserError
from runner.invocation import command
from runner.process.child import ChildFailed, ChildProcess, DeadlineReached, Reply
from runner.process.status_pipe import StatusReceiver
from runner.results.folder import FROM_PYTHON
from runner.tracking.passwords import scrub

# After Ctrl-C, the sweep gets this long to end. Cancelling a Slurm job can take most of a minute.
_INTERRUPT_GRACE_S = 60.0
_USER_FRAME = 4  # A warning points at the line that called `runner.run`.


def run_in_child(
    call: SweepCall, kernels: Sequence[str | Mapping[str, Any]], progress: bool
) -> Path:
    """Run a sweep to its end, issue its notices as warnings, and return its folder.

    `kernels` is the `kernel` axis if that has a manifest as a dict, and otherwise empty.
    """
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="opencl-runner-")))
        child = stack.enter_context(closing(ChildProcess(SweepProcess)))
        if kernels:
            call = _with_kernels(call, kernels, scratch / FROM_PYTHON)
        receiver = None
        if display := stack.enter_context(open_display(progress)):
            receiver = stack.enter_context(closing(StatusReceiver(scratch, display)))
            call = replace(call, status_folder=scratch)
            display(0, "starting")
        reply = child.send(child.remote.run, call)
        try:
            ending = _wait(reply, receiver)
        except KeyboardInterrupt:
            child.interrupt()
            with suppress(ChildFailed, DeadlineReached, UserError):
                ending = _wait(reply, receiver, time.monotonic() + _INTERRUPT_GRACE_S)
                stack.close()
                _warn([*ending.notices, _interruption(ending.folder)])
            raise
        except UserError as error:
            raise UserError(scrub(str(error))) from None
        except ChildFailed as error:
            raise RuntimeError(scrub(f"The sweep's process failed: {error}")) from None
    _warn(ending.notices)
    return ending.folder


def _with_kernels(
    call: SweepCall, kernels: Sequence[str | Mapping[str, Any]], folder: Path
) -> SweepCall:
    written = (one if isinstance(one, str) else write_manifest(one, folder) for one in kernels)
    return replace(call, kernels=tuple(written), kernel_files=folder)


def _wait(reply: Reply[Ending], receiver: StatusReceiver | None, until: float = math.inf) -> Ending:
    """Show each line of status until the child has replied, and then return its reply."""
    child = reply.child
    while receiver and not (child.has_reply() or child.is_lost() or time.monotonic() > until):
        if receiver.fileno() in wait([child.fileno(), receiver.fileno()], child.poll_s):
            receiver.receive()
    return reply.wait(until)


def _interruption(folder: Path) -> str:
    return (
        f"Interrupted. What was measured is in {folder}. Read it with "
        f"runner.load({str(folder)!r}), or continue with `{command('resume', folder)}`."
    )


def _warn(notices: Sequence[str]) -> None:
    for notice in notices:
        warnings.warn(notice, stacklevel=_USER_FRAME)
