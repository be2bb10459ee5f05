"""Write a table as CSV, JSON or Parquet."""

import csv
import json
import math
import re
from pathlib import Path
from typing import TextIO

from runner.export.table import Table

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")  # how a spreadsheet knows one
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def write_csv(table: Table, file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(table.columns)
    writer.writerows([_cell(row.get(name)) for name in table.columns] for row in table)


def write_json(table: Table, file: TextIO) -> None:
    """An array with a row on each line."""
    file.write("[")
    for index, row in enumerate(table):
        whole = {name: json_value(row.get(name)) for name in table.columns}
        file.write((",\n" if index else "\n") + json.dumps(whole))
    file.write("\n]\n")


def json_value(value: object) -> object:
    """JSON has no infinity, which is the error of an output that holds a NaN."""
    return "Infinity" if value == math.inf else value


def write_parquet(table: Table, path: Path) -> None:
    """A Parquet column has one type, so one that holds both `auto` and 16 becomes text.

    So does one with an integer that needs more than 64 bits, as a seed may.
    """
    frame = table.frame()
    frame.attrs.clear()
    for name in frame.columns[frame.dtypes == "object"]:
        values = frame[name].dropna()
        mixed = len({isinstance(value, str) for value in values}) > 1
        if mixed or any(isinstance(value, int) and abs(value) >= 2**63 for value in values):
            frame[name] = frame[name].map(str, na_action="ignore")
    with path.open("wb") as file:  # pandas would take some names for addresses
        frame.to_parquet(file, index=False)


def _cell(value: object) -> object:
    if isinstance(value, list):
        return json.dumps(value)
    if isinstance(value, str):
        text = _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", value)
        return f"'{text}" if _FORMULA.match(text) else text
    return value
