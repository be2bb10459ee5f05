"""Read a YAML file that a person wrote: a manifest or an experiment."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from runner.errors import UserError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 5_000  # with aliases expanded


class _Loader(yaml.CSafeLoader):
    """YAML without the 1.1 surprises: `1:0` is not 60, `010` is not 8, and `no` is not false."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _mistake(f"'{key.value}' is given twice; keep one", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,30})",
    "float": r"[-+]?([0-9]*\.[0-9]+|[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]{1,2})",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None
    )


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    return parse_mapping(content, path)


def parse_mapping(content: bytes, path: Path) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB for a YAML file.")
    try:
        _screen(content)
        data = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: {error.problem}.{_hint(error, content)}") from None
    except yaml.reader.ReaderError as error:
        raise UserError(f"{path}: {error.reason}. Save it as UTF-8.") from None
    if not isinstance(data, dict):
        raise UserError(f"{path} must hold `key: value` lines.")
    return {str(key): value for key, value in data.items()}


def _screen(content: bytes) -> None:
    """Refuse what is too big to load, and calls that YAML has cut at a comma."""
    values = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[Any, int]] = []
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event, values))
            sizes[event.anchor] = MAX_VALUES  # An alias inside its own anchor never ends.
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            start, before = open_collections.pop()
            sizes[start.anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
            in_flow = open_collections and open_collections[-1][0].flow_style
            if in_flow and not event.style and event.value.count("(") > event.value.count(")"):
                raise _mistake(
                    f"'{event.value}' was cut at a comma. Inside [...] or {{...}}, "
                    "a formula with a comma needs quotes around it",
                    event.start_mark,
                )
        if len(open_collections) > MAX_DEPTH:
            raise _mistake(f"nested deeper than the limit of {MAX_DEPTH} levels", event.start_mark)
        if values > MAX_VALUES:
            raise _mistake(f"over the limit of {MAX_VALUES:,} values", event.start_mark)


def _mistake(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _hint(error: yaml.MarkedYAMLError, content: bytes) -> str:
    if re.search(rb"^```", content, re.MULTILINE):
        return " Remove the ``` lines: they belong to Markdown."
    if "\N{NO-BREAK SPACE}".encode() in content:
        return " The file has a no-break space, as pasted text often does. Type a plain one."
    if "flow" in (error.context or ""):
        return " Inside [...] or {...}, a formula with a comma, a colon or brackets needs quotes."
    if error.context and re.search(rb"^ *\t", content, re.MULTILINE):
        return " Indent with spaces, not tabs."
    return ""
