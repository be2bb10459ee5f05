"""Parse the command line, run the verb, and turn errors and interrupts into exit statuses."""

import pkgutil
import signal
import sys
import warnings
from argparse import Namespace

from runner.cli import streams
from runner.cli.help import hydra_help, overview, verb_help
from runner.cli.options import apply_verb, parse_options, take_verb
from runner.cli.usage import SHOW_CONFIG, SWEEP, VERBS
from runner.errors import UserError, unknown
from runner.startup import importing
from runner.tracking.passwords import scrub

# The exit statuses for bad input and for Ctrl-C.
REFUSED = 2
INTERRUPTED = 130


def _dispatch(arguments: list[str]) -> int:
    # Each module that only one branch needs is imported there, so that --help and Tab stay fast.
    options = parse_options(arguments)
    if options.help or options.words[:1] == ["help"]:
        print(_help(options.words))
    elif options.hydra_help:
        print(hydra_help())
    elif options.version:
        from importlib import metadata

        print(f"opencl-runner {metadata.version('opencl-runner')}")
    elif options.shell_completion:
        from runner.cli.completion.shells import shell_completion

        shell_completion(options.words)
    else:
        name, verb = take_verb(options)
        apply_verb(name, verb, options)
        if verb is not SWEEP or options.cfg:
            return _run(SHOW_CONFIG if options.cfg else verb.target, options)
        from runner.devices.selection import early_worker

        with early_worker():
            return _run(verb.target, options)
    return 0


def _run(target: str, options: Namespace) -> int:
    with importing():
        function = pkgutil.resolve_name(target)
    return int(function(options))


def _help(words: list[str]) -> str:
    """Return the help of the verb in `words`, or the overview if they have none."""
    verbs = {"run": SWEEP, **VERBS}
    name = next((word for word in words if word != "help"), "=")
    if name in verbs:
        return verb_help(name, verbs[name])
    if "=" not in name:
        warnings.warn(unknown("verb", name, VERBS), stacklevel=1)
    return overview()


def main() -> int:
    """Run the command in `sys.argv`, and return its exit status."""
    streams.open_missing()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    warnings.formatwarning = lambda message, *_, **__: scrub(f"Warning: {message}\n")
    try:
        status = _dispatch(sys.argv[1:])
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        streams.complain("Interrupted.")
        return INTERRUPTED
    except BrokenPipeError:  # The reader of our output has exited, as `head` does.
        streams.discard(sys.stdout)
        return INTERRUPTED
    except (UserError, OSError) as error:
        streams.complain(scrub(f"Error: {error}"))
        return REFUSED
    finally:
        streams.FailSafeStream(sys.stderr).flush()  # A warning may still be in the buffer.
