"""Read a manifest or an experiment from YAML, with size limits and helpful error messages."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import yaml

from runner.errors import UserError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 5_000  # An alias counts as all the values that it stands for.


@dataclass(frozen=True)
class Written:
    """How and where a YAML file has one value. Lines count from 1."""

    style: str  # This is the character that starts the value, such as | or ", or "" if none does.
    first_line: int
    last_line: int


class _Loader(yaml.CSafeLoader):
    """A YAML loader that refuses duplicate keys and does not apply YAML 1.1's odd conversions.

    PyYAML normally reads `1:0` as 60, `010` as 8 and `no` as false. Here they all stay text.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _error_at(f"'{key.value}' is given twice; keep one", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,30})",
    "float": r"[-+]?([0-9]*\.[0-9]+|[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]{1,2})",
    "merge": r"<<",
}
for _tag, _regex in _PLAIN_SCALARS.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_regex})$"), None)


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
        _check_before_loading(content)
        data = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: {error.problem}.{_hint(error, content)}") from None
    except yaml.reader.ReaderError as error:
        raise UserError(f"{path}: {error.reason}. Save it as UTF-8.") from None
    if not isinstance(data, dict):
        raise UserError(f"{path} must hold `key: value` lines.")
    return {str(key): value for key, value in data.items()}


def find_text(path: Path, text: str) -> Written | None:
    """Return the place and the style of the first value in a YAML file that equals `text`."""
    with suppress(OSError, yaml.YAMLError):
        for event in yaml.parse(path.read_bytes(), _Loader):
            if isinstance(event, yaml.ScalarEvent) and event.value == text:
                start: Any = event.start_mark
                end: Any = event.end_mark
                return Written(event.style or "", start.line + 1, end.line + 1)
    return None


def _check_before_loading(content: bytes) -> None:
    """Refuse YAML that is nested too deeply or that expands to too many values.

    Also refuse a formula that YAML has split at a comma. YAML reads `[cdiv(n, 4)]` as the two items
    `cdiv(n` and `4)`.
    """
    values = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[Any, int]] = []
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event, values))
            # An alias inside its own anchor would expand forever, so it counts as over the limit.
            sizes[event.anchor] = MAX_VALUES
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
                raise _error_at(
                    f"'{event.value}' was cut at a comma. Inside [...] or {{...}}, "
                    "a formula with a comma needs quotes around it",
                    event.start_mark,
                )
        if len(open_collections) > MAX_DEPTH:
            raise _error_at(f"nested deeper than the limit of {MAX_DEPTH} levels", event.start_mark)
        if values > MAX_VALUES:
            raise _error_at(f"over the limit of {MAX_VALUES:,} values", event.start_mark)


def _error_at(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _hint(error: yaml.MarkedYAMLError, content: bytes) -> str:
    """Return advice for the likely cause of a YAML syntax error, or an empty string."""
    if re.search(rb"^```", content, re.MULTILINE):
        return " Remove the ``` lines: they belong to Markdown."
    if "\N{NO-BREAK SPACE}".encode() in content:
        return " The file has a no-break space, as pasted text often does. Type a plain one."
    is_syntax = isinstance(error, yaml.scanner.ScannerError | yaml.parser.ParserError)
    if is_syntax and re.search(rb"^ *code: *[^|\s\"']", content, re.MULTILINE):
        return " Write `code: |`, and the source on the lines below it, each one indented."
    if "flow" in (error.context or ""):
        return (
            " Inside [...] or {...}, a formula with a comma, a colon or brackets needs quotes. "
            'So does a type such as "float{VW}".'
        )
    if error.context and re.search(rb"^ *\t", content, re.MULTILINE):
        return " Indent with spaces, not tabs."
    if is_syntax and re.search(rb"^ *code:", content, re.MULTILINE):
        return " Under `code: |`, indent every line at least as far as the first one."
    return ""
