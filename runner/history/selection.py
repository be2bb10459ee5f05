"""Decide which saved results the overrides of `history` select.

A key that is given must match, and a key that is left out matches anything. So the command line of
a sweep selects that sweep's points, in every sweep that has them.
"""

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from runner import units
from runner.analysis.compare.matching import field_value_of
from runner.config.axis import field_items, field_value, parse_axis, pick
from runner.config.experiment import is_path
from runner.config.overrides import Overrides
from runner.config.schema import CHOICES
from runner.errors import UserError
from runner.history.catalog import Notify, SavedSweep, manifest_path
from runner.history.skim import Outline
from runner.manifest.spelling import parse_count, parse_shape
from runner.manifest.types import parse_dtype
from runner.manifest.yaml_file import read_mapping
from runner.plan.manifests import names_files
from runner.plan.sizes import Sizes, parse_sizes
from runner.results.folder import SweepInfo
from runner.results.naming import dim_values
from runner.results.point import SETTINGS
from runner.results.result import Result

_SELECTING = ("kernel", "variant", "size", "local_size", "device", "seed", "label", "experiment")
_SELECTING_PREFIXES = ("params.", "dims.", "kernel.")
_MAX_DIMS = 8  # A `size` is checked by parsing it for a kernel with this many dims.
_MAX_VALUES = 100_000  # The values of one key are listed, so a range cannot be longer.


class Selection:
    """The overrides of one `history` command, as tests of a sweep, an outline and a result.

    The three tests go from cheap to costly, and a result must pass all of them.
    """

    def __init__(self, overrides: Overrides, notify: Notify) -> None:
        given = {key: text for key, text in overrides.items() if text is not None}
        if unused := [key for key, text in given.items() if not _selects(key, text)]:
            notify(f"These keys select no points, and are left out: {', '.join(unused)}.")
        given = {key: text for key, text in given.items() if key not in unused}
        self._label, self._size = given.pop("label", None), given.pop("size", None)
        if self._size:
            parse_sizes(self._size, ("",) * _MAX_DIMS)
        self._fields = {
            key: [field_value(key, item) for item in field_items(key, given.pop(key))]
            for key in list(given)
            if key.startswith("kernel.")
        }
        allowed = {key: _allowed_values(key, text) for key, text in given.items()}
        self._allowed = {key: values for key, values in allowed.items() if values is not None}
        self._dims = {k: v for k, v in self._allowed.items() if k.startswith("dims.")}
        self._sizes = functools.cache(self._parse_sizes)
        self._other_sides = functools.cache(self._list_other_sides)

    def has_sweep(self, sweep: SavedSweep) -> bool:
        return (
            self._label in (None, sweep.info.label)
            and any(self._allows("experiment", name) for name in sweep.info.name.split("+"))
            and (not sweep.kernels or any(self._allows("kernel", name) for name in sweep.kernels))
        )

    def has_outline(self, outline: Outline) -> bool:
        params = {f"params.{name}": value for name, value in outline.params}
        sides = set(map(str, outline.shape))
        return (
            all(self._allows(k, getattr(outline, k)) for k in ("kernel", "variant", "local_size"))
            and all(self._allows(k, params.get(k)) for k in self._allowed if k[:7] == "params.")
            and all(sides & values for values in self._dims.values())
            and (not self._size or bool(self._dims) or self._has_size(outline.shape))
        )

    def has_result(self, result: Result, sweep: SweepInfo) -> bool:
        """`result` must have its seed, options and dims, as `with_seed_and_options` gives them."""
        dims, device = dim_values(result), sweep.device(result.device_id)
        devices = self._allowed.get("device")
        return (
            all(self._allows(key, getattr(result, key)) for key in (*SETTINGS, "seed"))
            and (not devices or any(word == device.id or device.matches(word) for word in devices))
            and all(self._has_field(key, result, sweep) for key in self._fields)
            and all(self._allows(key, dims.get(key)) for key in self._dims)
            and (not (self._size and self._dims) or self._has_other_sides(result))
        )

    def _allows(self, key: str, value: object) -> bool:
        return key not in self._allowed or _comparable(str(value)) in self._allowed[key]

    def _has_field(self, key: str, result: Result, sweep: SweepInfo) -> bool:
        value = field_value_of(key, result, sweep)
        if names_files(key) and isinstance(value, str):
            file = manifest_path(sweep.stored_manifest(result)).parent / value
            return any(_selects_file(str(given), file) for given in self._fields[key])
        return _field_text(value) in map(_field_text, self._fields[key])

    def _has_size(self, shape: tuple[int, ...]) -> bool:
        sizes = self._sizes(len(shape))
        return sizes is not None and shape in sizes

    def _parse_sizes(self, rank: int) -> Sizes | None:
        with suppress(UserError):  # The size has more sides than this kernel has dims.
            return parse_sizes(str(self._size), ("",) * rank)
        return None

    def _has_other_sides(self, result: Result) -> bool:
        """Whether `size` gives the sides that no `dims.NAME` gives."""
        others = tuple(i for i, key in enumerate(dim_values(result)) if key not in self._dims)
        sides = tuple(result.shape[index] for index in others)
        return sides in self._other_sides(len(result.shape), others)

    def _list_other_sides(self, rank: int, others: tuple[int, ...]) -> set[tuple[int, ...]]:
        sizes = self._sizes(rank)
        shapes = (sizes[index] for index in range(len(sizes))) if sizes else ()
        return {tuple(shape[index] for index in others) for shape in shapes}


