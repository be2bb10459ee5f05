"""Data files as inputs: the dims that their shapes determine, and the values that they give."""

import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import accepted, load_manifest, point, refused, skipped, write_kernel
from PIL import Image
from scipy import sparse

from runner.errors import UserError
from runner.manifest.data.dims import DataMismatch, data_dims
from runner.manifest.data.files import read_array

COLOURS = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)
SYMMETRIC = "%%MatrixMarket matrix coordinate real symmetric\n% note\n3 3 2\n1 1 5.0\n3 1 -2\n"


def dims_of(folder, shape, init="x.npy", kind="float", y=None, **fields):
    args = {"x": {"type": kind, "shape": shape, "init": init}, "y": y or {}}
    path = write_kernel(folder, args=args, dims=["n", "m"], size=None, **fields)
    return data_dims(load_manifest(path).variant(None, "cpu"))


@pytest.mark.parametrize(
    ("data", "kind", "shape", "expected"),
    [
        (np.ones((4, 6)), "float", ["m", "n"], {"n": 6, "m": 4}),
        (np.ones((4, 6), order="F"), "float", ["n * m"], {"n": 4, "m": 6}),
        (np.ones((4, 6)), "float", ["n"], {"n": 24}),
        (np.ones((4, 6)), "float", ["n + 1", "padded"], {"n": 3, "m": 2}),
        (np.ones((4, 6)), "float", ["n", "compute_units"], {"n": 4}),
        (np.ones((4, 6)), "float", ["n", "min(m, 6)"], {"n": 4}),
        (np.ones(36), "float", ["n", "n"], {"n": 6}),
        (np.ones(36), "float", ["n", "m"], {}),
        (np.ones(32), "float", ["2**n"], {"n": 5}),
        (np.ones((5, 4)), "float4", ["n"], {"n": 5}),
        (np.ones(20), "float4", ["cdiv(n, 4)"], {"n": 20}),
        (np.ones(20), "float4", ["n // 4"], {"n": 20}),
        (np.ones((4, 6), complex), "float2", ["n", "m"], {"n": 4, "m": 6}),
        (np.ones(7, complex), "float", ["2 * n"], {"n": 7}),
    ],
)
def test_a_files_shape_determines_the_dims(tmp_path, data, kind, shape, expected):
    np.save(tmp_path / "x.npy", data)
    fields = {"params": {"HALO": [2, 1]}, "let": {"padded": "m + 2 * HALO"}}
    assert dims_of(tmp_path, shape, kind=kind, **fields) == expected


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 300), st.integers(1, 9), st.integers(0, 9))
def test_a_linear_side_is_solved_for_its_dim(tmp_path_factory, n, factor, offset):
    folder = tmp_path_factory.mktemp("linear")
    np.save(folder / "x.npy", np.ones(factor * n + offset))
    assert dims_of(folder, [f"{factor} * n + {offset}"]) == {"n": n}


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (["n", "n"], r"x.npy has \(4, 6\): the file has 6 where `n` is 4"),
        (["n", "m", "2"], r"has \(4, 6\). The file needs 3 dimensions"),
        (["n", "4 * m"], r"no whole m makes `4 \* m` equal to 6"),
        (["m", "n"], r"y.npy has \(4,\): the file has 4 where `n` is 6.*x.npy has \(4, 6\), so n"),
    ],
)
def test_files_that_do_not_fit_are_named(tmp_path, shape, message):
    np.save(tmp_path / "x.npy", np.ones((4, 6)))
    np.save(tmp_path / "y.npy", np.ones(4))
    with pytest.raises(DataMismatch, match=message):
        dims_of(tmp_path, shape, y={"role": "inout", "init": "y.npy"})


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.png", "x.mtx", "x.mtx.gz"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match=f"Cannot read .*{name}"):
        dims_of(tmp_path, ["n", "m"], name)


@pytest.mark.parametrize(
    ("kind", "shape", "expected"),
    [
        ("uchar", ["n", "m"], {"n": 4, "m": 6}),
        ("uchar4", ["n", "m"], {"n": 4, "m": 6}),
        ("uchar", ["n", "m", 3], {"n": 4, "m": 6}),
        ("uchar", ["4 * n * m"], {"n": 4, "m": 6}),
        ("uchar", ["n"], {"n": 72}),
    ],
)
def test_an_image_gives_its_height_and_width(tmp_path, kind, shape, expected):
    Image.fromarray(COLOURS).save(tmp_path / "Photo.PNG")
    assert dims_of(tmp_path, shape, "Photo.PNG", kind) == expected


