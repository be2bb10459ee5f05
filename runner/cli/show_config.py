"""The flag `--cfg`, which prints a command's composed config and runs nothing."""

from argparse import Namespace
from typing import Any

from runner.cli.display.terminal import Terminal
from runner.config.compose import to_plain, to_yaml
from runner.errors import UserError, unknown
from runner.plan.request import Request
from runner.tracking.passwords import redact


def show_config(options: Namespace) -> int:
    request = Request(options.words, options.config_dir)
    shown: Any = {} if options.cfg == "hydra" else dict(request.config)
    if options.cfg != "job":
        hydra = request.composer.compose(request.hydra_arguments).hydra
        shown["hydra"] = to_plain(hydra, options.resolve)
    for name in options.package.split(".") if options.package not in (None, "_global_") else ():
        parts = shown if isinstance(shown, dict) else {}
        if name not in parts:
            raise UserError(f"--package {options.package}: {unknown('key', name, parts)}")
        shown = parts[name]
    Terminal().say(to_yaml(_without_passwords(shown)).rstrip().removesuffix("\n..."))
    return 0


def _without_passwords(value: Any) -> Any:
    """Hide the passwords in every string of a config.

    This is done before the config becomes YAML, which may split a long URI over several lines.
    """
    if isinstance(value, dict):
        return {key: _without_passwords(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_passwords(item) for item in value]
    return redact(value) if isinstance(value, str) else value