def _selects(key: str, text: str) -> bool:
    names_points = key in (*_SELECTING, *SETTINGS) or key.startswith(_SELECTING_PREFIXES)
    return names_points and (key == "label" or "${" not in text)


def _allowed_values(key: str, text: str) -> set[str] | None:
    """Return the values of `key=text` as `_comparable` writes them, or None if any is allowed."""
    choices = CHOICES.get("timing.mode" if key == "timing" else key, ())
    is_one_file = is_path(text) and Path(text).expanduser().is_file()
    values = [text] if is_one_file else parse_axis(key, text, choices)
    if len(values) > _MAX_VALUES:
        raise UserError(f"{key}={text} has over {_MAX_VALUES:,} values. Leave it out to match all.")
    wildcards = {"variant": ("all",), "device": ("all", "auto")}
    any_value = ("all",) if key.startswith("params.") else wildcards.get(key, ())
    if any(value.lower() in any_value for value in values):
        return None
    if key == "device":
        return set(values)
    spellings: dict[str, Callable[[str], str]] = {
        "kernel": _kernel_name,
        "experiment": lambda value: Path(value).stem if is_path(value) else value,
        "local_size": lambda value: value if value.isalpha() else units.extent(parse_shape(value)),
        "dtype": parse_dtype,
    }
    spell = spellings.get(key, lambda value: pick(key, value, choices) if choices else value)
    return {_comparable(spell(value)) for value in values}


def _kernel_name(value: str) -> str:
    """Return the name under which a kernel's results are saved. Its manifest may be gone."""
    if not is_path(value):
        return value
    path = Path(value).expanduser()
    declared = read_mapping(path).get("name") if path.is_file() else None
    return str(declared or path.stem)


@functools.lru_cache(maxsize=2**16)
def _comparable(text: str) -> str:
    """Write a value so that all its spellings are equal: 1k, 1024 and 1024.0 give "1024"."""
    with suppress(UserError):
        return str(parse_count(text))
    with suppress(ValueError):
        return repr(float(text)).removesuffix(".0")
    return text.lower()


def _field_text(value: object) -> str:
    """Write a field's value so that `[-w,-Werror]` equals `-w -Werror`, and `[a]` equals `a`."""
    if isinstance(value, dict):
        return repr(sorted((str(key), _field_text(inner)) for key, inner in value.items()))
    if isinstance(value, list):
        return " ".join(map(_field_text, value))
    return "" if value is None else _comparable(str(value))


def _selects_file(given: str, file: Path) -> bool:
    """Whether a path, a folder or a wildcard selects `file`, which may be gone or have moved.

    `given` may be relative to the manifest or to another folder, so only the ends are compared.
    """
    ending, path = "/" + os.path.normpath(given).lstrip("~./"), "/" + os.path.normpath(file)
    return path.endswith(ending) or any(fnmatchcase(path, f"*{ending}{end}") for end in ("", "/*"))
