"""The only module that uses the parts of Hydra that are not public.

Read this module again before raising the upper limit on `hydra-core` in pyproject.toml. It has
three such uses, and no public API can replace any of them:

- `hydra._internal` builds a Hydra instance that belongs to the runner. The public
  `hydra.initialize` installs one global instance, which would clash with a program that calls
  `runner.run` from its own Hydra application. The only public way to start a multirun is
  `@hydra.main`, which reads `sys.argv` and exits on an error.
- `hydra.version.setbase` selects the behaviour of Hydra 1.3. `hydra.initialize` and `@hydra.main`
  normally call it, and the runner uses neither.
- Under `python -O`, a class in Hydra's parser is replaced. See `_restore_parser_assertions`.
"""

import inspect
from pathlib import Path

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser import overrides_parser, overrides_visitor
from hydra.core.override_parser.types import Override
from hydra.types import RunMode, TaskFunction
from omegaconf import DictConfig


class LocalHydra:
    """A Hydra instance that is separate from Hydra's global one. Each `Composer` owns one."""

    def __init__(self, built_in_dir: Path, user_dir: Path | None, config_name: str) -> None:
        """A config in `user_dir` replaces the config of the same name in `built_in_dir`."""
        version.setbase("1.3")
        self._config_name = config_name
        search_path = create_config_search_path(f"file://{built_in_dir}")
        if user_dir:
            search_path.prepend("command-line", f"file://{user_dir}", SearchPathQuery("main"))
        self._hydra = Hydra("runner", ConfigLoaderImpl(search_path))

    def compose(self, arguments: list[str]) -> DictConfig:
        return self._hydra.compose_config(self._config_name, arguments, RunMode.RUN)

    def multirun(self, task: TaskFunction, arguments: list[str]) -> None:
        """Run the configured sweeper and launcher, without changing Python's logging setup."""
        self._hydra.multirun(self._config_name, task, arguments, with_log_configuration=False)


def parse_value(text: str) -> Override:
    """Parse the right-hand side of an override, such as `range(1,9)`, with Hydra's grammar.

    The parser is public, but it works under `python -O` only after this module has repaired it.
    """
    return overrides_parser.OverridesParser.create().parse_overrides([f"key={text}"])[0]


def _restore_parser_assertions() -> None:
    """Compile the visitor class of Hydra's parser again, with its `assert` statements kept.

    The visitor consumes the tokens `(` and `:` inside `assert` statements. `python -O` removes
    those statements, and Hydra then fails to parse any function call or mapping.
    """
    namespace = dict(vars(overrides_visitor))
    source = inspect.getsource(overrides_visitor)
    exec(compile(source, inspect.getfile(overrides_visitor), "exec", optimize=0), namespace)
    vars(overrides_parser)["HydraOverrideVisitor"] = namespace["HydraOverrideVisitor"]


if not __debug__:
    _restore_parser_assertions()
