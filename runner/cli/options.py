"""Parse a command's flags, and check them and its keys against what its verb declares.

Nothing is ignored in silence. What cannot have an effect is refused, with the way out. If release
0.1.0 accepted it, it gets a warning instead.
"""

import argparse
import os
import warnings
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

from runner.cli.keys import FLAGS, HYDRA_FLAGS, KEYS, SHORT_FLAGS, is_among
from runner.cli.usage import SWEEP, SWEEP_KEYS, TUNING_KEYS, VERBS, Paths, Verb
from runner.errors import UserError, closest, unknown
from runner.invocation import command

SWITCHES = ("--help", "--version", "--hydra-help", "--multirun", "--run", "--resolve")
# Only a sweep's Hydra jobs use these keys. `tune` and `inspect` start no job.
_JOB_KEYS = ("hydra.output_subdir", "hydra.callbacks.NAME", "hydra/callbacks")


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises UserError, so that all bad input is reported in one way."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{command('--help')}`.")


def parse_options(arguments: list[str]) -> Namespace:
    """Return the flags, with every other argument in `words`. The verb is the first word."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("words", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--hydra-help", action="store_true")
    parser.add_argument("-sc", "--shell-completion", action="store_true")
    parser.add_argument("--resolve", action="store_true")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("-m", "--multirun", action="store_true")
    mode.add_argument("-r", "--run", action="store_true")
    parser.add_argument("-i", "--info", nargs="?", const="all")
    parser.add_argument("--experimental-rerun")
    for name, flag in HYDRA_FLAGS.items():
        parser.add_argument(SHORT_FLAGS[name], f"--{name}", choices=flag.values or None)
    for name in FLAGS:
        parser.add_argument(f"--{name}")
    options, unrecognized = parser.parse_known_intermixed_args(arguments)
    if unrecognized and not options.help:
        hint = _hint_for_flag(unrecognized[0], arguments, options)
        parser.error(f"unrecognized arguments: {' '.join(unrecognized)}{hint}")
    return options


def take_verb(options: Namespace) -> tuple[str, Verb]:
    """Remove the verb from the command's words, and return it. A sweep's verb is `run`."""
    words = options.words
    if words[:1] == ["run"]:  # A sweep needs no verb, but many users type one.
        del words[0]
    if not words or _is_override(words[0]):
        return "run", SWEEP
    name = words.pop(0)
    if name in VERBS:
        return name, VERBS[name]
    if name in KEYS:
        hint = f" To set that key, write {name}=VALUE, with no spaces."
    elif name.endswith("config.yaml") or os.access(f"{name}/config.yaml", os.F_OK):
        hint = f" To run that config again, write experiment={name}."
    else:
        hint = "" if closest(name, VERBS, cutoff=0.6) else f" To run a kernel, write kernel={name}."
    raise UserError(unknown("verb", name, VERBS) + hint)


def apply_verb(name: str, verb: Verb, options: Namespace) -> None:
    """Check the options against the verb, and put Hydra's flags in the form that verbs take.

    Afterwards `options.config_dir` is what `Request` expects, and `-m` is the key `hydra.mode`.
    """
    _check_flags(name, verb, options)
    if options.cfg and not verb.composes:
        if any(not _is_override(word) for word in options.words):
            raise UserError(
                f"--cfg does not apply to {name}. A sweep's folder has its config as config.yaml."
            )
        _warn(f"{name} has no config, so --cfg prints that of a sweep.")
        name, verb = "run", SWEEP
    _check_words(name, verb, options.words)
    options.config_dir = _config_location(name, verb, options)
    if verb.composes:
        options.words = [_with_latest_experiment(w, options.config_dir) for w in options.words]
    if options.cfg:
        options.words = [word for word in options.words if _key(word) not in TUNING_KEYS]
    else:
        _warn_of_idle_keys(name, verb, options)
    if mode := "MULTIRUN" if options.multirun else "RUN" if options.run else None:
        if "hydra.run.dir" in verb.keys:
            options.words.append(f"hydra.mode={mode}")
        elif not verb.composes:
            flag = "-m" if options.multirun else "--run"
            _warn(f"{flag} has no effect, because {name} starts no new sweep.")


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=2)


def _is_override(word: str) -> bool:
    """Whether a word is KEY=VALUE or ~KEY. A path can begin with `~/` too."""
    return "=" in word or (word.startswith("~") and not word.startswith("~/"))


def _key(word: str) -> str:
    return word.partition("=")[0].strip().lstrip("+~")


def _owners(belongs: dict[str, bool]) -> str:
    *others, last = (f"`{name}`" for name, has_it in belongs.items() if has_it)
    return f"{', '.join(others)} and {last}" if others else last


def _check_flags(name: str, verb: Verb, options: Namespace) -> None:
    for flag in FLAGS:
        if flag not in verb.flags and (value := getattr(options, flag)) is not None:
            owners = _owners({other: flag in VERBS[other].flags for other in VERBS})
            is_folder = flag == "output" and "out" in verb.keys
            hint = f" To name the sweep's folder, write out={value}." if is_folder else ""
            raise UserError(f"--{flag} does not apply here. It belongs to {owners}.{hint}")
    if options.info:
        raise UserError(
            "--info is not supported, because Hydra composes only a part of a sweep. `--cfg all` "
            "prints the config, with its search path under hydra.runtime, and `plan` the grids."
        )
    if options.experimental_rerun:
        raise UserError(f"--experimental-rerun is not supported. Use `{command('rerun', 'DIR')}`.")
    if options.package and not options.cfg:
        raise UserError("--package chooses a part of what --cfg prints. Add --cfg job.")
    if options.resolve and not options.cfg:
        _warn(f"--resolve has no effect on {name}. It applies only to --cfg.")


def _check_words(name: str, verb: Verb, words: list[str]) -> None:
    """Refuse a word that the verb cannot take. A key that may be a sweep's is left to the verb."""
    see_help = f"See `{command(name, '--help')}`."
    for word in words:
        key, value = _key(word), word.partition("=")[2]
        if verb.paths is not Paths.NONE and os.path.lexists(os.path.expanduser(word)):  # noqa: PTH111
            continue
        if not _is_override(word):
            if verb is SWEEP and word in VERBS:
                raise UserError(f"The verb comes first: {command(word)} KEY=VALUE...")
            if verb.paths is Paths.NONE and not verb.composes:
                raise UserError(f"{name} takes no folder or name, and got {word}. {see_help}")
        elif key in verb.flags:
            raise UserError(f"{key} is a flag of {name}. Write --{key} {value}.")
        elif key in TUNING_KEYS and not {*TUNING_KEYS} & {*verb.keys}:
            raise UserError(f"{key} does not apply here. It belongs to `tune`.")
        elif not verb.keys and "/" not in key.removeprefix("hydra/"):
            hint = f" Write --output {value}." if key == "out" and "output" in verb.flags else ""
            raise UserError(f"{name} takes no KEY=VALUE, and got {word}.{hint} {see_help}")


