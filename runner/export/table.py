"""A sweep's results as rows under one header."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runner.analysis.findings.diagnosis import diagnose
from runner.results import columns as rows
from runner.results.folder import SweepFolder

if TYPE_CHECKING:
    import pandas as pd


class Table:
    def __init__(self, folder: SweepFolder) -> None:
        self.folder = folder
        self.sweep = folder.describe()
        self.diagnosed = diagnose(folder.reader(self.sweep), self.sweep, keep_samples=True)

    @cached_property
    def columns(self) -> list[str]:
        results = [result for result, _ in self.diagnosed]
        params = dict.fromkeys(name for result in results for name in result.params)
        stages = dict.fromkeys(name for result in results for name in result.stages_s or ())
        return rows.columns(params, stages)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for result, findings in self.diagnosed:
            row = rows.as_row(result, (finding.code for finding in findings))
            row["host"] = self.sweep.host_of(result)
            yield row

    def frame(self) -> "pd.DataFrame":
        import pandas as pd  # Slow to import, and most commands do without.

        frame = pd.DataFrame(list(self), columns=self.columns)
        frame.attrs["folder"] = str(self.folder.path.absolute())
        types = dict.fromkeys(rows.NUMBERS, "float64") | dict.fromkeys(rows.INTEGERS, "int64")
        return frame.astype(types | {"verified": "bool"})
