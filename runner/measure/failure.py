"""How the measuring of a point ends early."""

from runner.results.record import Status


class Stop(Exception):
    """The point gets `status` and `reason`, and no figures."""

    def __init__(
        self, status: Status, reason: str, *, tainted: bool = False, refusal: bool = False
    ) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.tainted = tainted  # the process may be damaged, and must not measure again
        self.refusal = refusal  # the manifest is at fault, not the kernel


def skip(reason: str) -> Stop:
    return Stop(Status.SKIPPED, reason)
