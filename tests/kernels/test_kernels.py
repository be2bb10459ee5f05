"""Every built-in variant is right at awkward sizes, on each runtime, with one build for all.

test_rivals.py tests the rivals.
"""

import pytest
from kit import ROOT, RUNTIMES, Lab, accepted, built_in, copy_built_in, load_manifest, point

from runner.results.point import Timing
from runner.results.rates import rates

KERNELS = sorted(path.stem for path in (ROOT / "conf" / "kernel").glob("*.yaml"))
VARIANTS = [
    (kernel, name)
    for kernel in KERNELS
    for name, variant in built_in(kernel).variants.items()
    if not variant.spec.rival
]
SIZES = (1, (33, 17), 256, (259, 301, 515))
QUICK_BUILDS = {"thin": {"WIDEST": 16}}  # Most sizes then have the same small tile.


@pytest.fixture(scope="module", params=RUNTIMES)
def session(request):
    return Lab.open(*request.param)


@pytest.fixture
def any_lab(session, tmp_path):
    return Lab(session, tmp_path)


def fits(lab, variant):
    """The CPU's matmul needs more local memory than a GPU has."""
    return lab.session.device.kind == "cpu" or variant != "blocked_cpu"


@pytest.mark.parametrize(("kernel", "variant"), VARIANTS)
def test_variant_is_verified_at_every_size(any_lab, kernel, variant):
    manifest = built_in(kernel)
    point_runner = any_lab.point_runner(manifest)
    # Fewer images and repeats, and the same code.
    params = {"conv2d": {"INPUTS": 3, "OUTPUTS": 11}, "fill": {"ACCUMULATE": 1}}.get(kernel)
    params = QUICK_BUILDS.get(variant, params)
    sizes = SIZES if kernel in ("matmul", "conv2d") else (*SIZES, (1000, 1023))
    if len(manifest.variant(variant, "cpu").spec.dims) == 1:
        sizes = (1, 33, 1024, 100_003)
    results = [
        point_runner.measure(point(manifest, size, variant, params, iterations=1), 0).result
        for size in sizes
    ]
    if not fits(any_lab, variant):
        assert {result.status for result in results} == {"skipped"}
        return
    assert [(r.status, r.reason, r.verified) for r in results] == [("ok", "", True)] * len(sizes)
    if variant not in ("blocked_gpu", "thin"):  # Their tile depends on the size.
        assert len({result.build_s for result in results}) == 1


def blocked(rows, columns, depth, per_unit, local_size):
    return {"ROWS": rows, "COLUMNS": columns, "DEPTH": depth, "PER_UNIT": per_unit}, local_size


@pytest.mark.parametrize(
    ("params", "local_size"),
    [
        blocked(4, 4, 16, 0, "8x8"),
        blocked(4, 12, 4, 3, "4x4"),
        blocked(12, 12, 4, 3, "4x4"),
        blocked(8, 4, 8, 1, "2x8"),
    ],
)
def test_the_gpu_matmul_shares_out_tiles_at_any_shape(any_lab, params, local_size):
    manifest = built_in("matmul")
    point_runner = any_lab.point_runner(manifest)
    # Whole waves and a rest, one long tile, fewer slices than a share, and edges that overlap.
    sizes = [(1601, 1027, 17), (64, 48, 3001), (64, 96, 64), (129, 67, 70)]
    results = [
        point_runner.measure(
            point(manifest, size, "blocked_gpu", params, local_size=local_size), 0
        ).result
        for size in sizes
    ]
    assert [(r.status, r.reason, r.verified) for r in results] == [("ok", "", True)] * len(sizes)
    assert len({result.build_s for result in results}) == 1
    stages = {stage for result in results for stage in result.stages_s}
    assert stages == ({"matmul", "add_shares"} if params["PER_UNIT"] else {"matmul"})


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float", "double"])
def test_the_tuned_matmul_is_right_in_every_row(tmp_path, dtype):
    manifest = built_in("matmul")
    point_runner = Lab(Lab.open("gpu"), tmp_path).point_runner(manifest)
    squares = [7, 300, 601, 801, 1023, 1201, 1441, 1663, 2047]
    deep = [(70, 70, 50_001), (181, 187, 40_003), (243, 250, 20_011)]
    for size in [*squares, (5, 200_000, 3), (200_000, 5, 17), *deep]:
        result = point_runner.measure(point(manifest, size, dtype=dtype), 0).result
        assert (result.status, result.reason, result.verified) == ("ok", "", True), size


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float", "int", "double"])
def test_the_tuned_transpose_is_right_at_odd_sizes(tmp_path, dtype):
    manifest = built_in("transpose")
    point_runner = Lab(Lab.open("gpu"), tmp_path).point_runner(manifest)
    for size in [(3, 5), (255, 67), (1001, 2047)]:
        accepted(point_runner.measure(point(manifest, size, "aligned", dtype=dtype), 0).result)


@pytest.mark.parametrize(
    ("kernel", "variant"),
    [pair for pair in VARIANTS if pair[0] in ("matmul", "matvec", "reduce", "spmv")],
)
def test_double_precision(any_lab, kernel, variant):
    manifest = built_in(kernel)
    chosen = point(manifest, (131, 68, 260), variant, QUICK_BUILDS.get(variant), dtype="double")
    result = any_lab.point_runner(manifest).measure(chosen, 0).result
    assert result.status == ("ok" if fits(any_lab, variant) else "skipped"), result.reason


