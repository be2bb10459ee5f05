"""Compile a user's CUDA source with a point's macros, with or without its host code."""

import json
import os
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from runner.backends import nvidia
from runner.backends.cuda.nvrtc import BuildError, Cubin, compile_cubin
from runner.backends.cuda.source import headers
from runner.backends.cuda.source.declarations import (
    Declaration,
    find_declarations,
    macro_bodies,
    only_code,
    parameter_name,
    template_parameter_lists,
)
from runner.backends.cuda.source.host_code import File, HostCodeRemover, LeftOut
from runner.manifest.code.sources import Sources

_FILE_START = re.compile(r'^#line 1 ("(?:\\.|[^"\\\n])*")\n', re.MULTILINE)
_PLACE = re.compile(r"^(\S.*?)\((\d+)\): (?=error|warning|catastrophic|remark)", re.MULTILINE)
_NOISE = re.compile(
    r"^(?:Remark: The warnings can be|\d+ (?:catastrophic )?errors? detected|Compilation terminated"
    r"|ptxas info +: Compile time).*\n?",
    re.MULTILINE,
)
# A macro's value can be one of the manifest's type names. These lines give CUDA the missing ones.
_TYPE_NAMES = {
    r"uchar": "typedef unsigned char uchar;",
    r"ushort": "typedef unsigned short ushort;",
    r"uint": "typedef unsigned int uint;",
    r"ulong": "typedef unsigned long ulong;",
    r"half2?": "#include <cuda_fp16.h>",
    r"bfloat162?": (
        "#include <cuda_bf16.h>\ntypedef __nv_bfloat16 bfloat16; typedef __nv_bfloat162 bfloat162;"
    ),
}
# These options of nvcc ask for what the runner does anyway, and NVRTC does not know them.
_DEFAULTS_OF_NVRTC = ("-O3", "--expt-relaxed-constexpr", "--expt-extended-lambda")
_ALL_ON_DEVICE = ("-default-device", "--device-as-default-execution-space")
# Without host code, a constant that only that code used would get these warnings.
_NO_WARNING_IF_UNUSED = "--diag-suppress=177,550"


