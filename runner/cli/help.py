"""Write the text of `--help`, of each verb's `--help`, and of `--hydra-help`."""

import textwrap
from collections.abc import Mapping

from runner import locations
from runner.cli.keys import FLAGS, HYDRA_FLAGS, KEYS, SHORT_FLAGS
from runner.cli.usage import SWEEP, VERBS, Paths, Verb
from runner.invocation import command

# This repeats the default in conf/config.yaml, so that --help does not have to read that file.
DEFAULT_KERNEL = "matmul"
_WIDTH = 100
_AXES = (
    "variant",
    "size",
    "dims.NAME",
    "local_size",
    "params.NAME",
    "kernel.FIELD",
    "dtype",
    "seed",
    "timing",
    "iterations",
    "warmup",
    "cache",
    "host_memory",
    "device",
)

_OVERVIEW = """\
Benchmark OpenCL kernels: sweep a grid, verify every point, log it to MLflow.

Usage
{verbs}
  `latest` stands for the newest sweep. `{program} VERB --help` explains a verb.

Examples
  {program} kernel=matmul 'size=range(128,8193)' budget=5m
  {program} kernel=matmul variant=naive,tiled size=pow2:64:512 local_size=8x8,16x16
  {program} kernel=path/to/saxpy.yaml size=1M timing=kernel,system

Axes (commas sweep; the default is first)
{axes}

For the whole sweep (`{program} run --help` explains each)
{experiments}
  rounds=1  baseline=none|numpy|VARIANT  energy=false  timeout=60s  budget=none|10m
  label=TEXT  out=DIR  timing.precision=0.01  timing.time_cap=0.5s
  tracking=mlflow|none  tracking.uri=URI  tracking.experiment=NAME

On a cluster (`resume` takes these too)
  hydra/launcher=submitit_slurm|submitit_local|joblib  tasks=auto|N
  hydra.launcher.partition=NAME  hydra.launcher.gres=gpu:1  hydra.launcher.timeout_min=60

Options
  --cfg job         print the composed configuration, and run nothing
  --config-dir DIR  take configs from DIR first; with a sweep's folder, run its config.yaml again
  --hydra-help      Hydra's other flags and keys; -m is never needed
  -sc install=bash  print the script for Tab completion, also for zsh and fish
  --version

Exit status: 0 measured; 1 a point failed, none was measured, or compare, check or audit found a
fault; 2 bad input; 130 interrupted.

The manual is in {docs}"""

_HYDRA = """\
The runner composes its config with Hydra, and takes Hydra's flags and keys as follows.

Flags
{flags}

Keys
{keys}
  Hydra's other keys, such as hydra.job.chdir and hydra.verbose, get a warning that says why they
  have no effect.

Tab completion
  bash  eval "$({program} -sc install=bash)"
  zsh   eval "$({program} -sc install=zsh)"
  fish  {program} -sc install=fish | source

More is in {page}"""


def overview() -> str:
    verbs = {"": SWEEP, **VERBS}
    calls = {f"{command()} {name} {verb.arguments}": verb.summary for name, verb in verbs.items()}
    kernels = dict.fromkeys([DEFAULT_KERNEL, *locations.yaml_files(locations.CONF / "kernel")])
    axes = {"kernel": f"{', '.join(kernels)}, or a manifest's path"}
    experiments = ", ".join(locations.yaml_files(locations.EXPERIMENTS))
    return _OVERVIEW.format(
        verbs=_columns({" ".join(call.split()): summary for call, summary in calls.items()}),
        program=command(),
        axes=_columns(axes | {key: KEYS[key].meaning for key in _AXES}),
        experiments=_columns({"experiment": f"{experiments}, or a file's path"}),
        docs=locations.DOCS,
    )


def verb_help(name: str, verb: Verb) -> str:
    call = command(name)
    flags = {
        f"--{flag} {FLAGS[flag].value}": FLAGS[flag].meaning.format(formats=", ".join(verb.formats))
        for flag in verb.flags
    }
    if verb.composes:
        flags |= _hydra_flags("cfg", "config-dir", "config-name")
    description = verb.description
    if verb.paths is Paths.SWEEPS and "[DIR]" not in verb.arguments:
        description += " The folder `latest` is the newest sweep under results/."
    statuses = filter(None, [verb.statuses, "2 bad input", "130 interrupted"])
    sections = {
        "Usage": f"  {call} {verb.arguments}".rstrip(),
        "Examples": "\n".join(f"  {call} {example}".rstrip() for example in verb.examples),
        "Keys": _columns({key: _meaning(key) for key in verb.keys}),
        "Options": _columns(flags),
    }
    paragraphs = [
        textwrap.fill(description, _WIDTH),
        *(f"{title}\n{text}" for title, text in sections.items() if text),
        textwrap.fill(f"Exit status: {'; '.join(statuses)}.", _WIDTH),
        f"More is in {locations.DOCS / verb.page}",
    ]
    return "\n\n".join(paragraphs)


def hydra_help() -> str:
    switches = {
        "--resolve": "with --cfg, also resolve the section hydra; the rest is always resolved",
        "-m, --multirun": "prefer hydra.sweep.dir to hydra.run.dir; commas sweep without it",
        "-r, --run": "prefer hydra.run.dir, which is the default",
    }
    return _HYDRA.format(
        flags=_columns(_hydra_flags(*HYDRA_FLAGS) | switches),
        keys=_columns({key: KEYS[key].meaning for key in KEYS if key.startswith("hydra")}),
        program=command(),
        page=locations.DOCS / "command-line.md",
    )


def _hydra_flags(*names: str) -> dict[str, str]:
    return {
        f"{SHORT_FLAGS[name]}, --{name} {HYDRA_FLAGS[name].value}": HYDRA_FLAGS[name].meaning
        for name in names
    }


def _meaning(key: str) -> str:
    if key in KEYS:
        return KEYS[key].meaning
    return f"the manifest's field `{key.removeprefix('kernel.')}`"


def _columns(rows: Mapping[str, str]) -> str:
    """Align the rows in two columns, and wrap the second one."""
    width = max(map(len, rows), default=0)
    lines = (
        textwrap.fill(
            text,
            _WIDTH,
            initial_indent=f"  {name:<{width}}  ",
            subsequent_indent=" " * (width + 4),
            break_on_hyphens=False,
        )
        for name, text in rows.items()
    )
    return "\n".join(lines)
