"""Find the words that can complete a command: verbs, flags, keys, values and folders.

This runs on every Tab. So it reads only YAML files and folders, and never Hydra or a device.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from runner.cli.keys import FLAGS, HYDRA_FLAGS, KEYS, SHORT_FLAGS, is_among
from runner.cli.usage import SWEEP, VERBS, Paths
from runner.config.names import KernelNames, group_files, kernel_names, manifest_fields

_YAML = (".yaml", ".yml")
_LONG_FLAGS = {short: f"--{name}" for name, short in SHORT_FLAGS.items()}
_FOLDER_KEYS = ("out", "hydra.run.dir", "hydra.sweep.dir", "kernel.include_dirs")
_LAUNCHER_SETTINGS = ("partition", "gres", "timeout_min", "account", "array_parallelism", "n_jobs")
_SHELL_ACTIONS = [f"{a}={s}" for a in ("install", "uninstall") for s in ("bash", "zsh", "fish")]


def candidates(before: list[str], word: str) -> list[str]:
    """Return the whole words that begin with `word`. `before` has the arguments before it.

    A candidate that ends in `=`, `.` or `/` is not finished yet.
    """
    return sorted({text for text in _Command(before).candidates(word) if text.startswith(word)})


class _Command:
    """The arguments that have been typed before the word that is being completed."""

    def __init__(self, arguments: list[str]) -> None:
        self._flags: dict[str, str] = {}
        self._words: list[str] = []
        self._open_flag: str | None = None  # This flag's value is the word being completed.
        for argument in arguments:
            flag, has_value, value = argument.partition("=")
            name = _LONG_FLAGS.get(flag, flag).removeprefix("--")
            if self._open_flag:
                self._flags[self._open_flag], self._open_flag = argument, None
            elif not argument.startswith("-"):
                self._words.append(argument)
            elif has_value or name not in FLAGS | HYDRA_FLAGS:
                self._flags[name] = value
            else:
                self._open_flag = name
        self._verb = VERBS.get("".join(self._words[:1]), SWEEP)
        pairs = (word.lstrip("+").partition("=") for word in self._words)
        self._given = {key: value for key, _, value in pairs if value}

    def candidates(self, word: str) -> Iterable[str]:
        if self._open_flag:
            return self._flag_values(self._open_flag, word)
        if self._flags.keys() & {"-sc", "shell-completion"}:
            return _SHELL_ACTIONS
        name, equals, value = word.partition("=")
        if word.startswith("-"):
            values = self._flag_values(name.removeprefix("--"), value)
            return (f"{name}={text}" for text in values) if equals else self._flag_names()
        if self._words == ["help"]:
            return ["run", *VERBS]
        if equals and is_among(key := name.lstrip("+"), self._verb.keys):
            done, comma, last = value.rpartition(",")
            values = (text for text in self._values(key, last) if text not in done.split(","))
            return (f"{name}={done}{comma}{text}" for text in values)
        return self._positional(word)

    def _positional(self, word: str) -> Iterator[str]:
        verb = self._verb
        if not self._words:
            yield from ("help", "run", *VERBS)
        if verb.paths is Paths.SWEEPS:
            yield from _sweep_folders(word)
        elif verb.paths is Paths.SOURCES:
            yield from _paths(word, (".cl", ".clcpp", ".cu", ".h"))
        if verb.arguments.startswith(("DIR", "FILE")) and len(self._words) == 1:
            return  # The path comes first.
        key = word.lstrip("+~")
        prefix = word.removesuffix(key)
        for text in self._keys(key):
            yield prefix + (text.removesuffix("=") if prefix == "~" else text)

    def _keys(self, typed: str) -> Iterator[str]:
        """Yield the verb's keys. The members of a family appear once its name has been typed."""
        for key in self._verb.keys:
            family = key.removesuffix("NAME").removesuffix("FIELD")
            if family == key:
                yield f"{key}="
            elif typed.startswith(family):
                yield from (f"{family}{member}" for member in self._members(family, typed))
            else:
                yield family

    def _members(self, family: str, typed: str) -> Iterable[str]:
        if typed.startswith("kernel.args."):
            return (f"args.{name}.{field}=" for name, field in self._names.arguments.items())
        if family == "kernel.":
            return ("args." if field == "args" else f"{field}=" for field in manifest_fields())
        if family == "hydra.launcher.":
            return (f"{name}=" for name in _LAUNCHER_SETTINGS)
        members = {"dims.": self._names.dims, "params.": list(self._names.params)}
        return (f"{name}=" for name in members.get(family, ()))

    def _values(self, key: str, typed: str) -> Iterator[str]:
        yield from KEYS[key].values if key in KEYS else ()
        if key in ("kernel", "experiment", "timing", "tracking"):
            names = group_files(key, self._config_dir)
            yield from names
            # Every folder would be offered beside the names, so paths wait until no name fits.
            if key in ("kernel", "experiment"):
                fits_a_name = any(name.startswith(typed) for name in names)
                yield from (p for p in _paths(typed, _YAML) if not (fits_a_name and p[-1] == "/"))
        elif key in ("variant", "baseline"):
            yield from self._names.variants
        elif key.startswith("params."):
            yield from ("all", *self._names.params.get(key.removeprefix("params."), ()))
        elif key in _FOLDER_KEYS:
            yield from _paths(typed, ())
        elif key == "kernel.source" or key.endswith(".init"):
            yield from _paths(typed, ("",))

    def _flag_names(self) -> list[str]:
        names = ["help", *self._verb.flags]
        if self._verb.composes:
            names += [*HYDRA_FLAGS, "multirun", "resolve"]
        if not self._words:
            names += ["version", "hydra-help", "shell-completion"]
        return [f"--{name}" for name in names]

    def _flag_values(self, name: str, typed: str) -> Iterable[str]:
        if name in ("config-dir", "config-path"):
            return _sweep_folders(typed)
        if name == "config-name":
            return (path.stem for path in (self._config_dir or Path()).glob("*.yaml"))
        if name == "output":
            return _paths(typed, ("",))
        if name == "format":
            return self._verb.formats
        if name == "input":
            from runner.workload.audit_inputs import INPUTS, USUAL  # This imports NumPy.

            return [USUAL, *INPUTS]
        flag = (FLAGS | HYDRA_FLAGS).get(name)
        return flag.values if flag else ()

    @cached_property
    def _config_dir(self) -> Path | None:
        text = self._flags.get("config-dir") or self._flags.get("config-path")
        return Path(os.path.expanduser(text)) if text else None  # noqa: PTH111 (never raises)

    @cached_property
    def _names(self) -> KernelNames:
        config, name = self._config_dir, self._flags.get("config-name")
        if name:
            config = (config or Path()) / f"{name.removesuffix('.yaml')}.yaml"
        if self._verb.arguments.startswith("DIR"):  # `rerun` has the kernel of its folder.
            config = next((Path(word) for word in self._words[1:] if "=" not in word), None)
        return kernel_names(self._given, config)


def _sweep_folders(typed: str) -> Iterator[str]:
    """Yield `latest` and the folders that begin with `typed`. A sweep's has no slash at its end."""
    yield "latest"
    for path in _paths(typed, ()):
        is_sweep = os.access(os.path.expanduser(f"{path}sweep.json"), os.F_OK)  # noqa: PTH111
        yield path.removesuffix("/") if is_sweep else path


def _paths(typed: str, endings: tuple[str, ...]) -> Iterator[str]:
    """Yield the folders that begin with `typed`, and the files that also have one of `endings`."""
    folder, slash, start = typed.rpartition("/")
    parent = os.path.expanduser(folder + slash) or "."  # noqa: PTH111 (never raises)
    with suppress(OSError), os.scandir(parent) as entries:
        for entry in entries:
            if not entry.name.startswith(start) or (entry.name.startswith(".") and not start):
                continue
            if entry.is_dir():
                yield f"{folder}{slash}{entry.name}/"
            elif entry.name.endswith(endings):
                yield f"{folder}{slash}{entry.name}"
