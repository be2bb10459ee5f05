"""Ask NVRTC about the types and macros of a source, without running anything.

NVRTC gives the mangled name of any template instance. So a question is written as the arguments of
a template in `questions.h`, and its answer is read from the demangled name.
"""

import ctypes
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from runner.backends.cuda.nvrtc import BuildError
from runner.backends.cuda.source.declarations import split_list
from runner.backends.cuda.source.program import Program
from runner.backends.signature import StructMismatch
from runner.manifest.signature import Parameter, function_name
from runner.manifest.types import ElementType, canonical, is_element_type, struct

# These C++ types have another name in a manifest. An 8-bit float is stored as a byte.
_MANIFEST_NAMES = {
    "signed char": "char",
    "bool": "uchar",
    "__half": "half",
    "__half2": "half2",
    "__nv_bfloat16": "bfloat16",
    "__nv_bfloat162": "bfloat162",
    "__nv_fp8_e4m3": "uchar",
    "__nv_fp8_e5m2": "uchar",
}


class TypeIntrospector:
    """Answers questions about one `Program`. A question costs a pass of the compiler's front end.

    In the methods, `alias` is C++ text for a type, such as `parameter_type` returns.
    """

    def __init__(self, program: Program, answered: Mapping[str, str] | None = None) -> None:
        """`answered` has the mangled names from an earlier build. Reusing them saves a build."""
        self._program = program
        self._answered = dict(answered or {})

    def parameters(self, entry: str) -> list[Parameter]:
        """Return a kernel's parameters, with their types as a manifest names them."""
        (listed,) = self._ask([signature_question(entry)])[0]
        types = [one for one in split_list(listed, len("Runner_List<")) if one]
        names = self._parameter_names(entry, len(types))
        return [_parameter(name, kind) for name, kind in zip(names, types, strict=True)]

    def type_name(self, alias: str) -> str:
        """Return the manifest's name of a built-in type, or the C++ name of any other type."""
        return _manifest_name(self._ask([f"&runner_types<{alias}>"])[0][0])

    def builtin_type(self, alias: str) -> str | None:
        """Return the scalar or vector type behind `alias`, or None for any other type."""
        name = self.type_name(alias)
        return name if is_element_type(name) else None

    def field_type(self, alias: str, field: str, rank: int = 0) -> str:
        """Return C++ text for the type of a struct's field, or of an array field's elements."""
        return f"Runner_Plain<decltype((({alias} *)0)->{field})>"

    def lengths(self, alias: str, field: str, rank: int) -> list[int]:
        """Return the lengths of a struct's array field, such as [2, 3] for `float m[2][3]`."""
        rows = [f"sizeof((({alias} *)0)->{field}{'[0]' * depth})" for depth in range(rank + 1)]
        sizes = _numbers(self._ask([f"&runner_numbers<{', '.join(rows)}>"])[0])
        return [sizes[depth] // sizes[depth + 1] for depth in range(rank)]

    def layout(self, alias: str, declared: ElementType) -> ElementType:
        """Ask the compiler for the field offsets and the size of the C++ struct `alias`.

        `declared` is the manifest's description of that struct, and the result is a copy of it with
        the compiler's layout. Raise `StructMismatch` if a field differs from the source.
        """
        try:
            answers = self._ask(list(self._layout_questions(alias, declared)))
        except BuildError as error:
            first = re.search(r"error: (.*)", str(error))
            raise StructMismatch(
                f"a field differs from {self.type_name(alias)}'s ({first[1] if first else error})"
            ) from None
        return _layout_from_answers(declared, iter(answers))

    def expand(self, texts: list[str]) -> list[str] | None:
        """Return what the preprocessor expands each text to, at the end of the source."""
        # The compiler prints the message of a failed assertion, with its macros expanded.
        lines = [f'static_assert(false, "runner_is " runner_expand({text}));' for text in texts]
        try:
            self._program.compile_once((), "\n".join(lines), syntax_only=True)
        except BuildError as error:
            found = re.findall(r'failed with "runner_is (.*)"$', str(error), re.MULTILINE)
            return found if len(found) == len(texts) else None
        return None

    def _parameter_names(self, entry: str, count: int) -> list[str]:
        """Read the names from the source text, because the compiler does not report them."""
        name = function_name(entry)
        kernels = [one for one in self._program.kernels if one.name == name and one.has_block]
        lists = {tuple(one.parameter_names()) for one in kernels}
        fitting = [names for names in lists if len(names) == count]
        names = fitting[0] if len(fitting) == 1 else [""] * count
        return [name or f"arg{number}" for number, name in enumerate(names, 1)]

    def _layout_questions(self, alias: str, declared: ElementType) -> Iterator[str]:
        """Yield a question for each field's place and type, and then for the struct's size."""
        for member in declared.members:
            field, element = f"(({alias} *)0)->{member.name}", self.field_type(alias, member.name)
            yield f"&runner_numbers<__INTADDR__(&{field}), sizeof({field}) / sizeof({element})>"
            yield f"&runner_types<{element}>"
            if member.type.members:
                yield from self._layout_questions(element, member.type)
        yield f"&runner_numbers<sizeof({alias})>"

    def _ask(self, questions: Sequence[str]) -> list[list[str]]:
        """Return the template arguments of each question, as the compiler has resolved them."""
        if new := [one for one in dict.fromkeys(questions) if one not in self._answered]:
            self._answered |= self._program.compile_once(new, "", syntax_only=True).symbols
        names = (demangle(self._answered[question]) for question in questions)
        return [split_list(name, name.index("<") + 1) for name in names]


def signature_question(entry: str) -> str:
    """Return a C++ expression whose mangled name lists the kernel's parameter types."""
    return f"&runner_types<Runner_Of<decltype({entry})>::runner_list>"


def parameter_type(entry: str, index: int) -> str:
    """Return C++ text for the type of a kernel's parameter. For a pointer, it is the element's."""
    return f"Runner_Of<decltype({entry})>::runner_nth<{index}>"


def entry_of(symbol: str) -> str:
    """Convert a kernel's mangled symbol to a manifest's `entry`, such as `gemm<float, 16>`."""
    name = demangle(symbol).replace("(anonymous namespace)::", "").removeprefix("void ")
    # The parameters start at the first parenthesis that is not in a template's arguments.
    for opening in re.finditer(r"\(", name):
        if (start := name[: opening.start()]).count("<") == start.count(">"):
            return start
    return name


def demangle(symbol: str) -> str:
    """Return a symbol as C++ writes it. The name of an `extern "C"` function stays as it is."""
    if not symbol.startswith("_Z"):
        return symbol
    library = _cxx_library()
    text = library.__cxa_demangle(symbol.encode(), None, None, None)
    if not text:
        raise BuildError(f"The C++ library cannot demangle {symbol}.")
    try:
        return ctypes.string_at(text).decode()
    finally:
        library.free(ctypes.c_void_p(text))


@cache
def _cxx_library() -> ctypes.CDLL:
    library = ctypes.CDLL("libstdc++.so.6")  # NumPy needs it too, so every installation has it.
    library.__cxa_demangle.restype = ctypes.c_void_p
    return library


def _parameter(name: str, kind: str) -> Parameter:
    if not kind.endswith("*"):
        return Parameter(name, _manifest_name(kind), "private", read_only=False)
    element = kind.removesuffix("*")
    is_const = element.endswith(" const")
    return Parameter(name, _manifest_name(element.removesuffix(" const")), "global", is_const)


def _manifest_name(name: str) -> str:
    name = re.sub(r"^cuda::std::(?:__\w+::)?complex<(float|double)>$", r"\g<1>2", name)
    name = re.sub(r"^(u?(?:long|longlong|double)4)_(?:16|32)a$", r"\1", name)
    name = canonical(re.sub(r"^(u|unsigned )?long ?long(\d?)$", r"\1long\2", name))
    return _MANIFEST_NAMES.get(name, name)


def _numbers(texts: list[str]) -> list[int]:
    return [int(text.removesuffix("ll")) for text in texts]


def _layout_from_answers(declared: ElementType, answers: Iterator[list[str]]) -> ElementType:
    members = []
    for member in declared.members:
        (offset, count), actual = _numbers(next(answers)), _manifest_name(next(answers)[0])
        kind = _layout_from_answers(member.type, answers) if member.type.members else member.type
        if count != (member.count or 1) or not (kind.members or kind.name == actual):
            raise StructMismatch.of_field(member, actual, count)
        members.append(replace(member, type=kind, offset=offset))
    return struct(declared.name, members, _numbers(next(answers))[0])
