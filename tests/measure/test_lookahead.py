"""The next point is prepared during a long point's samples, and that changes no result."""

import pytest
from kit import accepted, load_manifest, point, skipped

from runner.measure import builds, launches


@pytest.fixture
def measure(lab, monkeypatch):
    """Return a function that measures size `n`, and says whether its workload was ready."""
    manifest = load_manifest(lab.write(constraints=["n != 13"]))
    point_runner, computed = lab.point_runner(manifest, quiet_host=False), []
    compute = builds.build_workload
    monkeypatch.setattr(launches, "LONG_LAUNCH_S", -1.0)
    monkeypatch.setattr(builds, "build_workload", lambda one: computed.append(one) or compute(one))

    def measure(n, following):
        computed.clear()
        outcome = point_runner.measure(point(manifest, n), 0, point(manifest, following))
        return outcome.result, not computed

    measure(100, 200)  # A build's first point does not overlap with anything.
    return measure


def test_only_the_announced_point_uses_what_was_prepared(measure):
    measure(200, following=300)
    for n, following, is_ready in ((300, 400, True), (500, 600, False)):
        result, was_ready = measure(n, following)
        accepted(result)
        assert (result.shape, result.footprint_bytes, was_ready) == ((n,), 8 * n, is_ready)


def test_a_point_that_cannot_be_prepared_is_skipped_in_its_own_turn(measure):
    accepted(measure(200, following=13)[0])
    skipped(measure(13, following=200)[0], "n != 13")
