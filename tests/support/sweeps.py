"""Write sweep folders from literal results, for tests of the code that reads them."""

from contextlib import closing
from dataclasses import replace

from kit import GPU, ROOT, result

from runner.plan import stored
from runner.plan.plan import Plan
from runner.plan.settings import Settings
from runner.results.folder import SweepFolder, SweepInfo
from runner.results.result import Result

# This text has special meaning in HTML, plotly.js, Markdown, Rich, Jinja, a spreadsheet and an
# MLflow query. Tests use it as a name, to check that each of those escapes it.
MARKUP = '=1+1 </script><img src=x onerror="window.hit=1"><b>b</b> [red]\'|*a*[l](u) {{7*7}} ```'


def write_sweep(path, results, device=GPU, **changes):
    settings = Settings(1, False, 0, 60, None, None, "matmul")
    description = SweepInfo(
        id=f"20250101-120000-{path.name}",
        name="matmul",
        created="2025-01-01T12:00:00+00:00",
        command="python -m runner kernel=matmul",
        devices={"auto": device},
        provenance={"host": "test-host"},
        plan=stored.store(Plan("matmul", (), {}, settings, {})),
    )
    folder = SweepFolder(path)
    sources = {"matmul/naive.cl": ROOT / "kernels" / "matmul" / "naive.cl"}
    folder.create(replace(description, **changes), "seed: 0\n", sources)
    append(folder, results)
    return folder


def append(folder, results):
    with closing(folder.writer()) as journal:
        for each in results:
            journal.append(each)


def measured(size=4096, time_s=0.01, **changes):
    """Return an `ok` result like `kit.result`, with a `point_id` that is unique to its point."""
    axes = {name: value for name, value in changes.items() if name not in ("round", "verified")}
    identity = {"point_id": f"{size}{sorted(axes.items())}", "finished_at": 1735732800.0}
    return result(size, time_s, **identity | changes)


def rounds(times_s, size=4096, **changes):
    return [measured(size, time_s, round=index, **changes) for index, time_s in enumerate(times_s)]


def unmeasured(status, reason="It went wrong.", size=4096, **changes):
    """Return a failed or a skipped result, which has no times."""
    template = measured(size, **changes)
    names = list(Result.__dataclass_fields__)
    point = {name: getattr(template, name) for name in names[: names.index("status")]}
    return Result(**point, status=status, reason=reason, finished_at=template.finished_at)