def test_images_keep_their_values(tmp_path):
    path = tmp_path / "x.png"
    Image.fromarray(COLOURS).quantize().save(path)
    assert (read_array(path, "x", 4) == np.dstack([COLOURS, np.full((4, 6), 255)])).all()
    Image.fromarray(np.array([[1, 60_000]], np.uint16)).save(path)
    assert read_array(path, "x", 1).tolist() == [[1, 60_000]]


def test_a_sparse_matrix_is_filled_in(tmp_path):
    (tmp_path / "x.mtx.gz").write_bytes(gzip.compress(SYMMETRIC.encode()))
    assert dims_of(tmp_path, ["n", "m"], "x.mtx.gz") == {"n": 3, "m": 3}
    assert read_array(tmp_path / "x.mtx.gz", "x").tolist() == [[5, 0, -2], [0, 0, 0], [-2, 0, 0]]


def test_an_archive_gives_each_argument_its_own_array(lab):
    np.savez_compressed(lab.folder / "data.npz", x=np.arange(1000), other=np.ones(3))
    fields = {"args": {"x": {"init": "data.npz"}}, "reference": {"y": "2 * np.arange(n)"}}
    assert lab.measure(**fields).status == "ok"
    np.savez(lab.folder / "data.npz", a=np.ones(3), b=np.ones(3))
    refused(lab.measure(**fields), "script_failed", "no array 'x', only a, b")


def test_a_kernel_is_verified_on_an_image(lab):
    Image.fromarray(COLOURS).save(lab.folder / "x.bmp")
    accepted(lab.measure(n=72, args={"x": {"init": "x.bmp"}}))


SPMV = """\
code: |
  kernel void spmv(global int *starts, global int *columns, global float *values,
                   global float *x, global float *y) {
      const int row = get_global_id(0);
      y[row] = 0;
      for (int i = starts[row]; i < starts[row + 1]; i++) y[row] += values[i] * x[columns[i]];
  }
dims: [rows, cols, nnz]
args:
  starts: {type: int, shape: [rows + 1], role: in}
  columns: {type: int, shape: [nnz], role: in}
  values:
    type: float
    shape: [nnz]
    role: in
    init: a.mtx
    csr: {shape: [rows, cols], row_starts: starts, columns: columns}
  x: {type: float, shape: [cols], role: in}
  y: {type: float, shape: [rows], role: out}
global_size: [rows]
reference: {y: "np.array([[5, 0, -2], [0, 0, 0], [-2, 0, 0]]) @ x"}
"""


def spmv(folder, old="", new=""):
    (folder / "a.mtx").write_text(SYMMETRIC)
    (folder / "spmv.yaml").write_text(SPMV.replace(old, new))
    return load_manifest(folder / "spmv.yaml")


def test_a_sparse_matrix_fills_the_three_arrays_of_csr(lab):
    manifest = spmv(lab.folder)
    assert data_dims(manifest.variant(None, "cpu")) == {"rows": 3, "cols": 3, "nnz": 3}
    point_runner = lab.point_runner(manifest)
    accepted(point_runner.measure(point(manifest, (3, 3, 3)), 0).result)
    # With too few columns, the kernel would read past the end of x.
    skipped(point_runner.measure(point(manifest, (3, 2, 3)), 0).result, "this size needs (3, 2)")


@pytest.mark.parametrize("name", ["dense.npy", "sparse.npz"])
def test_other_files_can_be_read_as_csr(tmp_path, name):
    np.save(tmp_path / "dense.npy", np.eye(2, 5))
    sparse.save_npz(tmp_path / "sparse.npz", sparse.csc_array(np.eye(2, 5)))
    variant = spmv(tmp_path, "a.mtx", name).variant(None, "cpu")
    assert data_dims(variant) == {"rows": 2, "cols": 5, "nnz": 2}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("row_starts: starts", "row_starts: start", "Did you mean 'starts'"),
        ("columns: columns", "columns: starts", "starts must be an input that gets no other data"),
        ("init: a.mtx", "init: zeros", "csr needs a data file"),
    ],
)
def test_mistakes_in_csr_are_explained(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        spmv(tmp_path, old, new)
