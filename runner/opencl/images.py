"""2-D images and their samplers."""

from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl

Image: TypeAlias = cl.Image

_ORDERS = {1: "R", 2: "RG", 4: "RGBA"}


def create_image(
    context: cl.Context,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    channels: int,
    normalized: bool,
) -> Image | None:
    """An image of [height, width] pixels, or None if the device lacks the format."""
    bits = 8 * dtype.itemsize
    if dtype.kind == "f":
        name = "FLOAT" if bits == 32 else "HALF_FLOAT"
    elif normalized:
        name = f"{'S' if dtype.kind == 'i' else 'U'}NORM_INT{bits}"
    else:
        name = f"{'' if dtype.kind == 'i' else 'UN'}SIGNED_INT{bits}"
    wanted = cl.ImageFormat(
        getattr(cl.channel_order, _ORDERS[channels]), getattr(cl.channel_type, name)
    )
    flags = cl.mem_flags.READ_WRITE
    if wanted not in cl.get_supported_image_formats(context, flags, cl.mem_object_type.IMAGE2D):
        return None
    return cl.create_image(context, flags, wanted, shape[::-1])


def create_sampler(
    context: cl.Context, normalized: bool, addressing: str, filter_: str
) -> cl.Sampler:
    mode = getattr(cl.addressing_mode, addressing.upper())
    return cl.Sampler(context, normalized, mode, getattr(cl.filter_mode, filter_.upper()))
