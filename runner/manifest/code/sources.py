"""Collect the files that a kernel uses, and hash them so that later changes can be detected."""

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
from runner.manifest.data.files import is_data_file
from runner.manifest.fields import FUNCTION
from runner.manifest.schema import KernelSpec
from runner.manifest.yaml_file import find_text

# This also matches a quoted header name outside `#include`, to find the file of `#include MACRO`.
_INCLUDE = re.compile(r'#\s*include\s*[<"]([^>"\n]+)[>"]|"([^"\n]+\.(?:h|cl|clh|cuh|inc))"')
# Messages use this as the file name of a `code` that has no lines of its own in the manifest.
_CODE_NAME = "<code>"
_ENDINGS = ("", ".h", ".cl")
# A SPIR-V file starts with this magic number, in either byte order.
_SPIRV_MAGIC = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")
_SPIRV_ASSEMBLY = re.compile(rb"\A(\s*;[^\n]*\n)*\s*OpCapability\s")


@dataclass(frozen=True)
class Start:
    """The parts of a sweep's command that affect which headers and modules a kernel uses."""

    folder: Path  # The sweep was started in this folder. Headers and modules can be found there.
    # These are the values of `params.NAME=`. One of them can name the file of an `#include MACRO`.
    param_values: tuple[str, ...] = ()


@dataclass(frozen=True)
class InlineCode:
    """The text of a manifest's `code`, and the place that messages give for its first line."""

    text: str
    file: str
    first_line: int

    @property
    def in_place(self) -> str:
        """The text after enough empty lines that its line numbers are those of `file`."""
        return "\n" * (self.first_line - 1) + self.text


@dataclass(frozen=True)
class Sources:
    """The files of one variant, as they were when the sweep was planned. A `Variant` owns it."""

    folder: Path  # This is the manifest's folder.
    text: str  # This is the concatenated source files, with `#line` before each one.
    include_dirs: tuple[Path, ...]
    # This maps each source, header, Python and data file to its SHA-256. Paths are relative to
    # `folder`.
    fingerprints: dict[str, str]
    # These are the build options except -I and -D, which are in `include_dirs` and `macros`.
    options: tuple[str, ...]
    macros: tuple[tuple[str, str], ...]
    takes_real: bool  # This is true if the code uses REAL and expects the runner to define it.
    macro_uses: MacroUses = field(compare=False)
    # These sets have the parameter names of the manifest's Python functions.
    taken_by_call: frozenset[str]
    taken_by_inits: frozenset[str]
    taken_by_reference: frozenset[str]
    taken_by_check: frozenset[str]
    # This is the folder in which the sweep was started. Release 0.1.0 did not record it.
    started_in: Path | None
    # This is the manifest's `code`. It is no file, so `fingerprints` does not list it.
    inline: InlineCode | None = None

    @cached_property
    def digest(self) -> str:
        """One short hash of the contents of all the files, and of the manifest's `code`."""
        inline = [hashlib.sha256(self.inline.text.encode()).hexdigest()] if self.inline else []
        hashes = [*inline, *self.fingerprints.values()]
        return hashlib.sha256(" ".join(hashes).encode()).hexdigest()[:16]

    def kernel_texts(self) -> dict[str, str]:
        """Read the kernel's sources and headers, and return their texts by file name."""
        texts = {self.inline.file: self.inline.in_place} if self.inline else {}
        for name in self.fingerprints:
            if not name.endswith((".py", ".cloudpickle")) and not is_data_file(name):
                texts[name] = _read(self.folder / name)
        return texts

    def line(self, file: str, number: int) -> str:
        """Return the line that a compiler's message points to, or "" if there is no such line."""
        for name, text in self.kernel_texts().items():
            if Path(name).name == Path(file).name:
                return "".join(text.split("\n")[number - 1 : number]).strip()
        return ""

    def changed(self) -> list[str]:
        """Return the files that have been edited or deleted since they were read."""
        return [
            name
            for name, sha256 in self.fingerprints.items()
            if not (self.folder / name).is_file() or file_sha256(self.folder / name) != sha256
        ]


