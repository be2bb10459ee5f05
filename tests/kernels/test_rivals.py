"""The built-in rivals.

Without a GPU, CLBlast runs on the CPU, our CUDA kernels run on the simulated card, and cuBLAS is
imitated. CUB, Triton and PyTorch run only in the test that is marked gpu.
"""

import ctypes
import ctypes.util
import runpy
import shutil
import sys
from ctypes import c_int, c_void_p
from types import SimpleNamespace

import numpy as np
import pytest
from cuda import pathfinder
from kit import ROOT, Lab, accepted, built_in, copy_built_in, load_manifest, need, point, skipped

KERNELS = sorted(path.stem for path in (ROOT / "conf" / "kernel").glob("*.yaml"))
RIVALS = [
    (kernel, name)
    for kernel in KERNELS
    for name, variant in built_in(kernel).variants.items()
    if variant.spec.rival
]


@pytest.mark.parametrize("kernel", [kernel for kernel, name in RIVALS if name == "clblast"])
def test_clblast_is_verified(lab, kernel):
    need(ctypes.util.find_library("clblast"), "CLBlast")
    manifest = built_in(kernel)
    accepted(lab.point_runner(manifest).measure(point(manifest, (33, 17, 9), "clblast"), 0).result)


def test_a_missing_library_skips_its_rival_with_the_install_command(lab, tmp_path, monkeypatch):
    copied = copy_built_in("saxpy", tmp_path)  # A copy of the script has not loaded the library.
    monkeypatch.setattr(ctypes.util, "find_library", lambda name: str(tmp_path / "absent.so"))
    manifest = load_manifest(copied)
    result = lab.point_runner(manifest).measure(point(manifest, 8, "clblast"), 0).result
    skipped(result, "apt install libclblast1")


@pytest.fixture(scope="module")
def simulated_card():
    return Lab.open("cpu", backend="cuda")


@pytest.mark.parametrize(
    ("path", "variant", "size", "dtype"),
    [
        ("conf/kernel/matmul.yaml", "cuda", (131, 133, 19), "float"),
        ("conf/kernel/transpose.yaml", "cuda_copy", (33, 17), "double"),
        ("experiments/kernels/same_kernel.yaml", "cuda", (33, 17, 35), "float"),
    ],
)
def test_our_own_cuda_code_is_verified(simulated_card, tmp_path, path, variant, size, dtype):
    manifest = load_manifest(ROOT / path)
    point_runner = Lab(simulated_card, tmp_path).point_runner(manifest)
    accepted(point_runner.measure(point(manifest, size, variant, dtype=dtype), 0).result)


