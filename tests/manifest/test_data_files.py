"""Data files as inputs: the dims that their shapes determine, and the values that they give."""

import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import accepted, load_manifest, refused, write_kernel
from PIL import Image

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
