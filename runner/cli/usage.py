"""List the verbs, and build the text of `--help`.

Verbs are named by "module:function" strings, so that `--help` does not have to import them.
"""

from dataclasses import dataclass

from runner import locations
from runner.invocation import command


@dataclass(frozen=True)
class Verb:
    """One verb of the command line: the function that runs it, and its line in `--help`."""

    # "module:function". The function takes the parsed options and returns the exit status.
    target: str
    arguments: str
    summary: str
    # The flags that this verb accepts. The verb gets each flag's value as text, or as None.
    flags: tuple[str, ...] = ()


RUN_SWEEP = "runner.cli.verbs.run:run"  # This runs if the command has no verb.
SHOW_CONFIG = "runner.cli.verbs.plan:config"  # This runs if the command has --cfg.

VERBS = {
    "plan": Verb("runner.cli.verbs.plan:plan", "KEY=VALUE...", "count the points, and run none"),
    "devices": Verb(
        "runner.cli.verbs.devices:devices", "", "list devices, their limits and ceilings"
    ),
    "resume": Verb("runner.cli.verbs.run:resume", "DIR", "measure what a sweep is missing"),
    "sync": Verb("runner.cli.verbs.mlflow:sync", "DIR", "log to MLflow what it is missing"),
    "ui": Verb("runner.cli.verbs.mlflow:ui", "[--port N]", "open the results in MLflow", ("port",)),
    "report": Verb(
        "runner.cli.verbs.report:report",
        "DIR...",
        "write report.html in the first folder",
        ("output",),
    ),
    "list": Verb("runner.cli.verbs.history:list_sweeps", "", "list the sweeps under results/"),
    "rerun": Verb("runner.cli.verbs.run:rerun", "DIR", "run a sweep again from its saved sources"),
    "history": Verb(
        "runner.cli.verbs.history:history", "KEY=VALUE...", "follow points over all sweeps"
    ),
    "inspect": Verb("runner.cli.verbs.inspect:inspect", "KEY=VALUE...", "explain one point"),
    "compare": Verb(
        "runner.cli.verbs.compare:compare",
        "OLD NEW",
        "find regressions; or DIR --by AXIS",
        ("by", "threshold", "format", "output"),
    ),
    "export": Verb(
        "runner.cli.verbs.export:export",
        "DIR",
        "write the rows for other programs",
        ("format", "output"),
    ),
    "init": Verb("runner.cli.verbs.init:init", "FILE.cl...", "write a manifest for a kernel"),
    "check": Verb(
        "runner.cli.verbs.check:check", "KEY=VALUE...", "look for races and bad accesses"
    ),
    "audit": Verb(
        "runner.cli.verbs.audit:audit",
        "KEY=VALUE...",
        "try inputs chosen to break a kernel",
        ("input",),
    ),
    "tune": Verb(
        "runner.cli.verbs.tune:tune", "KEY=VALUE...", "search params and work-groups; trials=N"
    ),
}

# This repeats the default in conf/config.yaml, so that --help does not have to read that file.
DEFAULT_KERNEL = "matmul"

_TEXT = """\
Benchmark OpenCL kernels: sweep a grid, verify every point, log it to MLflow.

Usage
  {program} KEY=VALUE...         run a sweep
{verbs}

Examples
  {program} kernel=matmul 'size=range(128,8193)' budget=5m
  {program} kernel=matmul variant=naive,tiled size=pow2:64:512 local_size=8x8,16x16
  {program} kernel=path/to/saxpy.yaml size=1M timing=kernel,system

Axes (commas sweep; the default is first)
  kernel       {kernels}, or a manifest's path
  variant      the device's default, a name, all
  size         the manifest's, 1024, 1024x512, 4k, 1e6, 'range(128,1025,128)', pow2:256:8k
  local_size   the manifest's, 64, 16x16, driver
  params.NAME  the manifest's, any value, all
  dtype        float, double
  timing       kernel, wall, system, amortized
  iterations   auto, or a number of timed launches
  warmup       auto, or a number of launches
  cache        cold, warm
  host_memory  pinned, pageable
  device       auto, gpu, cpu, all, part of a name, an id such as 0:1

For the whole sweep
  experiment   {experiments}, or a file's path
  rounds=1  baseline=none|numpy  seed=0  timeout=60s  budget=none|10m  out=DIR
  timing.precision=0.01  timing.time_cap=0.5s  kernel.FIELD=VALUE
  tracking=mlflow|none  tracking.uri=URI  tracking.experiment=NAME

On a cluster (`resume` takes these too)
  hydra/launcher=submitit_slurm|submitit_local|joblib  tasks=auto|N
  hydra.launcher.partition=NAME  hydra.launcher.gres=gpu:1  hydra.launcher.timeout_min=60

Options
  --cfg job         print the composed configuration, and run nothing
  --config-dir DIR  take kernel/, experiment/, timing/ and tracking/ from DIR first
  --by AXIS         compare: along that axis of one sweep; AXIS=VALUE names the baseline
  --threshold 5%    compare: the smallest change that counts
  --format FORMAT   compare: table, markdown, json; export: csv, parquet, json, t4
  --output FILE     compare and export: write there, and not to standard output
  --input NAME      audit: try only this input, at the given size
  -m                accepted, and never needed
  --version

Exit status: 0 measured; 1 a point failed, none was measured, or compare, check or audit found a
fault; 2 bad input; 130 interrupted.

The manual is in {docs}"""


def usage() -> str:
    calls = {f"{name} {verb.arguments}": verb.summary for name, verb in VERBS.items()}
    kernels = dict.fromkeys([DEFAULT_KERNEL, *locations.yaml_files(locations.CONF / "kernel")])
    return _TEXT.format(
        verbs="\n".join(f"  {command()} {call:<20} {summary}" for call, summary in calls.items()),
        program=command(),
        docs=locations.DOCS,
        kernels=", ".join(kernels),
        experiments=", ".join(locations.yaml_files(locations.EXPERIMENTS)),
    )
