"""Rivals from cuDNN and cuSPARSE, through PyTorch, which works on our buffers without a copy."""

import warnings
from typing import Any

import torch


def conv2d(images: Any, weights: Any) -> dict[str, Any]:
    """cuDNN tries its algorithms in the first call of each size, and then keeps the fastest."""
    # cuDNN wants the weights of each output image together. That small copy is part of the time.
    filters = _tensor(weights).permute(3, 0, 1, 2).contiguous()
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        return {"result": torch.nn.functional.conv2d(_tensor(images), filters)}


def spmv(starts: Any, columns: Any, values: Any, x: Any, y: Any) -> None:
    parts, side = map(_tensor, (starts, columns, values)), x.shape[0]
    with warnings.catch_warnings(action="ignore"):  # PyTorch says that CSR is still in beta.
        matrix = torch.sparse_csr_tensor(*parts, size=(side, side), check_invariants=False)
    torch.mv(matrix, _tensor(x), out=_tensor(y))


def _tensor(array: Any) -> Any:
    if not torch.cuda.is_available():
        raise ImportError(
            f"PyTorch {torch.__version__} cannot use this card. Install a build for CUDA from "
            "https://pytorch.org/get-started/locally/."
        )
    return torch.from_dlpack(array)
