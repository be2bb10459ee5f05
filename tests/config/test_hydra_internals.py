"""Only `runner.config.hydra_internals` may use the parts of Hydra that are not public."""

import ast

import pytest
from kit import ROOT

# Hydra documents these names for applications and for sweeper plugins.
PUBLIC = (
    "hydra.core.config_store.ConfigStore",
    "hydra.core.override_parser.types",
    "hydra.core.plugins.Plugins",
    "hydra.core.utils.JobReturn",
    "hydra.errors",
    "hydra.plugins",
    "hydra.types",
)


def imported_names(source):
    """Yield the dotted name of everything that `source` imports, also inside functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_private(name):
    if name.partition(".")[0] != "hydra":
        return False
    return "._" in name or not any(f"{name}.".startswith(f"{public}.") for public in PUBLIC)


def uses_private_api(source):
    return any(map(is_private, imported_names(source)))


def test_only_one_module_imports_the_private_api():
    modules = (ROOT / "runner").rglob("*.py")
    found = [path for path in modules if uses_private_api(path.read_text(encoding="utf-8"))]
    assert found == [ROOT / "runner/config/hydra_internals.py"]


@pytest.mark.parametrize(
    "source",
    [
        "from hydra._internal.hydra import Hydra",
        "from hydra import version",
        "from hydra.core.override_parser import overrides_visitor",
        "from hydra.types import _private",
        "def late():\n    import hydra",
    ],
)
def test_each_way_to_reach_the_private_api_is_detected(source):
    assert uses_private_api(source)