def _warn_of_idle_keys(name: str, verb: Verb, options: Namespace) -> None:
    keys = list(dict.fromkeys(map(_key, options.words)))
    if verb.ignores_because:
        known = (key for key in keys if is_among(key, SWEEP_KEYS) or key.startswith("hydra"))
        # Hydra's users write the axes under this prefix.
        known = (key for key in known if not key.startswith("hydra.sweeper.params."))
        idle = [key for key in known if not is_among(key, verb.keys)]
        reason = verb.ignores_because
    else:
        is_jobless = verb.composes and verb is not SWEEP
        idle = [key for key in keys if is_jobless and is_among(key, _JOB_KEYS)]
        reason = f"{name} starts no Hydra job"
    if idle:
        _warn(f"{reason}, so it has no use for {', '.join(idle)}.")
    # Other keys stay, since an axis may refer to them. These would get warnings about the folder.
    unused = {"hydra.run.dir", "hydra.sweep.dir"}.intersection(idle)
    options.words = [word for word in options.words if _key(word) not in unused]


def _config_location(name: str, verb: Verb, options: Namespace) -> Path | None:
    """Return the user's config folder, or the file in it that `--config-name` names."""
    given = {
        f"--{flag}": text
        for flag in ("config-dir", "config-path", "config-name")
        if (text := getattr(options, flag.replace("-", "_"))) is not None
    }
    # `resume` and `rerun` compose a config too, but they take it from the sweep's folder.
    takes_folder = verb.composes or "hydra/launcher" in verb.keys
    for flag in given:
        if not takes_folder:
            hint = " Name the store with tracking.uri=." if "tracking.uri" in verb.keys else ""
            _warn(f"{flag} has no effect, because {name} reads no config.{hint}")
        elif flag == "--config-name" and not verb.composes:
            raise UserError(f"{flag} does not apply to {name}, which uses the sweep's own config.")
    if not (given and takes_folder):
        return None
    config_name = given.pop("--config-name", None)
    folders = {flag: _config_folder(verb, flag, text) for flag, text in given.items()}
    if len({folder.resolve() for folder in folders.values()}) > 1:
        raise UserError(
            "--config-dir and --config-path name two folders, and the runner reads only one. "
            "Keep --config-dir, and name the other folder's config with experiment=FILE."
        )
    folder = next(iter(folders.values()), None)
    return _config_file(config_name, folder) if config_name else folder


