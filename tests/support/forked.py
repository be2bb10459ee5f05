"""Run the command line in a forked process, in which the runner is already imported.

Importing takes a third of a small sweep's time. So a fork server imports the runner once, and forks
for each command. The server runs no command itself, so every fork starts from the same state.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["runner.cli.main", "runner.cli.verbs.run"])


def run(arguments, cwd, timeout_s):
    """Run the command. Return its exit status, and its standard output and error as one text."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as log:
        process = _CONTEXT.Process(target=_main, args=(arguments, cwd, dict(os.environ), log.name))
        process.start()
        try:
            process.join(timeout_s)
            assert process.exitcode is not None, f"It did not end:\n{log.read()}"
        finally:
            process.kill()
        return process.exitcode, log.read()


def _main(arguments, cwd, environment, log):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.argv[1:] = arguments
    runpy.run_module("runner", run_name="__main__")
