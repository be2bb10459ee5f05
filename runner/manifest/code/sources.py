"""The files that a kernel is made of, and fingerprints that show when one has changed."""

import hashlib
import itertools
import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from runner.errors import UserError
from runner.manifest.code import imports
from runner.manifest.code.preprocessor import MacroUses, logical_lines
from runner.manifest.fields import FUNCTION
from runner.manifest.schema import KernelSpec

# Any quoted header name counts, so that one behind `#include MACRO` is found too.
_INCLUDE = re.compile(r'#\s*include\s*[<"]([^>"\n]+)[>"]|"([^"\n]+\.(?:h|cl|clh|inc))"')
_ENDINGS = ("", ".h", ".cl")
_SPIRV_MAGIC = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")  # in either byte order
_SPIRV_ASSEMBLY = re.compile(rb"\A(\s*;[^\n]*\n)*\s*OpCapability\s")


@dataclass(frozen=True)
class Start:
    """What a sweep's command adds to a manifest when its files are looked for."""

    folder: Path  # the current folder; a header or a module may be found there
    param_values: tuple[str, ...] = ()  # one may name the header of an `#include MACRO`


@dataclass(frozen=True)
class Sources:
    """The files of one variant, as they were when the sweep was planned."""

    folder: Path  # the manifest's
    text: str  # concatenated, with each file's own line numbers
    include_dirs: tuple[Path, ...]
    fingerprints: dict[str, str]  # path from `folder` to SHA-256: code, headers, Python and data
    options: tuple[str, ...]  # but for -I and -D, which are in `include_dirs` and `macros`
    macros: tuple[tuple[str, str], ...]
    takes_real: bool  # whether the code uses REAL, and leaves it to us to define
    macro_uses: MacroUses = field(compare=False)
    taken_by_inits: frozenset[str]  # the names that the `init` functions ask for
    taken_by_reference: frozenset[str]
    taken_by_check: frozenset[str]
    started_in: Path | None  # None in a sweep of the first release, which did not record it

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(" ".join(self.fingerprints.values()).encode()).hexdigest()[:16]

    def changed(self) -> list[str]:
        """The files that are no longer as they were read."""
        paths = {name: self.folder / name for name in self.fingerprints}
        return [
            name
            for name, path in paths.items()
            if not path.is_file() or _fingerprint(path) != self.fingerprints[name]
        ]


def gather(spec: KernelSpec, folder: Path, start: Start | None = None) -> Sources:
    """Read every file that `spec` names, and the headers and modules that those use.

    Without a `start`, the files are exactly those that the first release found. The fingerprints
    of its sweeps must still match when they are resumed.
    """
    code = [_existing(folder, name, "source") for name in spec.source]
    for path in code:
        _require_source_text(path)
    words = _option_words(" ".join(spec.options))
    named = [*spec.include_dirs, *(word[2:] for word in words if word.startswith("-I"))]
    for name in named:
        if not (folder / name).is_dir():
            raise UserError(f"include_dirs: there is no folder {folder / name}")
    declared = [(folder / name).resolve() for name in named]
    include_dirs = tuple(dict.fromkeys([*(path.parent for path in code), *declared]))
    texts = read_with_headers(code, list(include_dirs))
    host = [_existing(folder, name, key) for key, name in _host_files(spec)]
    files = [*texts, *imports.with_neighbours(host)]
    macros = (word[2:].partition("=") for word in words if word.startswith("-D"))
    macro_values = tuple((name, value if equals else "1") for name, equals, value in macros)
    values = [
        *spec.defines.values(),
        *(value for _, value in macro_values),
        *map(str, spec.params.values()),
    ]
    if start:
        listed = [*spec.params.values(), *(row.params.values() for row in spec.tuned)]
        given = [*start.param_values, *(str(value) for each in listed for value in each)]
        given += [*filter(None, spec.defines.values()), *(value for _, value in macro_values)]
        include_dirs += _add_further_headers(texts, include_dirs, start.folder, given, words)
        files += texts
        for script in host:
            files += imports.imported_files(script, folder, start.folder)
    by_name = {os.path.relpath(path, folder): text for path, text in texts.items()}
    # The value of a -D option may read a param, unless a param or a define replaces that option.
    kept = (pair for pair in macro_values if pair[0] not in (*spec.params, *spec.defines))
    by_name["options"] = "".join(f"#define {name} {value}\n" for name, value in kept)
    return Sources(
        folder=folder,
        text="".join(map(numbered, code)),
        include_dirs=include_dirs,
        fingerprints={
            os.path.relpath(path, folder): _fingerprint(path) for path in dict.fromkeys(files)
        },
        options=tuple(word for word in words if not word.startswith(("-I", "-D"))),
        macros=macro_values,
        takes_real=takes_real("\n".join([*texts.values(), *filter(None, values)])),
        macro_uses=MacroUses(by_name),
        taken_by_inits=_taken_names(folder, *(arg.init for arg in spec.args.values())),
        taken_by_reference=_taken_names(folder, spec.reference),
        taken_by_check=_taken_names(folder, spec.check),
        started_in=start.folder if start else None,
    )


