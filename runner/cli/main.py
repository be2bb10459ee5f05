"""Parse the command line, run the verb, and turn errors and interrupts into exit statuses."""

import argparse
import difflib
import pkgutil
import signal
import sys
import warnings
from importlib import metadata
from pathlib import Path
from typing import NoReturn

from runner.cli import streams
from runner.cli.usage import RUN_SWEEP, SHOW_CONFIG, VERBS, usage
from runner.errors import UserError, unknown
from runner.invocation import command
from runner.tracking.passwords import scrub

# The exit statuses for bad input and for Ctrl-C.
REFUSED = 2
INTERRUPTED = 130

_FLAGS = dict.fromkeys(flag for verb in VERBS.values() for flag in verb.flags)


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises UserError, so that all bad input is reported in one way."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{command('--help')}`.")


def _parser() -> _Parser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("words", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--version", action="store_true")
    # Hydra's users type -m for a sweep. It is accepted and has no effect.
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-c", "--cfg", choices=("job", "hydra", "all"))
    # Hydra's --resolve has no effect either, because --cfg job always resolves interpolations.
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=lambda text: Path(text).expanduser())
    for flag in _FLAGS:
        parser.add_argument(f"--{flag}")
    return parser


def _dispatch(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    if options.help or options.words[:1] == ["help"]:
        print(usage())
        return 0
    if options.version:
        print(f"opencl-runner {metadata.version('opencl-runner')}")
        return 0
    if options.words[:1] == ["run"]:  # A sweep needs no verb, but many users type `run`.
        del options.words[0]
    target = RUN_SWEEP
    flags: tuple[str, ...] = ()
    if options.words and "=" not in options.words[0] and not options.words[0].startswith("~"):
        verb = options.words.pop(0)
        if verb not in VERBS:
            close = difflib.get_close_matches(verb, VERBS, n=1)
            hint = "" if close else f" To run a kernel, write kernel={verb}."
            raise UserError(unknown("verb", verb, VERBS) + hint)
        target, flags = VERBS[verb].target, VERBS[verb].flags
    for flag in _FLAGS:
        if flag not in flags and getattr(options, flag) is not None:
            owners = " and ".join(f"`{name}`" for name in VERBS if flag in VERBS[name].flags)
            raise UserError(f"--{flag} does not apply here. It belongs to {owners}.")
    if options.cfg:
        target = SHOW_CONFIG
    # The verb's module is imported only now, so that --help stays fast.
    return int(pkgutil.resolve_name(target)(options))


def main() -> int:
    """Run the command in `sys.argv`, and return its exit status."""
    streams.open_missing()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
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
