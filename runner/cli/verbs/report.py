"""The `report` verb, which writes the HTML report of one sweep or of several."""

from argparse import Namespace

from runner.cli.arguments import folders
from runner.cli.display.terminal import Terminal
from runner.errors import UserError
from runner.invocation import command
from runner.report.page import write_report


def report(options: Namespace) -> int:
    if not options.words:
        raise UserError(f"report takes one sweep's folder or more: {command()} report DIR...")
    Terminal().say(str(write_report(folders(options.words))), "bold", "Report  ")
    return 0