def gather(
    spec: KernelSpec, folder: Path, start: Start | None = None, manifest_name: str = ""
) -> Sources:
    """Read every file that `spec` names, and the headers and modules that those files use.

    `manifest_name` is the file in `folder` that `spec` was read from.

    Without `start`, this finds exactly the files that release 0.1.0 found. That must stay so: a
    sweep from that release can be resumed only if its list of file hashes still matches.
    """
    code = [_existing(folder, name, "source") for name in spec.source]
    for path in code:
        _require_source_text(path)
    texts = {path: _read(path) for path in code}
    inline = _locate(spec.code, folder / manifest_name) if spec.code else None
    if inline:  # It is treated like a source file in the manifest's folder.
        texts[folder.resolve() / inline.file] = inline.in_place
    own = dict(texts)
    words = _option_words(" ".join(spec.options))
    named = [*spec.include_dirs, *(word[2:] for word in words if word.startswith("-I"))]
    for name in named:
        if not (folder / name).is_dir():
            raise UserError(f"include_dirs: there is no folder {folder / name}")
    declared = [(folder / name).resolve() for name in named]
    beside = [path.parent for path in own] or [folder.resolve()]  # A call may have no source.
    include_dirs = tuple(dict.fromkeys([*beside, *declared]))
    _add_headers(texts, include_dirs)
    host = [_existing(folder, name, key) for key, name in _host_files(spec)]
    files = [*texts, *imports.with_neighbours(host)]
    # `runner.run` saves a function as a script, with the pickled function beside it.
    files += filter(Path.is_file, (script.with_suffix(".cloudpickle") for script in host))
    macros = (word[2:].partition("=") for word in words if word.startswith("-D"))
    macro_values = tuple((name, value if equals else "1") for name, equals, value in macros)
    # REAL, or the name of a header, may appear only in the value of a macro.
    defined_values = [*filter(None, spec.defines.values()), *(value for _, value in macro_values)]
    if start:
        listed = [*spec.params.values(), *(row.params.values() for row in spec.tuned)]
        given = [*start.param_values, *(str(value) for each in listed for value in each)]
        given += defined_values
        include_dirs += _add_further_headers(texts, include_dirs, start.folder, given, words)
        files += texts
        for script in host:
            files += imports.imported_files(script, folder, start.folder)
    by_name = {os.path.relpath(path, folder): text for path, text in texts.items()}
    # An option such as -DAREA=TILE*TILE reads the param TILE, so the -D options are scanned like
    # source code. An option is left out if a param or a define of the same name replaces it.
    kept = (pair for pair in macro_values if pair[0] not in (*spec.params, *spec.defines))
    by_name["options"] = "".join(f"#define {name} {value}\n" for name, value in kept)
    paths = {os.path.relpath(path, folder): path for path in files}
    if inline:
        paths = {name: path for name, path in paths.items() if path not in own}
    all_text = [*texts.values(), *filter(None, defined_values), *map(str, spec.params.values())]
    all_text += [stage.entry or "" for stage in spec.all_stages]  # Such as gemm<REAL>.
    return Sources(
        folder=folder,
        text="".join(_with_line_directive(path.name, own[path]) for path in code or own),
        include_dirs=include_dirs,
        fingerprints={name: file_sha256(path) for name, path in paths.items()},
        options=tuple(word for word in words if not word.startswith(("-I", "-D"))),
        macros=macro_values,
        takes_real=takes_real("\n".join(all_text)),
        macro_uses=MacroUses(by_name),
        taken_by_call=_taken_names(folder, spec.call),
        taken_by_inits=_taken_names(folder, *(arg.init for arg in spec.args.values())),
        taken_by_reference=_taken_names(folder, spec.reference),
        taken_by_check=_taken_names(folder, spec.check),
        started_in=start.folder if start else None,
        inline=inline,
    )


def _locate(code: str, manifest: Path) -> InlineCode:
    """Find `code` in the manifest's file, so that messages can give the lines that an editor shows.

    If it is not a block there, as when it comes from an override, its lines count from 1.
    """
    found = find_text(manifest, code)
    if found and found.style == "|":
        return InlineCode(code, manifest.name, found.first_line + 1)
    # YAML joins the lines of these two styles, which lets a // comment or a #define swallow code.
    is_joined = found and found.first_line < found.last_line and found.style in (">", "")
    if is_joined and ("//" in code or "#" in code):
        raise UserError("code: YAML has joined its lines into one. Start it with `code: |`")
    return InlineCode(code, _CODE_NAME, 1)


def without_comments(code: str) -> str:
    return re.sub(r"//[^\n]*|/\*.*?\*/", " ", code, flags=re.DOTALL)


