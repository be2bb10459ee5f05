"""The order of sizes."""

from collections.abc import Iterator


def coarse_to_fine(count: int) -> Iterator[int]:
    """Each of range(count) once: the first, the last, then ever finer halves, in scattered order.

    Any prefix covers the whole range evenly, and neighbours are far apart in time.
    """
    last = count - 1
    yield from range(count)[:: max(last, 1)]
    seen = bytearray(count)
    bits = max(last, 0).bit_length()
    for turn in range(1, 1 << bits):
        fraction = int(f"{turn:0{bits}b}"[::-1], 2)
        index = fraction * last >> bits
        if index and not seen[index]:
            seen[index] = 1
            yield index
