"""Choose the colours of series runs, so that the curves of several sweeps can be told apart."""

from collections import Counter
from collections.abc import Iterable, Sequence

from runner.palette import COLOURS

# The first sweep of an experiment has the colours of its report. Later sweeps need more colours.
POOL = (
    *COLOURS,
    *("#dc2626", "#eab308", "#7dc4fa", "#5fd38d", "#f5a3c7", "#7f1d1d", "#14532d", "#c4a7f5"),
)
# A series never gets a colour that it had in one of this many latest sweeps.
_AVOIDED_SWEEPS = 9


class ColourChooser:
    """Hands out the colours of one sweep's series. `SummaryRuns` owns it."""

    def __init__(self, own: Iterable[str], others: Sequence[tuple[str, str]]) -> None:
        """`own` has the colours that this sweep uses already.

        `others` has the key and the colour of the latest series of other sweeps, newest first.
        """
        self._uses = Counter(own)
        self._others = others

    def choose(self, key: str) -> str:
        """Return a colour for a series: if possible one that no recent series has."""
        same_series = [colour for other, colour in self._others if other == key][:_AVOIDED_SWEEPS]
        recent = [colour for _, colour in self._others]

        def drawbacks(colour: str) -> tuple[bool, int, int]:
            age = recent.index(colour) if colour in recent else len(recent)
            return colour in same_series, self._uses[colour], -age

        chosen = min(POOL, key=drawbacks)
        self._uses[chosen] += 1
        return chosen
