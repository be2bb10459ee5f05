"""Translate the PTX of simple kernels to C, which `kernel.h` runs on the CPU.

It knows the common scalar instructions, barriers, shuffles and atomics, but no calls of functions
that were not inlined. Tensor-core instructions do nothing. Any other instruction fails the launch.
"""

import re

_TYPE = re.compile(r"[usbf]\d+|bf16|pred")
_VARIABLE = re.compile(
    r"(\.extern )?\.(global|const|shared|local) (?:\.align \d+ )?\.\w\D*(\d+) ([\w$]+)"
    r"(?:\[(\d*)\])?(?: = ([^;]*))?;"
)
_IDLE = ("mma", "wgmma", "fence", "membar", "prefetch")
_SPECIAL = {
    **{f"%tid.{axis}": f"thread->{axis}" for axis in "xyz"},
    **{f"%ctaid.{axis}": f"block->{axis}" for axis in "xyz"},
    **{f"%nctaid.{axis}": f"block->shape[{index}]" for index, axis in enumerate("xyz")},
    **{f"%ntid.{axis}": f"block->shape[{3 + index}]" for index, axis in enumerate("xyz")},
    "%laneid": "thread->index % 32",
    "%globaltimer": "now_ns()",
    "%clock64": "now_ns()",
    "WARP_SZ": "32",
}
# In these expressions, a to d are the operands, and w is the width of their type in bits.
_EXPRESSIONS = {
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "mul": "{a} * {b}",
    "mad": "{a} * {b} + {c}",
    "mul.wide": "(s64){a} * {b}",
    "mad.wide": "(s64){a} * {b} + {raw_c}",
    "mul.hi": "(__int128){a} * {b} >> {w}",
    "fma": "(f64){a} * {b} + {c}",
    "div": "{a} / {b}",
    "rem": "{a} % {b}",
    "rcp": "1 / {a}",
    "neg": "-{a}",
    "abs": "{a} < 0 ? -{a} : {a}",
    "min": "{a} < {b} || {b} != {b} ? {a} : {b}",
    "max": "{a} > {b} || {b} != {b} ? {a} : {b}",
    "sqrt": "__builtin_sqrt({a})",
    "rsqrt": "1 / __builtin_sqrt({a})",
    "lg2": "__builtin_log2({a})",
    "copysign": "__builtin_copysign({b}, {a})",
    "ex2": "__builtin_exp2({a})",
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "not": "{w} == 1 ? !{a} : ~{a}",
    "shl": "(u32){raw_b} < {w} ? {a} << (u32){raw_b} : 0",
    "shr": "(__int128){a} >> ((u32){raw_b} < {w} ? (u32){raw_b} : {w})",
    "bfe": "{a} << {w} - {raw_b} - {raw_c} >> {w} - {raw_c}",
    "bfi": "{b} & ~((1ull << {d}) - 1 << {c}) | ({a} & (1ull << {d}) - 1) << {c}",
    "prmt": "permute({a}, {b}, {c})",
    "selp": "{raw_c} ? {a} : {b}",
    "exch": "{b}",
    "cas": "{a} == {b} ? {c} : {a}",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ROUNDINGS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_SHUFFLES = {"down": "lane + {}", "up": "lane - {}", "bfly": "lane ^ {}", "idx": "{} % 32"}


def to_c(text):
    text = re.sub(r"//.*|^\s*\.(loc|file|pragma)\b.*", "", text, flags=re.MULTILINE)
    text = re.sub(r"[ \t]+", " ", text)
    head, *entries = re.split(r"\.entry ", text)
    lines, addresses = [], {}
    for _, space, bits, name, count, values in _VARIABLE.findall(text):
        if space in ("global", "const"):
            addresses[name] = f"(u64)v{len(lines)}"
            values = "{" + (values.strip("{}") or "0") + "}"
            size = f"[{count or 1}] __attribute__((aligned(16)))"
            lines.append(f"static u{bits} v{len(lines)}{size} = {values};")
    for entry in entries:
        lines.append(_Kernel(entry, head, addresses).to_c())
    return "\n".join(lines)


class _Kernel:
    def __init__(self, entry, head, addresses):
        self.name, parameters, self.body = re.match(
            r"(?s)(\w+)\((.*?)\).*?\{(.*)\}", entry
        ).groups()
        self.addresses, self.registers, self.sizes = dict(addresses), {}, []
        self.shared_bytes = self.local_bytes = self.pauses = 0
        for bits, name, count in re.findall(
            r"\.[usbf](\d+)[^,]*? (\w+_param_\d+)(?:\[(\d+)\])?", parameters
        ):
            self.addresses[name] = f"(u64)block->parameters[{len(self.sizes)}]"
            self.sizes.append(int(bits) // 8 * int(count or 1))
        # Dynamic shared memory, which is `extern`, sorts after the static arrays.
        for _, space, bits, name, count, _ in sorted(_VARIABLE.findall(head + self.body)):
            size = (int(bits) // 8 * int(count or 1) + 15) // 16 * 16
            if space == "shared":
                self.addresses[name] = str(self.shared_bytes)
                self.shared_bytes += size if count or int(bits) > 8 else 0
            elif space == "local":
                self.addresses[name] = f"(u64)(r->local + {self.local_bytes})"
                self.local_bytes += size

    def to_c(self):
        body = re.sub(r"\.reg\b[^;]*;", "", _VARIABLE.sub("", self.body))
        body = re.sub(r"\$(\w+):", r"label \1;", body)
        statements = (one.lstrip("{} \n") for one in body.split(";"))
        code = "\n".join(self.statement(" ".join(one.split())) for one in statements if one)
        fields = "".join(f"u64 {name}; " for name in self.registers.values())
        state = f"struct state_{self.name}"
        # The registers of a kernel that never gives way can be the function's own variables.
        registers = "*r = (void *)thread" if self.pauses else "own, *r = &own"
        sizes = ", ".join(map(str, [self.shared_bytes, 0, len(self.sizes), *self.sizes]))
        return f"""
            {state} {{ Thread thread; {fields} _Alignas(16) char local[{self.local_bytes}]; }};
            static int run_{self.name}(Thread *thread, Block *block) {{
                {state} {registers};
                {"if (thread->resume) goto *thread->resume;" if self.pauses else ""}
                {code}
                return DONE;
            }}
            static int launch_{self.name}(char **parameters, u32 *shape) {{
                long size = sizeof({state});
                return launch(run_{self.name}, size, {self.shared_bytes}, parameters, shape);
            }}
            struct {{ void *run; int numbers[67]; }} kernel_{self.name} = {{
                launch_{self.name}, {{{sizes}}}
            }};"""

    def statement(self, text):
        guard, name, rest = re.fullmatch(r"(?:@(\S+) )?([\w.:]+) ?(.*)", text).groups()
        operands = [one.strip() for one in re.findall(r"\{[^}]*\}|[^,{ ][^,]*", rest)]
        code = self.instruction(*name.split("."), operands=operands)
        return f"if ({self.bits(guard)}) {{ {code} }}" if guard else code

    def bits(self, operand):
        """Return the C for an operand's bits. For a register, it can be assigned to."""
        if operand.startswith("!"):
            return f"!{self.bits(operand[1:])}"
        if re.match(r"0[fFdD]", operand):
            return f"0x{operand[2:]}ull"
        if re.match(r"-?\d", operand):
            return f"(u64){operand.rstrip('U')}ull"
        if known := _SPECIAL.get(operand) or self.addresses.get(operand):
            return f"({known})"
        return "r->" + self.registers.setdefault(operand, f"r{len(self.registers)}")

    def each(self, vector):
        return [self.bits(one.strip()) for one in vector.strip("{}").split(",")]

    def place(self, operand, words, width):
        """Return the C for a pointer to the integer of `width` bits that `[base+offset]` names."""
        base, _, offset = operand.strip("[] ").partition("+")
        address = f"{self.bits(base)} + {offset or 0}"
        if "shared" in words:
            address = f"block->shared + (u32)({address})"
        return f"((u{width} *)({address}))"

    def pause(self, state):
        self.pauses += 1
        return f"thread->resume = &&pause{self.pauses}; return {state}; pause{self.pauses}:;"

    def instruction(self, name, *words, operands):
        types = [word for word in words if _TYPE.fullmatch(word)]
        kind = types[-1] if types else ""
        width = 1 if kind in ("", "pred") else int(kind.lstrip("usbf"))
        match name:
            case _ if name in _IDLE:
                return ";"
            case "label":
                return f"{operands[0]}:;"
            case "bra":
                return f"goto {operands[0].lstrip('$')};"
            case "ret" | "exit":
                return "return DONE;"
            case "call" | "":  # The directives before a call have no name.
                return "return NOT_SUPPORTED;"
            case "trap":
                return "return LAUNCH_FAILED;"
            case "bar" | "barrier":
                return self.pause("YIELDED" if "warp" in words else "AT_BARRIER")
            case "ld" | "st":
                values, address = operands[:2] if name == "ld" else operands[1::-1]
                place, values = self.place(address, words, width), self.each(values)
                extend = f"({kind})" if kind[0] == "s" else ""
                move = f"{{1}} = {extend}p[{{0}}];" if name == "ld" else "p[{0}] = {1};"
                return (
                    f"{{ volatile u{width} *p = {place}; "
                    f"if ((u64)p % {len(values) * width // 8}) return MISALIGNED_ADDRESS; "
                    f"{' '.join(move.format(*pair) for pair in enumerate(values))} }}"
                )
            case "atom" | "red":
                old, address, *values = operands if name == "atom" else ["_", *operands]
                place = self.place(address, words, width)
                operation = next(word for word in words if word in _EXPRESSIONS)
                new = _apply(operation, kind, width, ["old", *map(self.bits, values)])
                return f"{{ u64 old = *{place}; *{place} = {new}; {self.bits(old)} = old; }}"
            case "mov":
                targets, sources = map(self.each, operands)
                parts = (
                    f"(u64)(u{max(8, width // len(sources))}){one} << {width // len(sources) * i}"
                    for i, one in enumerate(sources)
                )
                value = f"!!{sources[0]}" if kind == "pred" else " | ".join(parts)
                step = width // len(targets)
                moves = (f"{one} = value >> {step * i};" for i, one in enumerate(targets))
                return f"{{ u64 value = {value}; {' '.join(moves)} }}"
        first, _, second = operands[0].partition("|")
        target, sources = self.bits(first), [self.bits(one) for one in operands[1:]]
        match name:
            case "cvta":
                sign = "-" if "to" in words else "+"
                shift = f"{sign} (u64)block->shared" if "shared" in words else ""
                return f"{target} = {sources[0]} {shift};"
            case "cvt":
                value = _read(kind, sources[0])
                for word in _ROUNDINGS.keys() & words:
                    value = f"__builtin_{_ROUNDINGS[word]}({value})"
                if "sat" in words:
                    value = f"__builtin_fmin(__builtin_fmax({value}, 0), 1)"
                return f"{target} = {_write(types[0], value)};"
            case "setp":
                a, b = (_read(kind, source) for source in sources)
                unordered = f"({a} != {a} || {b} != {b})"
                if words[0] in ("nan", "num"):
                    return f"{target} = {unordered} == {int(words[0] == 'nan')};"
                test = f"{a} {_COMPARISONS[words[0][:2]]} {b}"
                return f"{target} = {unordered} ? {int(words[0][2:] == 'u')} : {test};"
            case "shfl":
                other = _SHUFFLES[words[1]].format(f"(s32){sources[1]}")
                return f"""thread->offered = {sources[0]}; {self.pause("YIELDED")} {{
                    s32 lane = thread->index % 32, other = {other};
                    if (!({self.bits(second or "_")} = other >= 0 && other < 32)) other = lane;
                    {target} = r[other - lane].thread.offered;
                }} {self.pause("YIELDED")}"""
        operation = ".".join([name, *{"wide", "hi"}.intersection(words)])
        if operation not in _EXPRESSIONS or not kind:
            return "return NOT_SUPPORTED;"
        return f"{target} = {_apply(operation, kind, width, sources)};"


def _apply(operation, kind, width, sources):
    names = {name: _read(kind, source) for name, source in zip("abcd", sources, strict=False)}
    names |= {f"raw_{name}": source for name, source in zip("abcd", sources, strict=False)}
    value = _EXPRESSIONS[operation].format(w=width, **names)
    return f"(u64)({value})" if "wide" in operation else _write(kind, value)


def _read(kind, bits):
    return f"read_{kind}({bits})" if "f" in kind else f"(({kind}){bits})"


def _write(kind, value):
    return f"bits_{kind}({value})" if "f" in kind else f"({kind})({value})"
