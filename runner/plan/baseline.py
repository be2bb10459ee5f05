"""Plan the points of `baseline=VARIANT`: that variant, on every problem that the sweep has.

The baseline takes from the other points whatever defines the problem or the way it is timed, such
as the size, the dtype and the cache's state. It keeps its own defaults for the params and the
work-group, so that every point of one problem is compared with the same baseline.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from runner.config.axis import pick
from runner.config.schema import CHOICES
from runner.manifest.manifest import Manifest, Variant
from runner.plan.grid import Grid
from runner.plan.search_space import problem_keys


def read_baseline(text: str, manifests: Iterable[Manifest]) -> str:
    """Return `none`, `numpy`, or the name of a variant that at least one of the kernels has."""
    words = CHOICES["baseline"]
    if text.lower() in words:
        return text.lower()
    variants = (name for manifest in manifests for name in manifest.variants)
    return pick("baseline", text, list(dict.fromkeys([*words, *variants])))


def with_baseline(grids: Sequence[Grid], manifests: dict[str, Manifest], name: str) -> list[Grid]:
    """Add the grids of the baseline `name`, for each kernel that has such a variant.

    They come first. So a budget is not spent on a size before its baseline is measured, and where
    the user's own grids have the same point, it is the baseline's that is kept.
    """
    added: dict[Hashable, list[Grid]] = defaultdict(list)
    for grid in grids:
        baseline = manifests[grid.manifest_key].variants.get(name)
        if baseline and baseline.spec.dims == grid.dims:
            for new in _baseline_grids(grid, baseline):
                if new not in added[new.family]:
                    added[new.family].append(new)
    others = (g for g in grids if replace(g, is_baseline=True) not in added.get(g.family, ()))
    return [*itertools.chain(*added.values()), *others]


def _baseline_grids(grid: Grid, baseline: Variant) -> Iterator[Grid]:
    """Yield the grids that hold the baseline's point for each point of `grid`. Usually it is one.

    A link can compute the problem from an axis that the baseline does not take, as
    `size=${params.TILE}` does. Each value of that axis then gives a grid.
    """
    kept = problem_keys(baseline)

    def is_taken(key: str) -> bool:
        return key in kept or not (key == "local_size" or key.startswith("params."))

    links = [link for link in grid.links if is_taken(link.key)]
    axes = {"local_size": grid.local_sizes} | {f"params.{n}": v for n, v in grid.params.items()}
    read = sorted({key for link in links for key in link.sources if not is_taken(key)})
    for row in itertools.product(*(axes[key] for key in read)):
        yield replace(
            grid,
            variant=baseline.name,
            local_sizes=grid.local_sizes if is_taken("local_size") else (None,),
            params={name: v for name, v in grid.params.items() if is_taken(f"params.{name}")},
            links=tuple(link.filled_in(dict(zip(read, row, strict=True))) for link in links),
            is_baseline=True,
        )