def _config_folder(verb: Verb, flag: str, text: str) -> Path:
    folder = _resolved_latest(text)
    if verb.composes and not folder.exists():
        raise UserError(f"{flag}: {folder} is not a folder.")
    return folder


def _resolved_latest(text: str) -> Path:
    if Path(text).name != "latest":
        return Path(text).expanduser()
    from runner.cli.arguments import folders

    return folders([text])[0].path


def _with_latest_experiment(word: str, config_dir: Path | None) -> str:
    """Replace `experiment=latest` with the newest sweep, unless an experiment has that name."""
    if word.lstrip("+").removesuffix("/config.yaml") != "experiment=latest":
        return word
    from runner.config.names import group_files

    if "latest" in group_files("experiment", config_dir):
        return word
    return f"experiment={_resolved_latest('latest').absolute()}"


def _config_file(name: str, folder: Path | None) -> Path | None:
    stem = name.removesuffix(".yaml")
    file = (folder or Path()) / Path(f"{stem}.yaml").expanduser()
    if stem == "config" and not (folder and file.is_file()):
        return folder  # Hydra then finds the built-in config.yaml.
    if not file.is_file():
        raise UserError(
            f"--config-name {name}: there is no file {file.absolute()}. Name its folder with "
            "--config-dir DIR. A built-in experiment is run with experiment=NAME."
        )
    return file


def _hint_for_flag(flag: str, arguments: list[str], options: Namespace) -> str:
    """Suggest the key or the flag that an unknown flag, such as `--size 64`, was meant to be."""
    from runner.config.names import intended_keys, kernel_names

    name, _, value = flag.lstrip("-").partition("=")
    following = arguments[arguments.index(flag) + 1 :] if flag in arguments else []
    if not value and following and "=" not in following[0] and not following[0].startswith("--"):
        value = following[0]
    flags = [*SWITCHES, "--shell-completion", *(f"--{each}" for each in (*FLAGS, *HYDRA_FLAGS))]
    close = closest(name, (each.removeprefix("--") for each in flags), cutoff=0.8)
    if close and name not in KEYS:
        return f". Did you mean --{close}"
    given = {_key(word): word.partition("=")[2] for word in arguments if word[:1] != "-"}
    folder = options.config_dir or options.config_path
    names = kernel_names(given, Path(folder).expanduser() if folder else None)
    meant = [name] if is_among(name, KEYS) else intended_keys(name, names, tuple(KEYS))
    spelled = " or ".join(f"{key}={value or 'VALUE'}" for key in meant)
    return f". A key is written without dashes: {spelled}" if meant else ""
