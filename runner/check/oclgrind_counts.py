"""Turn the output of `oclgrind --inst-counts` into the arithmetic and the bytes of a launch."""

import ctypes
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from runner.workload.workload import Work

_LINE = re.compile(r"^\s*(\d[^-\n]*?) - (\S.*)$", re.MULTILINE)
_ACCESS = re.compile(r"(?:load|store) (\w+) \((.*) bytes\)")
# The names of OpenCL's built-in functions are mangled: _Z3madDv4_fS_S_ is mad of a float4.
_BUILT_IN = re.compile(r"call _Z(\d+)(\w+)\(\)")
_INTRINSIC = re.compile(r"call llvm\.(\w+)\.(?:v(\d+))?f\d+\(\)")
_FLOATS = re.compile(r"(?:Dv(\d+)_)?(?:f|d|Dh)")
_POINTER = re.compile(r"P(?:U3AS(\d))?[VK]*(Dh|[a-z])")
_SPACES = {"1": "global", "2": "constant", "3": "local", "4": "global"}
_ELEMENT_BYTES = {**dict.fromkeys("ach", 1), **dict.fromkeys(("s", "t", "Dh"), 2)}
_ELEMENT_BYTES |= {**dict.fromkeys("ijf", 4), **dict.fromkeys("lmd", 8)}

_INSTRUCTIONS = {
    **dict.fromkeys(("fadd", "fsub", "fmul"), "flops"),
    **dict.fromkeys(("fdiv", "frem"), "special"),
    **dict.fromkeys(("fcmp", "fneg"), "minor"),
}
# The additions and multiplications of these functions, for each lane.
_FLOPS = {"fma": 2, "mad": 2, "fmuladd": 2, "dot": 2, "length": 2, "mix": 3, "cross": 3}
_FLOPS |= {"distance": 3, "normalize": 3}
_MINOR = re.compile(
    r"f?m(in|ax)\w*|fabs|clamp|step|(copy)?sign\w*|floor|ceil|trunc|r(ound|int)|is\w+|\w+_group_\w+"
)
_NO_ARITHMETIC = re.compile(r"(convert_|shuffle|select|bitselect)\w*")
_UNCOUNTED_ACCESS = re.compile(r"llvm\.mem\w+\S*\.p[124]|async_work_group|(read|write)_image")

# These patterns match the text form of LLVM's bitcode.
_FUNCTION = re.compile(r"^define .*?^\}", re.MULTILINE | re.DOTALL)
_VALUE = r"%[\w.$-]+"
_VECTOR_OPERATION = re.compile(
    rf" +({_VALUE}) = (fadd|fsub|fmul|fdiv|frem|fcmp) [a-z ]*<(\d+) x (?:half|float|double)>"
)
_EXTRACT = re.compile(r"= extractelement <[^>]+> \S+, i\d+ (\d+)")


@dataclass(frozen=True)
class Executed:
    """What the work-items of a launch executed. A vector operation counts once for each lane."""

    flops: int = 0  # Additions and multiplications. A multiply-add counts as two.
    special: int = 0  # Divisions, and functions such as sqrt and exp.
    minor: int = 0  # Comparisons, signs and roundings, which only some people count as FLOPs.
    atomics: int = 0
    # These are the bytes that loads and stores asked for, whether a cache had them or not.
    global_bytes: int = 0
    constant_bytes: int = 0
    local_bytes: int = 0
    # True if images or block copies moved more bytes, which Oclgrind does not count.
    has_uncounted_bytes: bool = False


@dataclass(frozen=True)
class Count:
    """What a point executed in Oclgrind, and what its manifest declares for the same point."""

    executed: Executed
    declared: Work
    buffer_bytes: int  # The size of the inputs plus that of the outputs.


def read_counts(printed: str) -> Executed:
    """Add up the histograms that Oclgrind printed, one for each launch."""
    total: Counter[str] = Counter()
    for times, instruction in _LINE.findall(printed):
        if access := _ACCESS.fullmatch(instruction):
            total[f"{access[1]}_bytes"] += _integer(access[2])
        else:
            for name, amount in _work_of(instruction).items():
                total[name] += _integer(times) * amount
    numbers = ("flops", "special", "minor", "atomics")
    spaces = ("global_bytes", "constant_bytes", "local_bytes")
    return Executed(
        **{name: total[name] for name in (*numbers, *spaces)},
        has_uncounted_bytes=bool(total["uncounted"]),
    )


def _integer(text: str) -> int:
    """Read a number that may have the thousands separators of any locale."""
    return int(re.sub(r"\D", "", text))


