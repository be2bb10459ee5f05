"""The functions that `runner` exports."""

import os
from pathlib import Path

import pandas as pd

from runner.analysis.diagnosis import diagnose
from runner.results import row as rows
from runner.results.folder import SweepFolder


def load(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """A sweep's results, one row for each point and round, in the order measured.

    It works while the sweep runs. Times are in seconds, and giga is 10^9.
    """
    sweep = SweepFolder(Path(folder).expanduser())
    diagnosed = diagnose(sweep.reader(), sweep.describe(), keep_samples=True)
    params = dict.fromkeys(name for result, _ in diagnosed for name in result.params)
    records = [rows.as_row(result, (f.code for f in findings)) for result, findings in diagnosed]
    frame = pd.DataFrame(records, columns=rows.columns(params))
    types = dict.fromkeys(rows.NUMBERS, "float64") | dict.fromkeys(rows.INTEGERS, "int64")
    return frame.astype(types | {"verified": "bool"})
