"""Sweep folders made of literal results, for tests of what reads them."""

from contextlib import closing
from dataclasses import replace

from kit import GPU, ROOT, result

from runner.plan import stored
from runner.plan.plan import Plan
from runner.plan.settings import Settings
from runner.results.folder import SweepFolder, SweepInfo
from runner.results.result import Result

# Markup of HTML, plotly.js, Markdown, Rich, Jinja, a spreadsheet and an MLflow query.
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
    """As `kit.result`, with an id that tells any two points apart."""
    axes = {name: value for name, value in changes.items() if name not in ("round", "verified")}
    identity = {"point_id": f"{size}{sorted(axes.items())}", "finished_at": 1735732800.0}
    return result(size, time_s, **identity | changes)


def rounds(times_s, size=4096, **changes):
    return [measured(size, time_s, round=index, **changes) for index, time_s in enumerate(times_s)]


def unmeasured(status, reason="It went wrong.", size=4096, **changes):
    """A failed or a skipped result, which has no times."""
    whole = measured(size, **changes)
    names = list(Result.__dataclass_fields__)
    point = {name: getattr(whole, name) for name in names[: names.index("status")]}
    return Result(**point, status=status, reason=reason, finished_at=whole.finished_at)
