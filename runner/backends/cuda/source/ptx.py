"""Read what a kernel uses from its PTX: variables, dynamic shared memory and printf."""

import re
from dataclasses import dataclass

_WORD = re.compile(r"%?[\w$]+")
_FUNCTION = re.compile(r"^(?:\.\w+ +)*\.(entry|func)\s+(?:\([^()]*\)\s*)?([\w$]+)", re.MULTILINE)
_VARIABLE = re.compile(
    r"^((?:\.\w+ +)*)\.(global|const|shared)\b[^=;\[]*?([\w$]+)(?:\[\d*\])*\s*(=[^;]*)?;",
    re.MULTILINE,
)
_PARAMETER = re.compile(r"\.param\b.*?\.[bfsu](\d+)\b[^\[\n]*(?:\[(\d+)\])?")
# The compiler makes these read-only variables: strings, initial values and math tables.
_GENERATED = re.compile(r"\$str|__cudart_|__unnamed_|__const_|__T\d|_ZTV")


@dataclass(frozen=True)
class Usage:
    """What one kernel uses, itself or through the functions that it calls."""

    variables: frozenset[str]  # The symbols of `__device__` variables, which a launch can change.
    constants: frozenset[str]  # The symbols of `__constant__` variables.
    dynamic_shared: bool
    printf: bool
    grid_sync: bool


class Ptx:
    """The functions and variables of one PTX module."""

    def __init__(self, text: str) -> None:
        text = re.sub(r"//.*", "", text)
        self.kernels: list[str] = []  # These are their symbols.
        self.parameter_bytes: dict[str, list[int]] = {}  # The key is a kernel's symbol.
        self._mentions: dict[str, set[str]] = {}
        self._spaces: dict[str, str] = {}
        for linkage, space, symbol, value in _VARIABLE.findall(text):
            is_dynamic = space == "shared" and ".extern" in linkage
            self._spaces[symbol] = "dynamic" if is_dynamic else space
            self._mentions[symbol] = set(_WORD.findall(value))
        starts = list(_FUNCTION.finditer(text))
        for start, end in zip(starts, [*(one.start() for one in starts[1:]), None], strict=False):
            # A prototype ends at a semicolon. The variables that follow it are not its own.
            if body := re.match(r"([^;{]*)\{(.*)^\}", text[start.end() : end], re.S | re.MULTILINE):
                self._mentions[start[2]] = set(_WORD.findall(body[2]))
                if start[1] == "entry":
                    self.kernels.append(start[2])
                    self.parameter_bytes[start[2]] = [
                        int(bits) // 8 * int(count or 1)
                        for bits, count in _PARAMETER.findall(body[1])
                    ]

    def usage(self, kernel: str) -> Usage:
        reached, waiting = {kernel}, [kernel]
        while waiting:
            new = self._mentions.get(waiting.pop(), set()) - reached
            reached |= new
            waiting += new

        def in_space(space: str) -> frozenset[str]:
            symbols = (one for one in reached if self._spaces.get(one) == space)
            return frozenset(symbol for symbol in symbols if not _GENERATED.match(symbol))

        return Usage(
            variables=in_space("global"),
            constants=in_space("const"),
            dynamic_shared=bool(in_space("dynamic")),
            printf="vprintf" in reached,
            # Cooperative groups read the address of the grid's barrier from this register.
            grid_sync="%envreg1" in reached,
        )
