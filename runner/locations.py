"""The paths of the folders that ship with the runner, such as `conf/` and `docs/`.

In an installed wheel they are in `runner/_bundled/`. In a checkout they are beside `runner/`.
"""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
BUNDLE = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent
CONF = BUNDLE / "conf"
DOCS = BUNDLE / "docs"
EXPERIMENTS = BUNDLE / "experiments"


def yaml_files(*folders: Path) -> dict[str, Path]:
    """Return the YAML files in `folders`, keyed by file name without the extension.

    If two folders have the same name, the file from the earlier folder is used.
    """
    found = {
        path.stem: path
        for folder in reversed(folders)
        for path in folder.glob("*")
        if path.suffix in (".yaml", ".yml")
    }
    return dict(sorted(found.items()))
