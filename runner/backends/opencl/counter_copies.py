"""Rewrite OpenCL C so that a kernel's work-items add to many copies of a counter, and not to one.

`runner.measure.counting` uses the copies to find out whether a 32-bit counter has wrapped.
"""

import re

from runner.backends.base import COUNTER_HEADER_SLOTS
from runner.manifest.signature import Parameter

# This becomes the kernel's first statement. It moves the counter pointer to the copy that the
# work-item uses. The kernel reads the size and the number of the copies from the start of the
# buffer, so one build serves every size.
_SELECT_COPY = (
    "{counter} += {step} * ({header} + ((global const uint *){counter})[0] * ((get_global_id(0)"
    " + get_global_size(0) * (get_global_id(1) + get_global_size(1) * get_global_id(2)))"
    " % ((global const uint *){counter})[1]));"
)


def redirect_counter(text: str, kernel: str, parameter: Parameter) -> str | None:
    """Return the source `text` with `_SELECT_COPY` inserted at the start of `kernel`.

    The inserted code moves `parameter`, the pointer to the counter, to one of the counter's copies.
    Return None if `text` does not define the kernel. Also return None if another function calls
    the kernel, because the pointer would then be moved twice.
    """
    counter = parameter.name
    step = 4 if parameter.type == "void" else 1  # Arithmetic on a void pointer counts bytes.
    statement = _SELECT_COPY.format(counter=counter, header=COUNTER_HEADER_SLOTS, step=step)

    def with_statement(head: re.Match[str]) -> str:
        return re.sub(rf"\bconst\b(?=[\w\s]*\b{counter}\b)", "", head[0]) + statement

    declared = rf"\bvoid\s+(__attribute__\s*\(\([^;{{}}]*?\)\)\s*)*{kernel}\s*\("
    if len(re.findall(declared, text)) != len(re.findall(rf"\b{kernel}\s*\(", text)):
        return None
    changed, definitions = re.subn(rf"{declared}[^;{{}}]*\{{", with_statement, text)
    return changed if definitions else None
