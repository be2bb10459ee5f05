"""Say what differs between two measurements of a point, and so may have changed its time."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from runner.analysis.compare.matching import Pair
from runner.analysis.recorded import planned_field
from runner.history.catalog import START
from runner.results.folder import SweepInfo
from runner.results.result import Result

SOURCE_UNCHANGED = "source unchanged"
INCLUDE_OPTION = re.compile(r"""(?<!\S)(-I\s*)("[^"]+"|'[^']+'|\S+)""")
MAX_FILES = 3  # At most this many changed files are named.
# These fields of a manifest are covered by the source's hash, are reported separately, or cannot
# change a time.
_NOT_COMPARED = frozenset(
    (
        *("source", "code", "include_dirs", "options", "local_size", "params", "tuned"),
        *("name", "size", "variants", "default_when", "reference", "check", "tolerance", START),
    )
)


def causes(old: SweepInfo, new: SweepInfo, pairs: Sequence[Pair]) -> list[str]:
    """List the differences as short phrases. The first always says whether the source changed."""
    firsts = [(pair.old.first, pair.new.first) for pair in pairs]
    by_variant = {
        (now.manifest_key, now.variant, was.source_hash): (was, now) for was, now in firsts
    }
    phrases = [_source(old, new, list(by_variant.values()))]
    fields = (name for was, now in by_variant.values() for name in _fields(old, was, new, now))
    if changed := list(dict.fromkeys(fields)):
        phrases.append(f"manifest changed ({', '.join(changed)})")
    others = (phrase for was, now in firsts for phrase in _others(old, was, new, now))
    return [*phrases, *dict.fromkeys(others)]


def _source(old: SweepInfo, new: SweepInfo, firsts: list[tuple[Result, Result]]) -> str:
    changed = [(was, now) for was, now in firsts if was.source_hash != now.source_hash]
    if not changed:
        return SOURCE_UNCHANGED
    edited = (name for was, now in changed for name in _edited_files(old, was, new, now))
    names = list(dict.fromkeys(PurePath(name).name for name in edited))
    shown = [*names[:MAX_FILES], "..."] if len(names) > MAX_FILES else names
    return f"source changed ({', '.join(shown)})" if shown else "source changed"


def _edited_files(old: SweepInfo, was: Result, new: SweepInfo, now: Result) -> list[str]:
    before = set(old.stored_manifest(was).get("fingerprints", {}).values())
    files = new.stored_manifest(now).get("fingerprints", {}).items()
    return [name for name, sha256 in files if sha256 not in before]


def _fields(old: SweepInfo, was: Result, new: SweepInfo, now: Result) -> Iterator[str]:
    """Yield the fields of the manifest that differ, such as `defines` or `global_size`."""
    if was.variant != now.variant:
        return
    stored = (old.stored_manifest(was), new.stored_manifest(now))
    sections = [entry.get("data", {}) for entry in stored]
    sections += [(data.get("variants") or {}).get(now.variant) or {} for data in sections]
    for name in dict.fromkeys(name for section in sections for name in section):
        if name not in _NOT_COMPARED:
            before, after = planned_field(name, was, old), planned_field(name, now, new)
            if before != after and _without_files(before) != _without_files(after):
                yield name


def _without_files(value: Any) -> Any:
    """Drop the folder from each `init` that names a file, because `rerun` may have changed it."""
    if not isinstance(value, dict):
        return value
    return {
        key: PurePath(inner).name
        if key == "init" and isinstance(inner, str)
        else _without_files(inner)
        for key, inner in value.items()
    }


def _others(old: SweepInfo, was: Result, new: SweepInfo, now: Result) -> Iterator[str]:
    before, after = old.device(was.device_id), new.device(now.device_id)
    if before.label != after.label:
        yield f"device differs ({before.label} before)"
    elif before.driver != after.driver:
        yield "driver differs"
    elif before.compute_units != after.compute_units:
        yield "number of compute units differs"
    if old.host_of(was) != new.host_of(now):
        yield "host differs"
    if was.options is not None and now.options is not None:
        # The source's hash covers the headers that an -I selects, and `rerun` may change its path.
        before_words, words = (INCLUDE_OPTION.sub("", r.options or "").split() for r in (was, now))
        if before_words != words:
            yield "build options differ"
    if None not in (was.seed, now.seed) and was.seed != now.seed:
        yield "seed differs"
    if was.variant != now.variant:
        yield f"default variant changed ({was.variant} before)"
        return
    if was.params != now.params:
        names = dict.fromkeys([*was.params, *now.params])
        changed = (name for name in names if was.params.get(name) != now.params.get(name))
        yield f"default params changed ({', '.join(changed)})"
    if was.local_size != now.local_size:
        yield "default work-group changed"
