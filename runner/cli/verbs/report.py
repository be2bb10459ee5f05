"""The `report` verb, which writes the HTML report of one sweep or of several."""

import sys
from argparse import Namespace

from runner.cli.arguments import folders, output_path, warn_of_extension
from runner.cli.display.terminal import Terminal
from runner.errors import UserError
from runner.invocation import command
from runner.report.page import read_sweeps, render, write_report
from runner.startup import collect_garbage_rarely


def report(options: Namespace) -> int:
    if not options.words:
        raise UserError(f"report takes one sweep's folder or more: {command()} report DIR...")
    collect_garbage_rarely()
    sweeps = folders(options.words)
    output = output_path(options, sweeps)
    if options.output == "-":
        sys.stdout.buffer.write(render(read_sweeps(sweeps)))
        return 0
    if output is None:
        output = write_report(sweeps)
    else:
        if output.suffix.lower() not in ("", ".html", ".htm"):
            remedy = "Name it with .html. A browser can print it to PDF, or save a chart as SVG."
            warn_of_extension(options.output, "HTML", remedy)
        # The path may be a link or a device, so the file is written to, and not replaced.
        output.write_bytes(render(read_sweeps(sweeps)))
    Terminal().say(str(output), "bold", "Report  ")
    return 0