@pytest.mark.parametrize("local_size", ["1x1", "4x2", "8x8"])
def test_default_matmul_takes_other_work_groups(lab, local_size):
    manifest = built_in("matmul")
    result = (
        lab.point_runner(manifest).measure(point(manifest, 70, local_size=local_size), 0).result
    )
    assert (result.status, result.variant) == ("ok", "blocked_cpu"), result.reason


def edited_copy(folder, kernel, source, *replacements):
    """Return a built-in kernel's manifest, from a copy in which one source file is edited."""
    copied = copy_built_in(kernel, folder)
    path = folder / "kernels" / kernel / source
    text = path.read_text()
    for old, new in replacements:
        assert text.count(old) == 1
        text = text.replace(old, new)
    path.write_text(text)
    return load_manifest(copied)


def test_the_single_pass_scan_needs_nothing_from_a_work_group_that_stalls(any_lab, tmp_path):
    """A CPU seldom leaves a work-group waiting, so this copy of the kernel withholds its totals.

    Every 7th block publishes nothing, every 11th only one half of its running total, and only every
    100th the whole of it. So a look-back takes several windows, and meets every kind of state.
    """
    own, running = (f"if (id == 0) publish(states + 2 * block, {k}" for k in ("OWN", "RUNNING"))
    torn = "if (id == 0 && block % 11 == 0) atomic_xchg(states + 2 * block, RUNNING_TOTAL << 16);"
    edits = (own, f"if (block % 7) {own}"), (running, f"{torn} if (block % 100 == 99) {running}")
    manifest = edited_copy(tmp_path, "scan", "single_pass.cl", *edits)
    chosen = point(manifest, 30_011, "single_pass", {"EACH": 4, "WINDOW": 4}, local_size="32")
    accepted(any_lab.point_runner(manifest).measure(chosen, 0).result)


def test_each_row_of_the_aligned_transposes_stores_starts_on_a_sector(lab, tmp_path):
    """In this copy, the first work-item of a row stores a wrong value unless it is aligned."""
    spoiled = "= X == 0 && (column * rows + row) * sizeof(REAL) % 32 ? 7 : tile[place][Y];"
    manifest = edited_copy(tmp_path, "transpose", "aligned.cl", ("= tile[place][Y];", spoiled))
    point_runner = lab.point_runner(manifest)
    accepted(point_runner.measure(point(manifest, (255, 67), "aligned"), 0).result)
    half_sectors = point(manifest, (255, 67), "aligned", {"SECTOR_BYTES": 16})
    assert point_runner.measure(half_sectors, 0).result.status == "wrong_output"


@pytest.mark.parametrize(
    ("size", "stages"),
    [
        ((1, 700, 101), {"matmul"}),
        ((700, 2, 5), {"matmul"}),
        ((129, 131, 200), {"matmul", "add_shares"}),
        ((3, 5, 150_001), {"matmul", "add_shares"}),  # It has over 128 parts, on any device.
    ],
)
def test_the_thin_matmul_fits_its_tile_to_the_shape_and_splits_only_a_long_k(lab, size, stages):
    manifest = built_in("matmul")
    chosen = point(manifest, size, "thin", {"PER_UNIT": 256})
    result = lab.point_runner(manifest).measure(chosen, 0).result
    accepted(result)
    assert set(result.stages_s) == stages


def test_the_staged_convolution_takes_its_weights_in_several_chunks(any_lab):
    manifest = built_in("conv2d")
    params = {"INPUTS": 7, "OUTPUTS": 17, "FILTER": 9, "MAPS": 16, "ROWS": 2}  # CHUNK is then 3.
    chosen = point(manifest, (37, 11), "staged", params)
    accepted(any_lab.point_runner(manifest).measure(chosen, 0).result)


@pytest.mark.parametrize(("dtype", "local_size"), [("char", "1"), ("long", "48"), ("float", "7")])
def test_the_total_is_right_in_launches_that_follow_each_other(any_lab, dtype, local_size):
    """Nothing resets its counter of tickets between the launches of an amortized sample."""
    manifest = built_in("reduce")
    options = {"dtype": dtype, "local_size": local_size, "timing": Timing.AMORTIZED}
    chosen = point(manifest, 10_007, "total", iterations=3, **options)
    accepted(any_lab.point_runner(manifest).measure(chosen, 0).result)


def test_mandelbrot_flops_are_counted_on_its_own_data(any_lab):
    manifest = built_in("mandelbrot")
    point_runner = any_lab.point_runner(manifest)
    # The one pixel is c = -0.5, which never escapes.
    assert point_runner.measure(point(manifest, 1), 0).result.flops == 8 * 256
    result = point_runner.measure(point(manifest, 128), 0).result
    # The set covers 1.5 of the 9 units of area, and the rest escapes early.
    assert 0.16 < result.flops / (8 * 256 * 128 * 128) < 0.21
    assert rates(result).counting_overhead == pytest.approx(result.counting_s / result.kernel_s - 1)


def test_mersenne_twister_is_rated_in_items(lab):
    manifest = built_in("mersenne_twister")
    result = lab.point_runner(manifest).measure(point(manifest, (3, 2000)), 0).result
    assert rates(result).gflops is None
    assert rates(result).items_per_s == pytest.approx(6000 / result.time_s)