class Program:
    """A CUDA source with one set of macros, for one kind of card. Its methods raise `BuildError`.

    The source is first compiled as it stands. If that fails, it is treated as a file for nvcc: it
    gets stand-ins for the host's headers, and its host code is left out. Later builds start there.
    """

    def __init__(
        self,
        sources: Sources,
        defines: Sequence[tuple[str, str]],
        compute_capability: int,
        template_arguments: Collection[str] = (),
    ) -> None:
        """`template_arguments` lists the words that may be template arguments, such as `half`.

        If one is a type that CUDA does not define by default, its definition is added.
        """
        self._sources = sources
        self._defines = defines
        self._compute_capability = compute_capability
        self._template_arguments = template_arguments
        self._main, self._headers = _files(sources)
        self._on_disk = [header.text for header in self._headers]
        self._remover: HostCodeRemover | None = None

    @property
    def left_out(self) -> list[LeftOut]:
        return self._remover.left_out if self._remover else []

    @cached_property
    def kernels(self) -> list[Declaration]:
        """The declarations that say `__global__`, in every branch of every `#if`."""
        found = (one for file in self._main + self._headers for one in find_declarations(file.text))
        return [one for one in found if one.has("__global__") and one.is_function]

    def compile(self, names: Sequence[str] = ()) -> Cubin:
        """Compile the source. After an error in host code, leave that code out and try again.

        `names` are C++ names, such as `gemm<float>`, whose symbols the cubin then lists.
        """
        while True:
            try:
                return self.compile_once(names, "", syntax_only=False)
            except BuildError as error:
                log = str(error)
            if self._remover is None and ": error" in log.replace("catastrophic ", ""):
                self._remover = HostCodeRemover(self._main + self._headers, self._defines)
                if set(_ALL_ON_DEVICE).isdisjoint(self._sources.options):
                    self._remover.remove_functions()
            elif self._remover is None:
                raise BuildError(log)
            elif not self._remover.remove_rejected(log):
                raise BuildError(f"{self._remover.explain(log)}\n{log}".strip())

    def compile_once(self, names: Sequence[str], appendix: str, syntax_only: bool) -> Cubin:
        """Compile the source as it now stands, with the text `appendix` added at its end."""
        options = [one for one in self._sources.options if one not in _DEFAULTS_OF_NVRTC]
        options += ["--fdevice-syntax-only"] if syntax_only else []
        options += [_NO_WARNING_IF_UNUSED] if self.left_out else []
        library, stand_ins = self._from_the_host()
        with self._include_dirs() as (folders, copy):
            try:
                text = self._text(library, appendix)
                cubin = compile_cubin(
                    text, self._compute_capability, options, folders, names, stand_ins
                )
            except BuildError as error:
                raise BuildError(nvidia.without_report(_tidy(str(error), copy))) from None
        return replace(cubin, log=_tidy(cubin.log, copy))

    def _from_the_host(self) -> tuple[str, dict[str, str]]:
        """Return the text and the headers that take the place of the host's own libraries."""
        if self._remover is None:
            return "", {}
        text = "\n".join(file.text for file in self._main + self._headers)
        code = " ".join([only_code(text), *(body for _, body in macro_bodies(text))])
        own_files = [header.name for header in self._headers]
        return headers.standard_library(code), headers.stand_ins(text, code, own_files)

    def _text(self, library: str, appendix: str) -> str:
        words = {word for _, value in self._defines for word in re.findall(r"\w+", value)}
        words.update(self._template_arguments)
        types = [
            line
            for pattern, line in _TYPE_NAMES.items()
            if any(re.fullmatch(pattern, word) for word in words - self._declared_types)
        ]
        macros = {name: f"#define {name} {value}" for name, value in self._defines}
        late = [macros.pop(name) for name in list(macros) if name in self._late_macros]
        files = [f"#line 1 {json.dumps(f.name, ensure_ascii=False)}\n{f.text}" for f in self._main]
        questions = Path(__file__).with_name("questions.h").read_text(encoding="utf-8")
        after = ['#line 1 "<runner>"', questions, *late, appendix, ""]
        return "\n".join(['#line 1 "<runner>"', *types, library, *macros.values(), *files, *after])

    @cached_property
    def _code(self) -> str:
        return "\n".join(only_code(file.text) for file in self._main + self._headers)

    @cached_property
    def _declared_types(self) -> set[str]:
        """The names for which the source has a typedef of its own."""
        declared = r"\btypedef\b[^;{]*\b(\w+)\s*;|\busing\s+(\w+)\s*="
        return {old or new for old, new in re.findall(declared, self._code)}

    @cached_property
    def _late_macros(self) -> set[str]:
        """The macros that are defined after the source, where only the entry can use them.

        With `entry: gemm<TILE>`, a macro TILE would break the line `template <int TILE>`.
        """
        lists = template_parameter_lists(self._code)
        declared = {parameter_name(parameter) for each in lists for parameter in each}
        return declared.intersection(name for name, _ in self._defines)

    @contextmanager
    def _include_dirs(self) -> Iterator[tuple[list[Path], str]]:
        """Yield the folders to search, and the root of a temporary copy if a header was edited."""
        folders = list(self._sources.include_dirs)
        if self._on_disk == [header.text for header in self._headers]:
            yield folders, ""
            return
        with tempfile.TemporaryDirectory() as root:
            copies = [Path(f"{root}{folder}") for folder in folders]
            for folder in (*copies, *(Path(root + one.name).parent for one in self._headers)):
                folder.mkdir(parents=True, exist_ok=True)
            for header in self._headers:
                Path(root + header.name).write_text(header.text, encoding="utf-8")
            yield copies + folders, root


def _files(sources: Sources) -> tuple[list[File], list[File]]:
    """Split a variant's code into two lists: its `source` files, and its headers.

    The `source` files are in the manifest's order. `sources.text` has them joined, each after a
    `#line` directive, so the text is cut apart at those lines.
    """
    _, *parts = _FILE_START.split(sources.text)
    main = [
        File(json.loads(name), text) for name, text in zip(parts[::2], parts[1::2], strict=True)
    ]
    own = {(file.name, file.text.strip()) for file in main}
    others = [
        File(str((sources.folder / name).resolve()), text)
        for name, text in sources.kernel_texts().items()
        if (Path(name).name, text.strip()) not in own
    ]
    return main, others


def _tidy(log: str, copy: str) -> str:
    """Rewrite NVRTC's `file(12)` as `file:12`, and drop the lines that say nothing useful.

    `copy` is the temporary folder that holds edited headers. It is removed from their paths.
    """
    log = _NOISE.sub("", log.replace(copy, ""))
    return _PLACE.sub(lambda place: f"{os.path.normpath(place[1])}:{place[2]}: ", log).strip()
