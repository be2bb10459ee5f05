"""The `export` verb, which writes a sweep's results to other formats."""

import sys
import warnings
from argparse import Namespace

from runner.analysis import baseline
from runner.cli.arguments import chosen_format, folders, output_path, warn_of_extension
from runner.cli.display.terminal import Terminal
from runner.errors import UserError
from runner.export.t4 import write_t4
from runner.export.table import Table, write_csv, write_json, write_parquet
from runner.invocation import command
from runner.units import counted

FORMATS = {"csv": ".csv", "parquet": ".parquet", "json": ".json", "t4": ".t4"}
_TEXT_WRITERS = {"csv": write_csv, "json": write_json, "t4": write_t4}


def export(options: Namespace) -> int:
    form, sweeps = chosen_format(options, FORMATS), folders(options.words)
    if len(sweeps) != 1:
        raise UserError(f"export takes one sweep's folder: {command()} export results/NAME")
    output, table, terminal = output_path(options, sweeps), Table(sweeps[0]), Terminal()
    if output and not options.format and output.suffix.lower() not in ("", FORMATS[form]):
        remedy = f"export writes {', '.join(FORMATS.values())}. For charts, see report.html."
        warn_of_extension(options.output, form, remedy)
    if form == "parquet":
        if options.output == "-":
            raise UserError("Parquet is not text. Name a file with --output.")
        output = output or sweeps[0].path / "results.parquet"
        write_parquet(table, output)
    elif output:
        with output.open("w", encoding="utf-8", newline="") as file:
            _TEXT_WRITERS[form](table, file)
    else:
        _TEXT_WRITERS[form](table, sys.stdout)
    for note in baseline.notes([result for result, _ in table.diagnosed], table.problems):
        warnings.warn(note, stacklevel=1)
    if output:
        terminal.say(f"Wrote {counted(len(table.diagnosed), 'row')} to {output}.")
    return 0
