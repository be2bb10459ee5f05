"""The worker of `check` and `inspect` that runs under compute-sanitizer or ncu."""

from dataclasses import replace

from runner.backends.cuda import backend
from runner.backends.cuda.driver.api import profiling
from runner.check.single_launch import SingleLauncher
from runner.errors import UserError
from runner.manifest.manifest import Manifest
from runner.measure.session import INTERNAL_TIMEOUT_S
from runner.process.watchdog import Watchdog
from runner.results.point import Point
from runner.results.result import Result, Status


class CardLauncher:
    """Launches a point on a card through CUDA, in a child process. Call `open` first."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog

    def open(self, hardware: str, timeout_s: float) -> None:
        """Open the card with this `Device.hardware`. `timeout_s` is for a build or a launch."""
        self._watchdog.expect("start", INTERNAL_TIMEOUT_S)
        card = next((one for one in backend.devices() if one.hardware == hardware), None)
        if card is None:
            raise UserError("CUDA's driver does not list this card.")
        context = backend.open_device(card.id)
        self._launcher = SingleLauncher(
            context, backend.translate_errors, self._watchdog, timeout_s
        )

    def launch(self, manifest: Manifest, point: Point, seed: int) -> tuple[Result, bool]:
        """Launch the point once, as `SingleLauncher.launch` does."""
        return self._launcher.launch(_with_line_numbers(manifest), point, seed)

    def profile(self, manifest: Manifest, point: Point, seed: int) -> None:
        """Launch the point twice, and let the profiler see only the second launch.

        In its first launch, a call may compile or try several kernels.
        """
        self.launch(manifest, point, seed)
        with profiling():
            result, _ = self.launch(manifest, point, seed)
        if result.status is not Status.OK:
            raise UserError(result.reason)


def _with_line_numbers(manifest: Manifest) -> Manifest:
    """Build with line information, so that the tools can name source lines.

    The option does not change the machine code.
    """
    variants = {}
    for name, variant in manifest.variants.items():
        options = (*variant.sources.options, "--generate-line-info")
        variants[name] = replace(variant, sources=replace(variant.sources, options=options))
    return replace(manifest, variants=variants)
