"""Describe the keys and the flags of the command line, for `--help` and for shell completion.

Both must be quick, so this module imports no schema. A test holds it to `runner.config.schema`.
"""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Key:
    """One key of an override, or a family of keys such as `params.NAME`."""

    meaning: str  # This is the key's line in a verb's `--help`. A default value comes first.
    values: tuple[str, ...] = ()  # Completion offers these, besides the names that files give.


@dataclass(frozen=True)
class Flag:
    """One flag that takes a value, such as `--output FILE`."""

    value: str
    meaning: str
    values: tuple[str, ...] = ()


_INTEGERS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong")
_SWITCH = ("false", "true")

KEYS = {
    "experiment": Key("an experiment's name or path, or a sweep's config.yaml"),
    "kernel": Key("matmul, another built-in kernel, or a manifest's path"),
    "kernel.FIELD": Key("any field of the manifest, as in kernel.options=-cl-mad-enable"),
    "variant": Key("the device's default, a name, all", ("all", "default")),
    "size": Key("the manifest's, 1024, 1024x512, 4k, 1e6, 'range(128,1025,128)', pow2:256:8k"),
    "dims.NAME": Key("one dimension, written like size; the others come from size"),
    "local_size": Key("the manifest's, 64, 16x16, driver", ("driver",)),
    "params.NAME": Key("the manifest's, any value, all", ("all",)),
    "dtype": Key(
        "float, double, half, bfloat16 on CUDA, or an integer type such as int or uchar",
        ("float", "double", "half", "bfloat16", *_INTEGERS),
    ),
    "seed": Key("0, or another seed for the random inputs"),
    "timing": Key("kernel, wall, system, amortized"),
    "iterations": Key("auto, or a number of timed launches", ("auto",)),
    "warmup": Key("auto, or a number of launches", ("auto",)),
    "cache": Key("cold, warm", ("cold", "warm")),
    "host_memory": Key("pinned, pageable", ("pinned", "pageable")),
    "device": Key(
        "auto, gpu, cpu, all, part of a name, an id such as 0:1", ("auto", "gpu", "cpu", "all")
    ),
    "rounds": Key("1, or how many times to measure the grid, each in a new process"),
    "baseline": Key("none, numpy, or a variant: what `speedup` compares with", ("none", "numpy")),
    "energy": Key("false, or true to measure the energy of one launch", _SWITCH),
    "timeout": Key("60s, or another time limit for one build or launch"),
    "budget": Key("none, or a time limit for the whole command, such as 10m", ("none",)),
    "label": Key("free text that names the sweep in list, compare, reports and MLflow"),
    "out": Key("a new folder under results/, or the folder to create"),
    "hydra.run.dir": Key("like out, with interpolations such as ${now:%Y-%m-%d}"),
    "hydra.sweep.dir": Key("the same; with -m, it comes before hydra.run.dir"),
    "hydra.job.env_set.NAME": Key("an environment variable for the drivers and your functions"),
    "timing.precision": Key("0.01, or another width of interval at which iterations=auto stops"),
    "timing.time_cap": Key("0.5s, or another time after which iterations=auto stops"),
    "tracking": Key("mlflow, none"),
    "tracking.uri": Key("$MLFLOW_TRACKING_URI, or else sqlite:///mlflow.db"),
    "tracking.experiment": Key("the experiment's name in MLflow"),
    "hydra/launcher": Key(
        "basic, submitit_slurm, submitit_local, joblib",
        ("basic", "submitit_slurm", "submitit_local", "joblib"),
    ),
    "hydra.launcher.NAME": Key("a setting of the launcher, such as partition, gres or timeout_min"),
    "tasks": Key("auto, or the number of tasks that a launcher starts", ("auto",)),
    "trials": Key("100, or how many points to try for each problem"),
    "objective": Key("time, energy", ("time", "energy")),
}

# Each of these belongs to the verbs that list it.
FLAGS = {
    "by": Flag(
        "AXIS",
        "compare along that axis of one sweep; AXIS=VALUE names the baseline",
        ("variant", "local_size", "dtype", "timing", "cache", "host_memory", "device"),
    ),
    "threshold": Flag("5%", "the smallest change that counts"),
    "format": Flag("FORMAT", "{formats}"),
    "output": Flag("FILE", "write to this file"),
    "limit": Flag("N|all", "how many of the newest sweeps to show", ("all",)),
    "input": Flag("NAME", "try only this input, at the given size"),
    "port": Flag("N", "listen on this port, and not on 5000"),
}

# These are Hydra's flags that take a value. They belong to every verb that composes a config.
HYDRA_FLAGS = {
    "cfg": Flag("job|hydra|all", "print the config, and run nothing", ("job", "hydra", "all")),
    "package": Flag("KEY", "with --cfg, print only this part of the config"),
    "config-dir": Flag(
        "DIR", "take config.yaml, kernel/, experiment/, timing/, tracking/ from DIR"
    ),
    "config-path": Flag("DIR", "the same as --config-dir"),
    "config-name": Flag("NAME", "take NAME.yaml from that folder, in place of config.yaml"),
}
SHORT_FLAGS = {
    "cfg": "-c",
    "package": "-p",
    "config-dir": "-cd",
    "config-path": "-cp",
    "config-name": "-cn",
}


def is_among(key: str, keys: Iterable[str]) -> bool:
    """Return whether `keys` has `key`, or has its family, as `params.NAME` is of `params.TILE`."""
    families = (name.removesuffix("NAME").removesuffix("FIELD") for name in keys)
    return any(key.startswith(name) if name.endswith(".") else key == name for name in families)
