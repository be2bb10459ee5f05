"""Correct kernels that are awkward to judge are verified on each runtime, with no tolerance."""

import pytest
from kit import ROOT, RUNTIMES, Lab, load_manifest, point

from runner.plan.sizes import parse_sizes

MANIFEST = load_manifest(ROOT / "tests" / "awkward" / "awkward.yaml")


@pytest.fixture(scope="module", params=RUNTIMES)
def point_runner(request):
    return Lab(Lab.open(*request.param), None).point_runner(MANIFEST)


@pytest.mark.parametrize("name", MANIFEST.variants)
def test_it_is_verified(point_runner, name):
    spec = MANIFEST.variants[name].spec
    assert spec.tolerance is None
    result = point_runner.measure(
        point(MANIFEST, parse_sizes(spec.size, spec.dims)[0], name), 0
    ).result
    assert (result.status, result.reason, result.weak_check) == ("ok", "", None)
    assert result.verified
