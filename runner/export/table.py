"""Read a sweep as a table of rows, and write that table as CSV, JSON or Parquet."""

import csv
import json
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from runner.analysis.baseline import with_speedups
from runner.analysis.findings.diagnosis import diagnose
from runner.analysis.problems import Problems
from runner.results import columns
from runner.results.folder import SweepFolder

if TYPE_CHECKING:
    import pandas as pd

# These columns tell apart the rows of different sweeps. All of them hold text.
ORIGIN = ("sweep", "label", "git_commit", "source_hash", "finished_at")

# A spreadsheet runs a cell as a formula if its text starts like this.
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


class Table:
    """All results of one sweep with their findings, in memory. Iteration yields one row each."""

    def __init__(self, folder: SweepFolder) -> None:
        self.folder = folder
        self.sweep = folder.describe()
        self.problems = Problems(self.sweep, folder)
        diagnosed = diagnose(folder.reader(self.sweep), self.sweep, keep_samples=True)
        self.diagnosed = with_speedups(diagnosed, self.problems)

    @cached_property
    def columns(self) -> list[str]:
        return [*columns.columns_of([result for result, _ in self.diagnosed]), *ORIGIN]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for result, findings in self.diagnosed:
            row = columns.as_row(result, (finding.code for finding in findings))
            row["host"] = self.sweep.host_of(result)
            row["sweep"] = self.sweep.id
            row["label"] = self.sweep.label
            row["git_commit"] = self.sweep.provenance.get("git_commit")
            row["source_hash"] = result.source_hash
            finished = datetime.fromtimestamp(result.finished_at, UTC)
            row["finished_at"] = finished.isoformat(timespec="microseconds")
            yield row

    def frame(self) -> "pd.DataFrame":
        import pandas as pd  # pandas is slow to import, and most commands do not need it.

        frame = pd.DataFrame(list(self), columns=self.columns)
        frame.attrs["folder"] = str(self.folder.path.absolute())
        types = dict.fromkeys(columns.NUMBERS, "float64") | dict.fromkeys(columns.INTEGERS, "int64")
        return frame.astype(types | {"verified": "bool"})


def write_csv(table: Table, file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(table.columns)
    writer.writerows([_cell(row.get(name)) for name in table.columns] for row in table)


def write_json(table: Table, file: TextIO) -> None:
    """Write a JSON array of objects, with one row on each line."""
    file.write("[")
    for index, row in enumerate(table):
        record = {name: json_value(row.get(name)) for name in table.columns}
        file.write((",\n" if index else "\n") + json.dumps(record))
    file.write("\n]\n")


def json_value(value: object) -> object:
    """Replace infinity, which JSON lacks, by text. An output with a NaN has an infinite error."""
    return "Infinity" if value == math.inf else value


def write_parquet(table: Table, path: Path) -> None:
    """Write a Parquet file.

    A Parquet column has one type, so a column that mixes text and numbers (`auto` and 16) is
    written as text. So is a column with an integer that does not fit in 64 bits, such as a seed.
    """
    frame = table.frame()
    frame.attrs.clear()
    for name in frame.columns[frame.dtypes == "object"]:
        values = frame[name].dropna()
        mixed = len({isinstance(value, str) for value in values}) > 1
        if mixed or any(isinstance(value, int) and abs(value) >= 2**63 for value in values):
            frame[name] = frame[name].map(str, na_action="ignore")
    # The file is opened here, because pandas would treat some file names as URLs.
    with path.open("wb") as file:
        frame.to_parquet(file, index=False)


def _cell(value: object) -> object:
    """Format one CSV cell. Text that a spreadsheet would run as a formula gets a leading quote."""
    if isinstance(value, list):
        return json.dumps(value)
    if isinstance(value, str):
        text = _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", value)
        return f"'{text}" if _FORMULA.match(text) else text
    return value
