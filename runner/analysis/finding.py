"""A diagnosis of one result: a code, the evidence in figures, and what to try."""

from dataclasses import dataclass

ADVICE = {
    "weak_check": "Until the test can fail, the figures are marked `unverified`.",
    "unverified": "Add a `reference` or a `check` for every output.",
    "unused_param": "Until that is mended, points that differ in it may run the same code.",
    "repeats_optimised_away": "Make each repeat depend on the last, or repeat with `iterations`.",
    "flops_mismatch": "Check the `flops` formula. If it is right, efficiency changes with size.",
    "transfer_bound": "Keep the data on the device for more launches, in pinned memory.",
    "launch_bound": "Give each launch more work: a larger size, or several kernels fused.",
    "underfilled": "Use more work-items, smaller work-groups or tiles, or a larger size.",
    "cache_resident": "For memory's speed, use cache=cold and a larger size.",
    "cliff": "Look for strides that collide in cache or memory banks; try padding the rows.",
    "noisy": "Close other programs, or raise timing.time_cap or `rounds`.",
    "drift": "Raise `warmup` if it speeds up. If it slows down, look for heat or other load.",
    "cold_start": "Leave the first launch out of your own timings, as warmup=auto does.",
}


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    evidence: str

    @property
    def advice(self) -> str:
        return ADVICE[self.code]
