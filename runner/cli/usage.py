"""Declare each verb: what runs it, the arguments, keys and flags that it takes, and its help.

The checks of a command, `--help` and shell completion all read this one table. Verbs are named by
"module:function" strings, so that none of those has to import them.
"""

from dataclasses import dataclass
from enum import Enum, auto

from runner.cli.keys import KEYS


class Paths(Enum):
    """What a verb's arguments without `=` name."""

    NONE = auto()
    SWEEPS = auto()
    SOURCES = auto()


@dataclass(frozen=True)
class Verb:
    """One verb of the command line."""

    # "module:function". The function takes the parsed options and returns the exit status.
    target: str
    arguments: str
    summary: str  # This is the verb's line in the main `--help`.
    description: str
    examples: tuple[str, ...]
    statuses: str  # This explains the exit statuses 0 and 1.
    page: str  # This is the verb's page in docs/.
    paths: Paths = Paths.NONE
    # The flags that this verb accepts. The verb gets each flag's value as text, or as None.
    flags: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()  # The values of `--format`.
    keys: tuple[str, ...] = ()  # The keys that have an effect on this verb.
    # If this is set, the verb accepts a sweep's other keys with a warning, which begins with this
    # reason. Otherwise they are refused.
    ignores_because: str | None = None
    # Whether the verb composes a config, so that `--config-dir` and `--cfg` apply to it.
    composes: bool = False


TUNING_KEYS = ("trials", "objective")
SWEEP_KEYS = tuple(key for key in KEYS if key not in TUNING_KEYS)
_LAUNCHER_KEYS = ("hydra/launcher", "hydra.launcher.NAME", "tasks")
_STORE_KEYS = ("tracking.uri", "tracking.experiment")
_ENVIRONMENT = "hydra.job.env_set.NAME"
# These keys say what to launch, and the next ones how to time it.
_POINT_KEYS = (
    "experiment",
    "kernel",
    "kernel.FIELD",
    "variant",
    "size",
    "dims.NAME",
    "local_size",
    "params.NAME",
    "dtype",
    "seed",
)
_TIMING_AXES = ("timing", "iterations", "warmup", "cache", "host_memory")
_TABLE_FORMATS = ("table", "markdown", "json")
_SWEEP_STATUSES = "0 every point is ok or skipped; 1 a point failed, or none was measured"

SHOW_CONFIG = "runner.cli.show_config:show_config"  # This runs if the command has --cfg.

# This runs if the command has no verb, or the verb `run`.
SWEEP = Verb(
    target="runner.cli.verbs.run:run",
    arguments="KEY=VALUE...",
    summary="run a sweep",
    description="Measure every combination of the keys' values, verify each output, and log the "
    "results to a new folder and to MLflow. Commas sweep. The word `run` can be left out.",
    examples=(
        "kernel=matmul variant=naive,tiled size=pow2:64:512 local_size=8x8,16x16",
        "kernel=path/to/saxpy.yaml size=1M timing=kernel,system",
        "--config-dir results/NAME rounds=3",
    ),
    statuses=_SWEEP_STATUSES,
    page="configuration.md",
    keys=SWEEP_KEYS,
    composes=True,
)

