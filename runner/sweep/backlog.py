"""The points of a plan that have no result yet, and which of them a budget has room for."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from runner.measure.options import WRONG_RESULTS
from runner.plan.plan import Plan
from runner.results.point import Point
from runner.results.record import Result, result_key
from runner.sweep.estimate import Estimator


class Backlog:
    def __init__(
        self, plan: Plan, results: Iterable[Result], only: tuple[str, Sequence[int]] | None = None
    ) -> None:
        """`only` narrows it to one selector, and to these positions among that one's points."""
        self.plan = plan
        self._done: set[str] = set()
        self.failed_kernels: set[str] = set()  # with a wrong or implausible result
        for result in results:
            self._remember(result)
        self._only = frozenset(only[1]) if only else None
        self.total = plan.n_points * plan.settings.rounds
        self.left = self.total - len(self._done)
        if only:
            rounds = range(plan.settings.rounds)
            self.left = sum(1 for round_ in rounds for _ in self.missing(only[0], round_))

    def note(self, result: Result) -> None:
        self._remember(result)
        self.left -= 1

    def _remember(self, result: Result) -> None:
        self._done.add(result.key)
        if result.status in WRONG_RESULTS:
            self.failed_kernels.add(result.kernel)

    def lacks(self, point: Point, round_: int) -> bool:
        return result_key(point.id, round_) not in self._done

    def missing(self, selector: str, round_: int) -> Iterator[Point]:
        points = self.plan.points(selector)
        if (only := self._only) is not None:
            points = itertools.compress(points, (i in only for i in itertools.count()))
        return (point for point in points if self.lacks(point, round_))

    def affordable(
        self, selector: str, round_: int, estimator: Estimator, deadline: Callable[[], float]
    ) -> Iterator[Point]:
        """Missing points. Each must have its result before the next is taken.

        Where not all can fit, no large point gets more than half of the time left. One that was
        passed over may fit once the estimate is better.
        """
        measured = passed_over = True
        while measured and passed_over:
            measured = passed_over = False
            for point in self.missing(selector, round_):
                if (left_s := deadline() - time.monotonic()) <= 0:
                    return
                most_s = max(left_s / 2, 2 * estimator.fixed_s)
                if estimator.remaining_s > left_s and estimator.cost_s(point) > most_s:
                    passed_over = True
                else:
                    measured = True
                    yield point