def _work_of(instruction: str) -> dict[str, int]:
    """Return what one execution of an instruction adds to the fields of `Executed`."""
    if instruction in _INSTRUCTIONS:
        return {_INSTRUCTIONS[instruction]: 1}
    if _UNCOUNTED_ACCESS.search(instruction):
        return {"uncounted": 1}
    if intrinsic := _INTRINSIC.fullmatch(instruction):
        return _arithmetic(intrinsic[1], int(intrinsic[2] or 1))
    if not (call := _BUILT_IN.fullmatch(instruction)):
        return {}
    name, parameters = call[2][: int(call[1])], call[2][int(call[1]) :]
    if name.startswith(("vload", "vstore", "atom")):
        return _access(name, parameters)
    floats = _FLOATS.match(parameters)
    return _arithmetic(name, int(floats[1] or 1)) if floats else {}


def _arithmetic(function: str, lanes: int) -> dict[str, int]:
    function = function.removeprefix("fast_")
    if function in _FLOPS:
        return {"flops": _FLOPS[function] * lanes - (function == "dot")}
    if _NO_ARITHMETIC.fullmatch(function):
        return {}
    return {"minor" if _MINOR.fullmatch(function) else "special": lanes}


def _access(function: str, parameters: str) -> dict[str, int]:
    """Return the bytes of one call such as vload4 or atomic_add, which reads and writes."""
    if not (pointer := _POINTER.search(parameters)):
        return {"uncounted": 1}
    space = f"{_SPACES.get(pointer[1], 'private')}_bytes"
    nbytes = _ELEMENT_BYTES.get(pointer[2], 4)
    if function.startswith("atom"):
        return {space: 2 * nbytes, "atomics": 1}
    lanes = re.search(r"\d+", function)
    return {space: nbytes * int(lanes[0] if lanes else 1)}


def with_every_lane_counted(bitcode: bytes) -> bytes:
    """Rewrite one of Oclgrind's programs so that its histogram counts each lane of a vector.

    Oclgrind counts the sum of two float4 as one `fadd`. So three more, on scalars, are put after
    it. Call this in a process under Oclgrind, which has loaded the LLVM library that it uses.
    """
    llvm = _Llvm()
    text = llvm.disassemble(bitcode)
    rewritten = _FUNCTION.sub(lambda function: _with_other_lanes(function[0]), text)
    return bitcode if rewritten == text else llvm.assemble(rewritten)


def _with_other_lanes(function: str) -> str:
    lines = function.split("\n")
    users = defaultdict(list)
    for line in (line for line in lines if "@llvm.dbg." not in line):
        for value in re.findall(_VALUE, line.split(" = ", 1)[-1]):
            users[value].append(line)

    # The optimiser turns `v.x + v.y` into a sum of two whole vectors, and takes one lane of that.
    # So only the lanes that are used count.
    used_lanes: dict[str, set[int]] = {}
    for number in reversed(range(len(lines))):
        if not (operation := _VECTOR_OPERATION.match(lines[number])):
            continue
        value, name, every_lane = operation[1], operation[2], set(range(int(operation[3])))
        lanes = used_lanes[value] = set()
        for user in users[value]:
            extract, later = _EXTRACT.search(user), _VECTOR_OPERATION.match(user)
            if extract:
                lanes.add(int(extract[1]))
            else:
                lanes |= used_lanes.get(later[1], every_lane) if later else every_lane
        scalar = f"{'fcmp oeq' if name == 'fcmp' else name} float 1.0, 1.0"
        for lane in range(1, len(lanes)):
            lines[number] += f"\n  %runner.{number}.{lane} = {scalar}"
    return "\n".join(lines)


class _Llvm:
    """The few functions of LLVM's C API that convert between bitcode and its text.

    What they allocate is not freed, because the process counts only a few builds and then ends.
    """

    def disassemble(self, bitcode: bytes) -> str:
        text = self._call("LLVMPrintModuleToString", self._parse(bitcode))
        return ctypes.string_at(text).decode("latin-1")

    def assemble(self, text: str) -> bytes:
        buffer = self._call("LLVMWriteBitcodeToMemoryBuffer", self._parse(text.encode("latin-1")))
        size = self._call("LLVMGetBufferSize", buffer).value or 0
        return ctypes.string_at(self._call("LLVMGetBufferStart", buffer), size)

    def _parse(self, code: bytes) -> ctypes.c_void_p:
        """Read a module from bitcode or from text."""
        size = ctypes.c_size_t(len(code))
        buffer = self._call("LLVMCreateMemoryBufferWithMemoryRangeCopy", code, size, b"kernel")
        context, module, error = (
            self._call("LLVMContextCreate"),
            ctypes.c_void_p(),
            ctypes.c_char_p(),
        )
        self._call("LLVMParseIRInContext", context, buffer, *map(ctypes.byref, (module, error)))
        if not module:
            raise ValueError(f"LLVM cannot read Oclgrind's program: {error.value!r}")
        return module

    def _call(self, name: str, *arguments: object) -> ctypes.c_void_p:
        function = getattr(ctypes.CDLL(None), name)
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))
