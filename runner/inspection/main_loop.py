"""Find a kernel's main loop in NVIDIA's PTX, and count its arithmetic and its memory accesses.

This needs no simulator. It cannot know how often a loop or a branch runs. So of all the stretches
without a branch that lie in a loop, it takes the one with the most arithmetic.
"""

import itertools
import re
from collections import Counter

from runner.check.oclgrind_counts import Executed
from runner.manifest.signature import function_name

_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(.*?^\}", re.DOTALL | re.MULTILINE)
_LABEL = re.compile(r"^([\w$]+):", re.MULTILINE)
_BRANCH = re.compile(r"\bbra(?:\.uni)?\s+([\w$]+);")
_INSTRUCTION = re.compile(r"^\s*(?:@!?%\w+\s+)?([a-z]\w*)((?:\.[\w:]+)+)\s", re.MULTILINE)
_FLOPS = {"fma": 2, "mad": 2, "add": 1, "sub": 1, "mul": 1}
_SPECIAL = ("div", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh")
_SPACES = {"global": "global_bytes", "const": "constant_bytes", "shared": "local_bytes"}


def main_loop(ptx: str, entry: str | None) -> Executed | None:
    """Count the core of a kernel's main loop, or return None if no loop has arithmetic.

    `entry` is None for the source's only kernel.
    """
    body = next((found[0] for found in _ENTRY.finditer(ptx) if _is_symbol_of(entry, found[1])), "")
    if re.search(r"\b(w|wg)?mma\.", body):  # Matrix units do arithmetic that is not counted here.
        return None
    labels = {label[1]: label.start() for label in _LABEL.finditer(body)}
    # A loop runs from a label to the last branch back to it.
    ends = {labels.get(branch[1], len(body)): branch.end() for branch in _BRANCH.finditer(body)}
    loops = [(start, end) for start, end in ends.items() if start < end]
    cuts = sorted({*labels.values(), *(branch.end() for branch in _BRANCH.finditer(body))})
    blocks = [
        (sum(start <= first < end for start, end in loops), _count(body[first:last]))
        for first, last in itertools.pairwise(cuts)
    ]
    computing = [(executed.flops, depth, executed) for depth, executed in blocks if depth]
    flops, _, executed = max(computing, key=lambda block: block[:2], default=(0, 0, None))
    return executed if flops else None


def _is_symbol_of(entry: str | None, symbol: str) -> bool:
    """Whether `symbol` names this kernel. C++ mangles `blas::gemm<16>` to _ZN4blas4gemmILi16E..."""
    if entry is None or entry == symbol:
        return True
    name = function_name(entry)
    return symbol.startswith("_Z") and f"{len(name)}{name}" in symbol


def _count(code: str) -> Executed:
    total: Counter[str] = Counter()
    for operation, suffix in _INSTRUCTION.findall(code):
        _, *modifiers, kind = suffix.split(".")
        if kind in ("f32", "f64") and operation in _FLOPS:
            total["flops"] += _FLOPS[operation]
        elif kind in ("f32", "f64") and operation in _SPECIAL:
            total["special"] += 1
        elif operation in ("atom", "red"):
            total["atomics"] += 1
        elif operation in ("ld", "st") and kind[1:].isdigit():
            lanes = next((int(one[1]) for one in modifiers if re.fullmatch(r"v\d", one)), 1)
            for space in _SPACES.keys() & set(modifiers):
                total[_SPACES[space]] += lanes * int(kind[1:]) // 8
    return Executed(**total, has_uncounted_bytes=bool(re.search(r"\b(tex|cp\.async)\.", code)))
