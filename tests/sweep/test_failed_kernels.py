"""Each new worker is told which kernels have already given a wrong result in the sweep."""

from kit import RIGHT, write_kernel

from runner import dispatch
from runner.config.overrides import parse_overrides
from runner.plan.request import Request
from runner.process.child import ChildProcess
from runner.results.folder import SweepFolder
from runner.sweep.progress import ProgressListener


def test_workers_are_told_after_a_restart_in_a_later_round_and_on_resume(
    cli, tmp_path, monkeypatch
):
    told, send = [], ChildProcess.send

    def record(child, method, *arguments):
        if method.name == "prepare":
            told.append(arguments[1].failed_kernels)
        return send(child, method, *arguments)

    def search(scheduler, folder):
        good, bad = scheduler.plan.points("cpu")
        with scheduler.supervise("cpu") as supervisor:
            scheduler.measure(supervisor, good, 0)
            scheduler.measure(supervisor, bad, 0)
            supervisor.stop()
            supervisor.start()
        scheduler.run_round(1)

    monkeypatch.setattr(ChildProcess, "send", record)
    monkeypatch.chdir(tmp_path)
    write_kernel(tmp_path, RIGHT, name="good")
    write_kernel(tmp_path, "if (i < n) y[i] = 3 * x[i];", name="bad")
    request = Request([*cli.quick(), "kernel=good.yaml,bad.yaml", "rounds=3"])
    dispatch.start(request, "", ProgressListener(), search)
    assert told == [set(), {"bad"}, {"bad"}]
    dispatch.resume(SweepFolder(tmp_path / "sweep"), parse_overrides([]), ProgressListener())
    assert told[3:] == [{"bad"}]