VERBS = {
    "plan": Verb(
        target="runner.cli.verbs.plan:plan",
        arguments="KEY=VALUE...",
        summary="count the points, and run none",
        description="Show the grids that a sweep with these keys would measure.",
        examples=("kernel=transpose variant=naive,padded size=pow2:256:2k",),
        statuses="0 the sweep can be planned",
        page="configuration.md",
        keys=(*_POINT_KEYS, *_TIMING_AXES, "device", "rounds", "baseline", "hydra/launcher"),
        ignores_because="plan only counts the points",
        composes=True,
    ),
    "devices": Verb(
        target="runner.cli.verbs.devices:devices",
        arguments="",
        summary="list devices, their limits and ceilings",
        description="List every device with its id and limits, and measure its ceilings.",
        examples=("",),
        statuses="0 a device works",
        page="drivers.md",
    ),
    "list": Verb(
        target="runner.cli.verbs.history:list_sweeps",
        arguments="[DIR]",
        summary="list the sweeps under results/",
        description="List the sweeps under results/, or under DIR.",
        examples=("", "--limit 10", "--format json"),
        statuses="0 listed",
        page="history.md",
        paths=Paths.SWEEPS,
        flags=("limit", "format", "output"),
        formats=_TABLE_FORMATS,
    ),
    "resume": Verb(
        target="runner.cli.verbs.run:resume",
        arguments="DIR [KEY=VALUE...]",
        summary="measure what a sweep or a tune is missing",
        description="Continue a sweep or a tune in its own folder. Its kernels and devices must "
        "not have changed. --config-dir serves only the launcher's settings.",
        examples=("latest", "results/NAME budget=1h"),
        statuses=_SWEEP_STATUSES,
        page="results.md",
        paths=Paths.SWEEPS,
        keys=("budget", "timeout", *_STORE_KEYS, *_LAUNCHER_KEYS, "trials"),
    ),
    "rerun": Verb(
        target="runner.cli.verbs.run:rerun",
        arguments="DIR [KEY=VALUE...]",
        summary="run a sweep again from its saved sources",
        description="Measure a sweep's points again, into a new folder, from the copies of the "
        "kernels in its folder. A key replaces the value that the sweep had.",
        examples=("latest", "results/NAME device=cpu rounds=3"),
        statuses=_SWEEP_STATUSES,
        page="history.md",
        paths=Paths.SWEEPS,
        keys=(*(key for key in SWEEP_KEYS if key != "experiment"), "trials", "objective"),
    ),
    "history": Verb(
        target="runner.cli.verbs.history:history",
        arguments="[DIR] KEY=VALUE...",
        summary="follow points over all sweeps",
        description="Show the points that match the keys in every sweep under results/, or under "
        "DIR, with each sweep's commit and label.",
        examples=("kernel=saxpy size=1M",),
        statuses="0 shown",
        page="history.md",
        paths=Paths.SWEEPS,
        flags=("limit", "threshold", "format", "output"),
        formats=_TABLE_FORMATS,
        keys=(*_POINT_KEYS, *_TIMING_AXES, "device", "label"),
    ),
    "compare": Verb(
        target="runner.cli.verbs.compare:compare",
        arguments="[[OLD] NEW]",
        summary="find regressions; or DIR --by AXIS",
        description="Compare the points that two sweeps share. Without OLD, take the last sweep "
        "before NEW that shares points. Without NEW, take the latest sweep.",
        examples=("", "results/old results/new --threshold 5%", "latest --by variant=naive"),
        statuses="0 no regression; 1 a point got slower or began to fail",
        page="compare.md",
        paths=Paths.SWEEPS,
        flags=("by", "threshold", "format", "output"),
        formats=_TABLE_FORMATS,
    ),
    "report": Verb(
        target="runner.cli.verbs.report:report",
        arguments="DIR...",
        summary="write the HTML report of one sweep or more",
        description="Write one HTML page for the sweeps, as report.html in the first folder or as "
        "the file that --output names.",
        examples=("latest", "results/old results/new --output both.html"),
        statuses="0 written",
        page="reports.md",
        paths=Paths.SWEEPS,
        flags=("output",),
    ),
    "export": Verb(
        target="runner.cli.verbs.export:export",
        arguments="DIR",
        summary="write the rows for other programs",
        description="Write a sweep's results, one row for each point and round, to standard output "
        "or to a file.",
        examples=("latest", "results/NAME --output results.parquet"),
        statuses="0 written",
        page="results.md",
        paths=Paths.SWEEPS,
        flags=("format", "output"),
        formats=("csv", "parquet", "json", "t4"),
    ),
    "sync": Verb(
        target="runner.cli.verbs.mlflow:sync",
        arguments="DIR [KEY=VALUE...]",
        summary="log to MLflow what it is missing",
        description="Copy to MLflow the results of a sweep that it lacks, and measure nothing.",
        examples=("latest", "results/NAME tracking.uri=sqlite:///other.db"),
        statuses="0 MLflow has every result",
        page="mlflow.md",
        paths=Paths.SWEEPS,
        keys=_STORE_KEYS,
    ),
    "ui": Verb(
        target="runner.cli.verbs.mlflow:ui",
        arguments="[--port N]",
        summary="open the results in MLflow",
        description="Serve MLflow's pages for a store, on this machine only, until Ctrl-C.",
        examples=("", "--port 5001 tracking.uri=sqlite:///other.db"),
        statuses="",
        page="mlflow.md",
        flags=("port",),
        keys=("tracking.uri",),
    ),
    "init": Verb(
        target="runner.cli.verbs.init:init",
        arguments="FILE...",
        summary="write a manifest for a kernel",
        description="Build the source files (.cl or .cu), write a first manifest beside them, and "
        "launch each kernel once to test its guesses.",
        examples=("smooth.cl", "smooth.cl params.TILE=16 kernel.options=-Iinclude"),
        statuses="0 written",
        page="tutorial.md",
        paths=Paths.SOURCES,
        keys=("device", "kernel.options", "kernel.include_dirs", "params.NAME"),
    ),
    "inspect": Verb(
        target="runner.cli.verbs.inspect:inspect",
        arguments="KEY=VALUE...",
        summary="explain one point",
        description="Measure one point and explain it. Its build log, generated code and arrays "
        "are saved in its folder.",
        examples=("kernel=matmul variant=tiled size=512",),
        statuses="0 the point is ok; 1 it failed or was skipped",
        page="inspect.md",
        keys=tuple(key for key in SWEEP_KEYS if key not in _LAUNCHER_KEYS),
        composes=True,
    ),
    "check": Verb(
        target="runner.cli.verbs.check:check",
        arguments="KEY=VALUE...",
        summary="look for races and bad accesses",
        description="Run kernels in the simulator Oclgrind, which finds data races, accesses out "
        "of bounds and divergent barriers. CUDA kernels run under compute-sanitizer. By default "
        "it checks every variant, at small sizes.",
        examples=("kernel=transpose", "kernel=matmul variant=tiled size=24 params.TILE=8"),
        statuses="0 no problem was found; 1 one was, or a point could not be checked",
        page="tuning.md",
        keys=(*_POINT_KEYS, "device", "timeout", _ENVIRONMENT),
        ignores_because="check times and saves nothing",
        composes=True,
    ),
    "audit": Verb(
        target="runner.cli.verbs.audit:audit",
        arguments="KEY=VALUE...",
        summary="try inputs chosen to break a kernel",
        description="Run kernels on the real device with awkward inputs and sizes, and verify each "
        "output. By default it audits every variant.",
        examples=("kernel=reduce", "kernel=saxpy size=1000 --input wide"),
        statuses="0 no input broke a kernel; 1 one did, or nothing was audited",
        page="verification.md",
        flags=("input",),
        keys=(*_POINT_KEYS, "device", "timeout", _ENVIRONMENT),
        ignores_because="audit times and saves nothing",
        composes=True,
    ),
    "tune": Verb(
        target="runner.cli.verbs.tune:tune",
        arguments="KEY=VALUE...",
        summary="search params and work-groups",
        description="Search for the best params and work-group size at each size. A param or a "
        "local_size that you give limits the search to those values.",
        examples=("kernel=matmul variant=tiled size=1024 trials=50", "kernel=saxpy budget=2m"),
        statuses="0 each problem has a winner; 1 one has none",
        page="tuning.md",
        keys=(*TUNING_KEYS, *(k for k in SWEEP_KEYS if k not in ("rounds", *_LAUNCHER_KEYS))),
        composes=True,
    ),
}
