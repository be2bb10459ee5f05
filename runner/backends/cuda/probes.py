"""Measure a card's ceilings with the kernels in `probes.cu` and `tensor_probe.cu`."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runner.backends import probing
from runner.backends.base import DeviceError
from runner.backends.cuda.driver.module import Module, load_packaged
from runner.backends.cuda.driver.queue import Queue
from runner.backends.nvidia import WARP

_THREADS = 256
_VECTOR_BYTES = 16
# A probe has this many blocks for each multiprocessor. That makes whole waves, whether a
# multiprocessor holds 1, 2, 3, 4, 6 or 8 of them at a time.
_BLOCKS_PER_UNIT = 24
_TENSOR_DATA_BYTES = 4096
_HOPPER = 90
# These cards reach their peak only with the instruction tcgen05.mma, for which there is no probe.
_TCGEN05 = range(100, 120)


@dataclass(frozen=True)
class TensorInstruction:
    """A tensor-core instruction, which multiplies an m×k matrix by a k×n one.

    `registers` has the number of registers in which a thread holds the result, A and B. wgmma has
    none for B, which it reads from shared memory. `word` is the C type of the result's registers.
    """

    shape: tuple[int, int, int]
    types: str
    registers: tuple[int, int, int]
    word: str = "unsigned"
    flags: str = ""  # These are wgmma's operands after B.

    @property
    def is_wgmma(self) -> bool:
        return self.registers[2] == 0

    @property
    def steps(self) -> int:
        return 16 if self.is_wgmma else 8

    @property
    def flops_per_thread(self) -> float:
        """The work of one turn of the probe's loop. A warpgroup has four warps."""
        return self.steps * 2 * math.prod(self.shape) / (4 * WARP if self.is_wgmma else WARP)

    def options(self) -> list[str]:
        """Return the compiler's options that define the macros of `tensor_probe.cu`."""
        count, a_count, b_count = self.registers
        shape = "m{}n{}k{}".format(*self.shape)
        letter = {"unsigned": "r", "float": "f", "double": "d"}[self.word]
        d, a = _operand(0, count), _operand(count, a_count)
        input_letter = "d" if self.word == "double" else "r"
        inputs = [f'"{input_letter}"(in[{index}])' for index in range(a_count + b_count)]
        if self.is_wgmma:
            name = f"wgmma.mma_async.sync.aligned.{shape}.{self.types}"
            operands = f"{d}, {a}, %{count + a_count}, {self.flags}"
            inputs.append('"l"(descriptor)')
        else:
            name = f"mma.sync.aligned.{shape}.row.col.{self.types}"
            operands = f"{d}, {a}, {_operand(count + a_count, b_count)}, {d}"
        macros = {
            "INSTRUCTION": f'"{name}"',
            "OPERANDS": f'"{operands}"',
            "ACCUMULATORS": ", ".join(f'"+{letter}"(d[{index}])' for index in range(count)),
            "COUNT": count,
            "WORD": self.word,
            "INPUTS": ", ".join(inputs),
            "STEPS": self.steps,
        }
        if self.is_wgmma:
            macros["WARPGROUP"] = 1
        return [f"-D{macro}={value}" for macro, value in macros.items()]


# The fastest instruction for each type of input. Half is summed in half where mma.sync is used,
# because a GeForce card sums in float at half the rate.
_TURING = {
    "half": TensorInstruction((16, 8, 8), "f16.f16.f16.f16", (2, 2, 1)),
    "int8": TensorInstruction((8, 8, 16), "s32.s8.s8.s32", (2, 1, 1)),
}
_AMPERE = {
    "half": TensorInstruction((16, 8, 16), "f16.f16.f16.f16", (2, 4, 2)),
    "bfloat16": TensorInstruction((16, 8, 16), "f32.bf16.bf16.f32", (4, 4, 2)),
    "tf32": TensorInstruction((16, 8, 8), "f32.tf32.tf32.f32", (4, 4, 2)),
    "double": TensorInstruction((8, 8, 4), "f64.f64.f64.f64", (2, 1, 1), "double"),
    "int8": TensorInstruction((16, 8, 32), "s32.s8.s8.s32", (4, 4, 2)),
}
_WGMMA = {
    "half": TensorInstruction((64, 128, 16), "f32.f16.f16", (64, 4, 0), "float", "1, 1, 1, 0"),
    "bfloat16": TensorInstruction(
        (64, 128, 16), "f32.bf16.bf16", (64, 4, 0), "float", "1, 1, 1, 0"
    ),
    "tf32": TensorInstruction((64, 128, 8), "f32.tf32.tf32", (64, 4, 0), "float", "1, 1, 1"),
    "double": TensorInstruction((16, 8, 16), "f64.f64.f64.f64", (4, 8, 4), "double"),
    "int8": TensorInstruction((64, 128, 32), "s32.s8.s8", (64, 4, 0), "unsigned", "1"),
}


def tensor_instruction(scalar: str, compute_capability: int) -> TensorInstruction | None:
    """Return the instruction that reaches a card's peak, or None if it has none for this type."""
    if compute_capability in _TCGEN05 and scalar != "double":
        raise DeviceError(
            f"the tensor cores of compute capability {compute_capability / 10} have no probe"
        )
    if compute_capability == _HOPPER:
        return _WGMMA[scalar]
    return (_AMPERE if compute_capability >= 80 else _TURING).get(scalar)


class Probes:
    """The ceiling benchmarks for one card. It implements `base.Probes`."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._blocks = queue.device.compute_units * _BLOCKS_PER_UNIT

    @cached_property
    def _module(self) -> Module:
        return load_packaged(self._queue, "probes.cu")

    def gflops(self, scalar: str) -> float:
        kernel = self._module.function(f"multiply_add_{scalar}")
        threads = self._blocks * _THREADS
        data = self._queue.allocate(threads * 8)

        def run(turns: int) -> None:
            kernel.prepare_1d(self._blocks, _THREADS, data, np.float32(0.5), np.int32(turns))()

        return probing.best_rate(self._queue, run) * threads * probing.FLOPS_PER_ITERATION / 1e9

    def matrix_gflops(self, scalar: str) -> float:
        instruction = tensor_instruction(scalar, self._queue.device.compute_capability)
        if instruction is None:  # Such a card computes this type on its ordinary lanes.
            return self.gflops("double" if scalar == "double" else "float")
        module = load_packaged(self._queue, "tensor_probe.cu", *instruction.options())
        kernel, threads = module.function("tensor"), self._blocks * _THREADS
        data = self._queue.allocate(_TENSOR_DATA_BYTES)

        def run(turns: int) -> None:
            kernel.prepare_1d(self._blocks, _THREADS, data, np.int32(turns))()

        return probing.best_rate(self._queue, run) * threads * instruction.flops_per_thread / 1e9

    def memory_gbps(self) -> float:
        nbytes, buffers = probing.memory_buffers(self._queue)
        blocks, rates = nbytes // (_VECTOR_BYTES * _THREADS), []
        for name, passes in probing.MEMORY_PASSES.items():
            launch = self._module.function(name).prepare_1d(blocks, _THREADS, *buffers)
            rates.append(probing.calls_per_s(self._queue, launch) * passes * nbytes / 1e9)
        return max(rates)

    def transfer_gbps(self) -> tuple[float, float]:
        return probing.transfer_gbps(self._queue)


def _operand(first: int, count: int) -> str:
    """Write a vector of asm operands, such as {%0, %1}."""
    return "{" + ", ".join(f"%{first + index}" for index in range(count)) + "}"