def without_comments(code: str) -> str:
    return re.sub(r"//[^\n]*|/\*.*?\*/", " ", code, flags=re.DOTALL)


def takes_real(code: str) -> bool:
    """A source may have a REAL of its own, which a macro of ours would break."""
    code = without_comments(code)
    defined = re.search(r"#\s*define\s+REAL\b", code) and not re.search(r"#\s*if.*\bREAL\b", code)
    declared = re.search(r"typedef[^;]*\bREAL\s*;|enum[^;]*\bREAL\b", code)
    return bool(re.search(r"\bREAL\b", code)) and not (defined or declared)


def numbered(path: Path) -> str:
    """The file's text, marked so that the compiler's log has its own name and line numbers."""
    return f"#line 1 {json.dumps(path.name, ensure_ascii=False)}\n{_read(path)}\n"


def read_with_headers(code: list[Path], include_dirs: list[Path]) -> dict[Path, str]:
    texts = {path: _read(path) for path in code}
    pending = list(texts)
    while pending:
        path = pending.pop()
        for included, quoted in _INCLUDE.findall(texts[path]):
            for folder in (path.parent, *include_dirs):
                header = (folder / (included or quoted)).resolve()
                if header not in texts and header.is_file():
                    texts[header] = _read(header)
                    pending.append(header)
    return texts


def _add_further_headers(
    texts: dict[Path, str],
    include_dirs: Sequence[Path],
    started_in: Path,
    macro_values: Sequence[str],
    options: Sequence[str],
) -> tuple[Path, ...]:
    """Add to `texts` the headers that a macro or an option names, or that are in other folders.

    Those folders are the `-I` of PYOPENCL_BUILD_OPTIONS, and last the one that the sweep was
    started in. Returns the ones that hold a header, which the compiler must then search too.
    """
    forced = _option_words(os.environ.get("PYOPENCL_BUILD_OPTIONS", ""))
    fallbacks = [(started_in / word[2:]).resolve() for word in forced if word.startswith("-I")]
    fallbacks.append(started_in)
    included = [
        name for option, name in itertools.pairwise([*options, *forced]) if option == "-include"
    ]
    needed, pending = set(), list(texts)
    while pending:
        path = pending.pop()
        for name in (*included, *_header_names(path, texts, macro_values)):
            own = [folder for folder in (path.parent, *include_dirs) if _has_file(folder, name)]
            other = [] if own else [folder for folder in fallbacks if _has_file(folder, name)][:1]
            needed.update(other)
            for header in ((folder / name).resolve() for folder in (*own, *other)):
                if header not in texts:
                    texts[header] = _read(header)
                    pending.append(header)
    return tuple(folder for folder in dict.fromkeys(fallbacks) if folder in needed)


def _header_names(path: Path, texts: dict[Path, str], macro_values: Sequence[str]) -> Iterator[str]:
    """What a file includes. For `#include MACRO`, that is any word of any macro's value."""
    for line in logical_lines(path.name, texts[path]):
        if match := re.match(r'\s*#\s*include\s*(?:[<"]([^>"]+)[>"]|(\w))', line.text):
            if match[1]:
                yield match[1]
                continue
            defines = re.findall(r"#\s*define\s.*", "\n".join(texts.values()))
            words = re.findall(r"[\w./+-]+", " ".join([line.text, *defines, *macro_values]))
            # A macro may also put the ending on a name.
            yield from (
                word + ending
                for word in dict.fromkeys(words)
                for ending in _ENDINGS
                if "." in word + ending
            )


def _has_file(folder: Path, name: str) -> bool:
    return os.path.isfile(folder / name)  # noqa: PTH113 (Path.is_file raises for a very long name)


def _option_words(options: str) -> list[str]:
    return shlex.split(re.sub(r"(^|\s)(-[ID])\s+", r"\1\2", options))


def _require_source_text(path: Path) -> None:
    with path.open("rb") as file:
        beginning = file.read(4096)
    if beginning.startswith(_SPIRV_MAGIC) or _SPIRV_ASSEMBLY.match(beginning):
        raise UserError(
            f"source: {path.name} is SPIR-V, which the runner cannot build. "
            "Name the OpenCL C file that it was compiled from"
        )


def _taken_names(folder: Path, *targets: object) -> frozenset[str]:
    """The names that those of `targets` that are `file.py:function` ask for."""
    matches = (FUNCTION.fullmatch(target) for target in targets if isinstance(target, str))
    names = (imports.taken_names(folder / m["file"], m["function"]) for m in matches if m)
    return frozenset().union(*names)


def _host_files(spec: KernelSpec) -> Iterator[tuple[str, str]]:
    named = {"reference": spec.reference, "check": spec.check}
    inits = {f"args.{name}.init": arg.init for name, arg in spec.args.items()}
    for key, value in {**named, **inits}.items():
        if isinstance(value, str) and value != "zeros":
            match = FUNCTION.fullmatch(value)
            yield key, match["file"] if match else value


def _existing(folder: Path, name: str, key: str) -> Path:
    path = (folder / name).resolve()
    if not path.is_file():
        raise UserError(f"{key}: there is no file {path}. Paths are relative to the manifest")
    return path


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
