"""`dtype=half` and the integer types: their values, their tolerances and their ceilings."""

import numpy as np
import pytest
from kit import GPU, Lab, accepted, built_in, load_manifest, point, refused, skipped

from runner.errors import UserError
from runner.manifest.types import parse_dtype
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload

REAL = {"x": {"type": "real"}, "y": {"type": "real"}}
ROW_SUMS = {
    "args": {"x": {"type": "real", "shape": ["n", "K"]}, "y": {"type": "real"}},
    "reference": {"y": "x.sum(axis=1)"},
}
# `volatile` makes the compiler round the sum after every addition.
SUM = "volatile REAL sum = 0; for (int j = 0; j < K; j++) sum += x[i * K + j]; y[i] = sum;"


@pytest.fixture(scope="module")
def intel():
    return Lab.open("cpu", "Intel")


@pytest.fixture
def half_lab(intel, tmp_path):
    """A lab on a device that has cl_khr_fp16."""
    return Lab(intel, tmp_path)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("uint8", "uchar"),
        ("Int32", "int"),
        ("np.float16", "half"),
        ("fp64", "double"),
        ("unsigned short", "ushort"),
        ("int64_t", "long"),
        ("i8", "char"),
    ],
)
def test_spellings(typed, name):
    assert parse_dtype(typed) == name


def test_another_dtype_is_refused():
    with pytest.raises(UserError, match="Did you mean 'half'"):
        parse_dtype("hafl")


def test_opencl_skips_bfloat16(lab):
    args = {"x": {"type": "real"}, "y": {"type": "real"}}
    skipped(lab.measure(args=args, at={"dtype": "bfloat16"}), "OpenCL has no bfloat16")


def row_sums(lab, body, terms, dtype):
    return lab.measure(body, n=64, at={"dtype": dtype}, params={"K": terms}, **ROW_SUMS)


def test_a_long_sum_in_half_is_verified(half_lab):
    result = row_sums(half_lab, SUM, 8000, "half")
    accepted(result)
    assert result.rel_error > 0.008


@pytest.mark.parametrize(
    ("terms", "fault"),
    [(8000, ("y[i] = sum", "y[i] = sum * 1.04f")), (300, ("int j = 0", "int j = 1"))],
)
def test_a_wrong_sum_in_half_is_refused(half_lab, terms, fault):
    refused(row_sums(half_lab, SUM.replace(*fault), terms, "half"), "wrong_output", "y are wrong")


def test_a_sum_that_is_too_long_for_half_is_unverified(half_lab):
    result = row_sums(half_lab, SUM, 60_000, "half")
    assert (result.status, result.verified) == ("ok", False), result.reason
    assert "Add up in float" in result.weak_check


def test_a_tolerance_for_float_does_not_refuse_half(half_lab):
    fields = {"args": REAL, "reference": {"y": "x / 3"}, "tolerance": 1e-6}
    accepted(half_lab.measure("y[i] = x[i] / 3;", at={"dtype": "half"}, **fields))


def test_without_the_extension_half_can_only_be_stored(tmp_path):
    lab = Lab(Lab.open("cpu", "Portable Computing Language"), tmp_path)
    if "cl_khr_fp16" in lab.session.queue.handle.extensions:
        pytest.skip("This version of PoCL computes in half.")
    fields = {"args": REAL, "at": {"dtype": "half"}}
    skipped(lab.measure(**fields), "cl_khr_fp16")
    accepted(lab.measure("vstore_half(2 * vload_half(i, x), i, y);", **fields))


def test_integers_wrap_around_and_must_be_exact(lab):
    accepted(row_sums(lab, SUM, 300, "char"))
    fields = {"args": REAL, "at": {"dtype": "int"}, "tolerance": 0.01}
    off_by_one = lab.measure("y[i] = x[i] + 9001;", reference={"y": "x + 9000"}, **fields)
    refused(off_by_one, "wrong_output", "1,000 of 1,000")


def test_a_kernel_may_compute_narrow_integers_in_int_as_c_does(lab):
    fields = {"args": REAL, "at": {"dtype": "uchar"}, "reference": {"y": "x * x // 64"}}
    accepted(lab.measure("y[i] = x[i] * x[i] / 64;", **fields))


@pytest.mark.parametrize(
    ("dtype", "args", "reason"),
    [
        ("int", {"a": {"type": "real", "value": 0.5}}, "a is 0.5, which becomes 0"),
        ("half", {"a": {"type": "real", "value": 1e6}}, "becomes inf"),
        ("uint", {"x": {"type": "real", "init": {"uniform": [-1, 1]}}}, "holds only 0 to"),
        ("short", {"x": {"type": "real", "init": "x.npy"}}, "do not fit int16"),
        ("half", {"x": {"type": "real", "init": "x.npy"}}, "do not fit a half"),
    ],
)
def test_values_that_the_type_cannot_hold_skip_the_point(half_lab, dtype, args, reason):
    np.save(half_lab.folder / "x.npy", np.linspace(0, 1e5, 1000))
    skipped(half_lab.measure(args=args, at={"dtype": dtype}), reason)


def test_narrow_types_have_a_higher_ceiling(lab):
    def factor(manifest, dtype):
        resolved = resolve_point(point(manifest, 64, dtype=dtype), manifest, GPU)
        return build_workload(resolved).ceiling_factor

    dtypes = ("double", "int", "half", "ushort", "char")
    assert [factor(built_in("saxpy"), dtype) for dtype in dtypes] == [1, 1, 2, 2, 4]
    fixed = load_manifest(lab.write(args={"x": {"type": "uchar"}, "y": {"type": "uchar"}}))
    assert factor(fixed, "float") == 1


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [("matmul", "half"), ("matmul", "char"), ("matvec", "half"), ("reduce", "uchar")],
)
def test_built_in_kernels_are_verified(half_lab, kernel, dtype):
    manifest = built_in(kernel)
    chosen = point(manifest, (70, 1000, 1500), dtype=dtype)
    accepted(half_lab.point_runner(manifest).measure(chosen, 0).result)


def test_a_kernel_that_lists_its_dtypes_skips_the_others(lab):
    manifest = built_in("mandelbrot")
    result = lab.point_runner(manifest).measure(point(manifest, 2, dtype="int"), 0).result
    skipped(result, "dtypes: [float, double]")