@pytest.mark.parametrize(
    ("kernel", "variant", "command"),
    [
        ("matmul", "triton", "pip install torch"),
        ("matmul", "cublas", "pip install 'nvidia-cublas"),
        ("conv2d", "cudnn", "pip install torch"),
        ("scan", "cub", "conda install"),
    ],
)
def test_a_missing_cuda_library_skips_its_rival_with_the_install_command(
    simulated_card, tmp_path, monkeypatch, kernel, variant, command
):
    def not_found(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", not_found)
    manifest = built_in(kernel)
    point_runner = Lab(simulated_card, tmp_path).point_runner(manifest)
    skipped(point_runner.measure(point(manifest, 8, variant), 0).result, command)


@pytest.mark.parametrize("kernel", ["saxpy", "reduce", "scan"])
def test_a_kernel_that_was_released_without_variants_keeps_its_default(kernel):
    assert {built_in(kernel).variant(None, kind).name for kind in ("cpu", "gpu")} == {"default"}


class ColumnMajorBlas:
    """The routines of cuBLAS that the rivals use, as its manual defines them, in host memory.

    Each is called through its C prototype, where `i` is an int and `p` is a pointer.
    """

    def __init__(self, dtype):
        self._dtype = np.dtype(dtype)
        letter = "D" if dtype == "float64" else "S"
        for name, parameters, function in (
            ("Create_v2", "p", lambda handle: None),
            ("SetStream_v2", "pp", lambda handle, stream: None),
            ("GemmEx", "piiiiippiipiippiiii", self._gemm),
            (f"{letter}gemv_v2", "piiippipippi", self._gemv),
            (f"{letter}axpy_v2", "pippipi", self._axpy),
            (f"{letter}geam", "piiiippippipi", self._geam),
        ):
            types = (c_int if kind == "i" else c_void_p for kind in parameters)
            routine = ctypes.CFUNCTYPE(c_int, *types)(lambda *given, f=function: f(*given) or 0)
            setattr(self, f"cublas{name}", routine)

    def _matrix(self, address, leading, rows, columns, transposed=0):
        if transposed:
            return self._matrix(address, leading, columns, rows).T
        assert leading >= rows
        stored = (ctypes.c_char * (leading * columns * self._dtype.itemsize)).from_address(address)
        return np.frombuffer(stored, self._dtype).reshape(columns, leading).T[:rows]

    def _times(self, factor_address, values):
        """With a factor of zero, cuBLAS does not read the values."""
        factor = self._matrix(factor_address, 1, 1, 1).item()
        return factor * values if factor else 0

    def _gemm(self, _, turn_a, turn_b, m, n, k, alpha, *rest):
        a, type_a, lda, b, type_b, ldb, beta, c, type_c, ldc, compute, _ = rest
        wanted = (1, 1, 1, 70) if self._dtype == np.float64 else (0, 0, 0, 68)
        assert (type_a, type_b, type_c, compute) == wanted
        product = self._matrix(a, lda, m, k, turn_a) @ self._matrix(b, ldb, k, n, turn_b)
        result = self._matrix(c, ldc, m, n)
        result[:] = self._times(alpha, product) + self._times(beta, result)

    def _gemv(self, _, turn, m, n, alpha, a, lda, x, step_x, beta, y, step_y):
        matrix = self._matrix(a, lda, m, n).T if turn else self._matrix(a, lda, m, n)
        product = matrix @ self._matrix(x, step_x, 1, matrix.shape[1])[0]
        result = self._matrix(y, step_y, 1, len(matrix))
        result[:] = self._times(alpha, product) + self._times(beta, result)

    def _axpy(self, _, n, alpha, x, step_x, y, step_y):
        self._matrix(y, step_y, 1, n)[:] += self._times(alpha, self._matrix(x, step_x, 1, n))

    def _geam(self, _, turn_a, turn_b, m, n, alpha, a, lda, beta, b, ldb, c, ldc):
        first, second = self._matrix(a, lda, m, n, turn_a), self._matrix(b, ldb, m, n, turn_b)
        self._matrix(c, ldc, m, n)[:] = self._times(alpha, first) + self._times(beta, second)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_cublas_rivals_turn_row_major_problems_into_column_major_ones(dtype):
    script = runpy.run_path(str(ROOT / "kernels/libraries/cublas.py"))["matmul"].__globals__
    library = ColumnMajorBlas(dtype)
    script["_library"] = lambda: library
    rng = np.random.default_rng(0)
    a, b, x, y = (rng.random(shape, dtype) for shape in ((5, 3), (3, 7), 3, 3))

    def lent(array):
        return SimpleNamespace(
            shape=array.shape, dtype=array.dtype, data_ptr=lambda: array.ctypes.data
        )

    for name, inputs, output, expected in (
        ("matmul", (lent(a), lent(b)), np.full((5, 7), np.nan, dtype), a @ b),
        ("matvec", (lent(a), lent(x)), np.full(5, np.nan, dtype), a @ x),
        ("transpose", (lent(a),), np.full((3, 5), np.nan, dtype), a.T),
        ("saxpy", (a.dtype.type(2.5), lent(x)), y, 2.5 * x + y),
    ):
        script[name](7, *inputs, lent(output))
        np.testing.assert_allclose(output, expected, rtol=1e-5, err_msg=name)


@pytest.mark.gpu
@pytest.mark.parametrize(("kernel", "variant"), RIVALS)
def test_each_rival_is_verified_on_a_gpu(cli, kernel, variant):
    sizes = {1: "1,33,100003", 2: "1,33x17,259x301", 3: "1,33x17x9,256,1259x301x515"}
    rank = len(built_in(kernel).variants[variant].spec.dims)
    done = cli.sweep("device=gpu", f"kernel={kernel}", f"variant={variant}", f"size={sizes[rank]}")
    results = done.results
    if (results.status == "skipped").all():
        pytest.skip(results.reason[0])
    results = results[~results.reason.str.contains("ENTRIES <= n", na=False)]
    assert (done.status, results.verified.all()) == (0, True), done.text
