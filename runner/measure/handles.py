"""What the driver takes for each kind of argument."""

from collections.abc import Mapping
from typing import Any

from runner.backends.opencl.context import Image, Memory, Queue, create_image, create_sampler
from runner.backends.opencl.program import LocalMemory
from runner.workload.arguments import Array, ImageSampler, NullPointer, ResolvedArgument, Scalar
from runner.workload.outcome import skip


def handle(queue: Queue, memory: Mapping[str, Memory], argument: ResolvedArgument) -> Any:
    if isinstance(argument, NullPointer):
        return None
    if isinstance(argument, Scalar):
        return argument.packed.tobytes()
    if isinstance(argument, ImageSampler):
        return create_sampler(
            queue.context, argument.normalized, argument.addressing, argument.filter
        )
    return LocalMemory(argument.nbytes) if argument.role == "local" else memory[argument.name]


def image_for(queue: Queue, array: Array) -> Image:
    kind = array.type
    image = create_image(queue.context, array.shape, kind.dtype, kind.width, array.normalized)
    if image is None:
        raise skip(f"{queue.device.name} has no images of {kind.name}, which {array.name} needs.")
    return image
