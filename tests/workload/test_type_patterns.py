"""Arguments whose type follows a param, such as `float{VW}`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import GPU, accepted, load_manifest, point, refused, skipped

from runner.errors import UserError
from runner.manifest.data.dims import data_dims
from runner.manifest.type_patterns import fill
from runner.manifest.types import SCALARS, element_type
from runner.plan.search_space import tunables
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload

MANIFEST = """\
code: |
  kernel void add_row(V a, global const V *x, global const V *row, global V *y) {
      const size_t i = get_global_id(1) * get_global_size(0) + get_global_id(0);
      y[i] = a * x[i] + row[get_global_id(0)];
  }
dims: [m, n]
params: {VW: [4, 1, 16], T: [float, int]}
defines: {V: "{T}{VW}"}
args:
  a: {type: "{T}{VW}", value: 3}
  x: {type: "{T}{VW}", shape: [m, n // VW], role: in}
  row: {type: "{T}{VW}", shape: [n // VW], role: in}
  y: {type: "{T}{VW}", shape: [m, n // VW], role: out}
global_size: [n // VW, m]
reference: {y: "a * x + row[None, :]"}
"""


@pytest.fixture
def read(tmp_path):
    def reader(text=MANIFEST):
        (tmp_path / "rows.yaml").write_text(text)
        return load_manifest(tmp_path / "rows.yaml")

    return reader


def measure(lab, manifest, **params):
    return lab.point_runner(manifest).measure(point(manifest, (5, 32), None, params), 0).result


@settings(max_examples=30, derandomize=True)
@given(st.sampled_from(list(SCALARS)), st.sampled_from([1, 2, 3, 4, 8, 16]))
def test_a_pattern_gives_its_scalar_and_width(scalar, width):
    kind = element_type(fill("{T}{ 2 * VW / 2 }", {"T": scalar, "VW": width}), "float")
    assert (kind.dtype, kind.width) == (SCALARS[scalar], width)
    assert element_type(f"{scalar}{width}", "float") == kind


@pytest.mark.parametrize("params", [{"VW": 1}, {"VW": 4}, {"VW": 16, "T": "int"}])
def test_one_reference_serves_every_width(lab, read, params):
    result = measure(lab, read(), **params)
    accepted(result)
    assert (result.bytes, result.unused_param) == (4 * 11 * 32, None)


def test_a_width_that_opencl_lacks_is_skipped(lab, read):
    skipped(measure(lab, read(), VW=5), "there is no float5")


def test_the_signature_is_checked_with_the_points_type(lab, read):
    manifest = read(MANIFEST.replace('{V: "{T}{VW}"}', "{V: float4}"))
    refused(measure(lab, manifest, VW=1), "build_failed", "float4.* and float in the manifest")


def test_tune_searches_the_width_and_not_the_type_of_number(read):
    assert tunables(read().variant(None, "cpu").spec) == ["VW"]
    longer = read(MANIFEST.replace("n // VW", "n"))
    assert tunables(longer.variant(None, "cpu").spec) == []


def test_a_data_file_has_the_same_shape_at_every_width(read, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((5, 32)))
    variant = read(MANIFEST.replace("role: in}", "role: in, init: x.npy}", 1)).variant(None, "cpu")
    assert data_dims(variant) == data_dims(variant, {"VW": 1}) == {"m": 5, "n": 32}


def test_a_whole_type_needs_no_quotes_and_a_fixed_width_keeps_its_axis(read):
    text = MANIFEST.replace('"{T}{VW}", shape: [m', "{T}, shape: [m").replace("{VW}", "2")
    manifest = read(text.replace("[float, int]", "[real, int]"))
    chosen = point(manifest, (5, 32), dtype="short")
    x, row, _ = build_workload(resolve_point(chosen, manifest, GPU)).arrays
    assert (x.type.name, row.type.name) == ("short", "short2")
    assert row.view(np.zeros(row.nbytes, np.uint8)).shape == (8, 2)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ('"float{WV}"', "args.a.type: Unknown name 'WV'"),
        ('"flaot{VW}"', "args.a.type: Unknown type 'flaot4'. Did you mean 'float4'"),
        ('"float{VW"', r"is like float\{VW\}"),
        ("float{VW}", r'needs quotes. So does a type such as "float\{VW\}"'),
    ],
)
def test_mistakes_are_explained(read, written, message):
    with pytest.raises(UserError, match=message):
        read(MANIFEST.replace('"{T}{VW}", value', f"{written}, value"))
