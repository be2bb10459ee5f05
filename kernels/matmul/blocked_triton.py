"""Blocking, in Triton. A program computes one tile of C from slices of A and B.

The code says only what happens to whole tiles. The compiler chooses each thread's registers, stages
the slices in shared memory and overlaps their loads, which blocked.cu does by hand.
"""

# Triton reads a kernel's annotations itself, so the kernel cannot have mypy's.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

from typing import Any

import torch  # Triton asks PyTorch for the current device and stream.
import triton
import triton.language as tl

BAND = tl.constexpr(8)  # This many rows of tiles are computed together.


@triton.jit
def tile_of_product(
    a, b, c, m, n, k, TILE_M: tl.constexpr, TILE_N: tl.constexpr, DEPTH: tl.constexpr
):
    # Programs go down the columns of one band of tiles at a time. Those that run together then
    # share their slices of both A and B in the cache.
    per_band = BAND * tl.cdiv(n, TILE_N)
    band, place = tl.program_id(0) // per_band, tl.program_id(0) % per_band
    height = tl.minimum(BAND, tl.cdiv(m, TILE_M) - band * BAND)
    # A matrix can have over 2**31 elements, so its offsets need 64 bits.
    rows = ((band * BAND + place % height) * TILE_M + tl.arange(0, TILE_M)).to(tl.int64)[:, None]
    columns = (place // height * TILE_N + tl.arange(0, TILE_N))[None, :]

    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, k, DEPTH):
        depths = start + tl.arange(0, DEPTH)
        across, down = depths[None, :], depths.to(tl.int64)[:, None]
        slice_a = tl.load(a + rows * k + across, (rows < m) & (across < k), other=0)
        slice_b = tl.load(b + down * n + columns, (down < k) & (columns < n), other=0)
        # By default Triton would round floats to TF32, which keeps only 10 bits of their 23.
        sums = tl.dot(slice_a, slice_b, sums, input_precision="ieee")
    tl.store(c + rows * n + columns, sums, (rows < m) & (columns < n))


def matmul(
    a: Any, b: Any, c: Any, TILE_M: int, TILE_N: int, DEPTH: int, WARPS: int, STAGES: int
) -> None:
    if not torch.cuda.is_available():
        raise ImportError(
            f"PyTorch {torch.__version__}, which Triton needs, cannot use this card. Install a "
            "build for CUDA from https://pytorch.org/get-started/locally/."
        )
    (m, k), n = a.shape, b.shape[1]
    tiles = triton.cdiv(m, TILE_M) * triton.cdiv(n, TILE_N)
    options = {"num_warps": WARPS, "num_stages": STAGES, "enable_fp_fusion": True}
    tile_of_product[(tiles,)](a, b, c, m, n, k, TILE_M, TILE_N, DEPTH, **options)