def takes_real(code: str) -> bool:
    """Return whether `code` uses REAL and expects the runner to define it.

    If the code declares REAL itself, for example with a typedef, a macro REAL would break it.
    """
    code = without_comments(code)
    defined = re.search(r"#\s*define\s+REAL\b", code) and not re.search(r"#\s*if.*\bREAL\b", code)
    declared = re.search(r"typedef[^;]*\bREAL\s*;|enum[^;]*\bREAL\b", code)
    return bool(re.search(r"\bREAL\b", code)) and not (defined or declared)


def _with_line_directive(name: str, text: str) -> str:
    """Return a file's text after a `#line`, so that compiler errors give its name and lines."""
    return f"#line 1 {json.dumps(name, ensure_ascii=False)}\n{text}\n"


def read_with_headers(code: list[Path], include_dirs: list[Path]) -> dict[Path, str]:
    """Return the text of each file in `code` and of each header that it may include, by path."""
    texts = {path: _read(path) for path in code}
    _add_headers(texts, include_dirs)
    return texts


def _add_headers(texts: dict[Path, str], include_dirs: Sequence[Path]) -> None:
    """Add to `texts` each header that its files may include."""
    pending = list(texts)
    while pending:
        path = pending.pop()
        for included, quoted in _INCLUDE.findall(texts[path]):
            for folder in (path.parent, *include_dirs):
                header = (folder / (included or quoted)).resolve()
                if header not in texts and header.is_file():
                    texts[header] = _read(header)
                    pending.append(header)


def _add_further_headers(
    texts: dict[Path, str],
    include_dirs: Sequence[Path],
    started_in: Path,
    macro_values: Sequence[str],
    options: Sequence[str],
) -> tuple[Path, ...]:
    """Add to `texts` the headers that `_add_headers` does not find.

    These are headers that a macro or an `-include` option names, and headers in the fallback
    folders. The fallback folders are each `-I` of PYOPENCL_BUILD_OPTIONS, and then `started_in`.
    Return the fallback folders that supplied a header, because the compiler must search them too.
    """
    forced = _option_words(os.environ.get("PYOPENCL_BUILD_OPTIONS", ""))
    fallbacks = [(started_in / word[2:]).resolve() for word in forced if word.startswith("-I")]
    fallbacks.append(started_in)
    pairs = itertools.pairwise([*options, *forced])
    included = [name for option, name in pairs if option == "-include"]
    needed, pending = set(), list(texts)
    while pending:
        path = pending.pop()
        for name in (*included, *_header_names(path, texts, macro_values)):
            usual = [folder for folder in (path.parent, *include_dirs) if _has_file(folder, name)]
            other = [] if usual else [folder for folder in fallbacks if _has_file(folder, name)][:1]
            needed.update(other)
            for header in ((folder / name).resolve() for folder in (*usual, *other)):
                if header not in texts:
                    texts[header] = _read(header)
                    pending.append(header)
    return tuple(folder for folder in dict.fromkeys(fallbacks) if folder in needed)


def _header_names(path: Path, texts: dict[Path, str], macro_values: Sequence[str]) -> Iterator[str]:
    """Yield the names of the files that `path` may include.

    For `#include MACRO` the name is unknown, so every word in any macro's value is a candidate.
    """
    for line in logical_lines(path.name, texts[path]):
        if match := re.match(r'\s*#\s*include\s*(?:[<"]([^>"]+)[>"]|(\w))', line.text):
            if match[1]:
                yield match[1]
                continue
            defines = re.findall(r"#\s*define\s.*", "\n".join(texts.values()))
            words = re.findall(r"[\w./+-]+", " ".join([line.text, *defines, *macro_values]))
            # A macro can also append the extension, so each word is tried with `.h` and `.cl` too.
            names = (word + ending for word in dict.fromkeys(words) for ending in _ENDINGS)
            yield from (name for name in names if "." in name)


def _has_file(folder: Path, name: str) -> bool:
    return os.path.isfile(folder / name)  # noqa: PTH113 (Path.is_file raises for a very long name)


def _option_words(options: str) -> list[str]:
    """Split build options into words, joining `-I dir` into `-Idir` and `-D X` into `-DX`."""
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
    """Return the parameter names of every target that has the form `file.py:function`."""
    matches = (FUNCTION.fullmatch(target) for target in targets if isinstance(target, str))
    names = (imports.taken_names(folder / m["file"], m["function"]) for m in matches if m)
    return frozenset().union(*names)


def _host_files(spec: KernelSpec) -> Iterator[tuple[str, str]]:
    """Yield (field, file name) for each Python or data file that the manifest names."""
    named = {"call": spec.call, "reference": spec.reference, "check": spec.check}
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


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
