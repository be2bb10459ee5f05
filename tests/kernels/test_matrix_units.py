"""The double matmul for NVIDIA's matrix units, on a CPU, with OpenCL C in place of its PTX.

This shows that every value reaches the right operand, and that each copy is aligned.
"""

import re

import pytest
from kit import accepted, copy_built_in, load_manifest, point

# This imitates mma.m16n8k8 in double. A warp's work-items swap their operands in local memory.
MMA = """
double4 mma(local double8 *operands, int id, double8 mine) {
    barrier(CLK_LOCAL_MEM_FENCE);
    operands[id] = mine;
    barrier(CLK_LOCAL_MEM_FENCE);
    local double *warp = (local double *)(operands + id / 32 * 32), *a = warp + id / 4 % 8 * 32;
    double c[4] = {0};
    for (int i = 0; i < 4; i++) {
        local double *b = warp + (id % 4 * 2 + i % 2) * 32 + 4;
        for (int k = 0; k < 8; k++) c[i] += a[k % 4 * 8 + k / 4 * 2 + i / 2] * b[k % 4 * 8 + k / 4];
    }
    return vload4(0, c);
}
"""
COPY = """for (int w = 0; w < WIDTH; w++) \\
    (to)[w] = ((size_t)(from) | (size_t)(to)) % (8 * WIDTH) ? NAN : (from)[w]"""


def plain_mma(found):
    operands = re.findall(r'"\+?d"\((.*?)\)', found[0])
    sums = "".join(f"{one} += c.s{index};" for index, one in enumerate(operands[:4]))
    return f"double4 c = mma(operands, id, (double8)({', '.join(operands[4:])}, 0, 0)); {sums}"


EDITS = [
    ("kernels/matmul/matrix_units.h", r'asm volatile\("mma.*?\)\);', plain_mma),
    ("kernels/matmul/matrix_units.h", "#define STEPS", MMA + "#define STEPS"),
    ("kernels/matmul/slices.h", r'asm volatile\("cp.async.ca.*?REAL\)\)\)', lambda _: COPY),
    ("kernels/matmul/slices.h", r'asm volatile\("cp.async.(wait|commit)[^\n]*', ""),
    ("kernels/matmul/blocked_gpu.cl", "local Slices", r"local double8 operands[ITEMS]; \g<0>"),
    ("conf/kernel/matmul.yaml", r"- not PTX or compute_capability[^\n]*", ""),
    ("conf/kernel/matmul.yaml", "local_bytes", "49152"),  # This is what an H100 has.
]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("without_ptx")
    copied = copy_built_in("matmul", folder)
    for name, pattern, replacement in EDITS:
        text, count = re.subn(pattern, replacement, (folder / name).read_text(), flags=re.DOTALL)
        assert count
        (folder / name).write_text(text)
    return load_manifest(copied)


@pytest.mark.parametrize(
    ("size", "rows", "depth", "local_size"),
    [
        pytest.param((261, 134, 70), 8, 8, "16x16", id="pairs, in a tile of 125 rows"),
        pytest.param((67, 131, 45), 2, 16, "8x16", id="single values"),
        pytest.param((5, 6, 2), 2, 8, "4x32", id="pairs, in a matrix smaller than a tile"),
    ],
)
def test_the_matrix_units_get_the_right_operands(lab, manifest, size, rows, depth, local_size):
    params = {"PTX": 1, "ROWS": rows, "COLUMNS": 8, "DEPTH": depth, "PER_UNIT": 2}
    options = {"dtype": "double", "local_size": local_size, "iterations": 1}
    chosen = point(manifest, size, "blocked_gpu", params, **options)
    accepted(lab.point_runner(manifest).measure(chosen, 0).result)
