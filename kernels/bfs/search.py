"""The host's part of the search. Only the device's results say how many levels there are."""

from typing import Any

import numpy as np
from pyopencl import CommandQueue
from pyopencl.array import Array


def search(
    queue: CommandQueue,
    program: Any,
    neighbours: Array,
    depths: Array,
    frontier: Array,
    found: Array,
    n: int,
    DEGREE: int,
    GROUP: int,
) -> None:
    def launch(kernel: Any, work_items: int, *arguments: object) -> None:
        groups = (work_items + GROUP - 1) // GROUP
        kernel(queue, (groups * GROUP,), (GROUP,), *arguments)

    state = depths.data, frontier.data, found.data
    launch(program.start, n, np.int32(n), *state)
    first, end, depth = 0, 1, 1
    while first < end:
        level = np.int32(first), np.int32(end), np.int32(depth)
        launch(program.expand, (end - first) * DEGREE, *level, neighbours.data, *state)
        # This read waits for the launch, and the device then idles until the next one. Those gaps
        # are a cost of the algorithm, so they are part of the call's time.
        first, end, depth = end, int(found.get()[0]), depth + 1
