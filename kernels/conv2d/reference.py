"""The convolution as one matrix product for each row of the output."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray


def convolve(images: NDArray[Any], weights: NDArray[Any]) -> dict[str, NDArray[Any]]:
    windows = sliding_window_view(images, weights.shape[1:3], axis=(1, 2))  # input, y, x, dy, dx
    rows = [
        np.tensordot(weights, windows[:, y], axes=([0, 1, 2], [0, 2, 3]))
        for y in range(windows.shape[1])
    ]
    return {"result": np.stack(rows, axis=1)}
