"""`seed` and `kernel.FIELD` as axes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import write_kernel
from planning import plan, points, restored, results_of
from sweeps import write_sweep

import runner
from runner.analysis.compare.matching import match_by_axis, match_sweeps
from runner.analysis.series import curves, group_rounds
from runner.config.axis import field_items, field_text, field_value
from runner.errors import UserError
from runner.plan import stored


@pytest.mark.parametrize(
    ("field", "text", "values"),
    [
        ("options", "-w,-Werror", ["-w", "-Werror"]),
        ("options", "[-w,-Werror]", [["-w", "-Werror"]]),
        ("options", "[[-w],[-w,-g]]", [["-w"], ["-w", "-g"]]),
        ("options", ",-DX=1 -DY=2", ["", "-DX=1 -DY=2"]),
        ("options", "-w,none", ["-w", None]),
        ("options", "'-DX=1,2'", ["-DX=1,2"]),
        ("options", "-DX=(1,2)", ["-DX=(1,2)"]),
        ("options", r"-a\,b", ["-a,b"]),
        ("flops", "min(n,64)", ["min(n,64)"]),
        ("flops", "min(n,64),n", ["min(n,64)", "n"]),
        ("global_size", "[cdiv(n,4),2]", [["cdiv(n,4)", 2]]),
        ("reference.y", "[x[0,1]]", ["[x[0,1]]"]),
        ("defines.X", "range(1,3),null", [1, 2, None]),
        ("source", "[a.cl,b.cl]", [["a.cl", "b.cl"]]),
        ("args.x.init", "[a.npy,é.npy]", ["a.npy", "é.npy"]),
        ("args.x.init", "{normal:[0,1]},zeros", [{"normal": [0, 1]}, "zeros"]),
        ("args.x.init", '[{"normal": [0, 1]}, "zeros"]', [{"normal": [0, 1]}, "zeros"]),
    ],
)
def test_each_spelling_of_a_field_gives_its_values(field, text, values):
    key = f"kernel.{field}"
    assert [field_value(key, item) for item in field_items(key, text)] == values


@given(st.lists(st.text("ab1. ,-=é()[]'", min_size=1, max_size=6), min_size=1, max_size=3))
def test_names_of_files_are_written_so_that_they_read_back(names):
    items = field_items("kernel.source", ",".join(map(field_text, names)))
    assert [field_value("kernel.source", item) for item in items] == names


def test_only_a_swept_seed_or_field_is_part_of_a_points_id():
    (plain,) = points("kernel=saxpy")
    (single,) = points("kernel=saxpy", "seed=7,7", "kernel.options=-w")
    swept = points("kernel=saxpy", "seed=0,1", "kernel.options=,-w")
    assert single.id == plain.id
    in_manifest = points("kernel=saxpy", "kernel.size=pow2:4:16")
    assert in_manifest == points("kernel=saxpy", "size=4,8,16")
    assert len({plain.id, *(point.id for point in swept)}) == 5


def test_each_value_is_a_series_with_a_name_and_a_column(tmp_path):
    planned = plan("kernel=saxpy", "size=8,16", "seed=1,2", "kernel.options=-w,[-w,-g]")
    results = results_of(restored(planned, tmp_path))
    titles = [curve.title() for curve in curves(group_rounds(results))]
    assert titles == [
        f"saxpy 256 kernel.options={options} seed={seed}"
        for options in ("-w", "-w -g")
        for seed in (1, 2)
    ]
    folder = write_sweep(tmp_path / "a", results, plan=stored.store(planned))
    frame = runner.load(folder.path)
    assert list(frame["kernel.options"]) == list(frame.options)
    assert len(set(zip(frame.seed, frame.options, strict=True))) == 4
    sweep = folder.describe()
    for by, name, value in (("seed=2", "seed", 2), ("options", "options", "-w")):
        pairs = match_by_axis(sweep, results, by).pairs
        assert [getattr(pair.old.first, name) for pair in pairs] == [value] * 4

    single = results_of(plan("kernel=saxpy", "size=8", "seed=2", "kernel.options=-w -g"))
    (pair,) = match_sweeps(sweep, single, sweep, results).pairs
    assert (pair.new.first.seed, pair.new.first.options) == (2, "-w -g")


def test_an_init_replaces_the_manifests_distribution(tmp_path):
    kernel = f"kernel={write_kernel(tmp_path, args={'x': {'init': {'uniform': [1, 2]}}})}"
    key = "kernel.args.x.init"
    for words in ([f"{key}={{normal:[0,3]}}"], [f"{key}.normal=[0,3]", f"{key}.uniform=null"]):
        (manifest,) = plan(kernel, "size=8", *words).manifests.values()
        assert manifest.data["args"]["x"]["init"] == {"normal": [0, 3]}


def test_an_experiment_can_sweep_fields_and_seeds_in_its_grids(tmp_path):
    write_kernel(tmp_path / "kernels")
    np.save(tmp_path / "a.npy", np.ones(5, np.float32))
    (path := tmp_path / "e.yaml").write_text(
        "kernel: kernels/twice.yaml\n"
        "grids:\n"
        "- {size: 4}\n"
        "- {seed: [1, 2], kernel.args.x.init: [a.npy, zeros], dims.n: [5, 6],\n"
        "   together: [seed, kernel.args.x.init, dims.n]}\n"
    )
    found = [(p.shape[0], p.seed, p.fields[0][1]) for p in points(f"experiment={path}")]
    assert found == [(4, 0, "default"), (5, 1, "a.npy"), (6, 2, "zeros")]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("kernel.args.x.init=nowhere/*.npy", "matches no data file in"),
        ("kernel.flops=n,q", "With kernel.flops=q: "),
        ("kernel.flops=n,", "a value is empty"),
    ],
)
def test_a_bad_value_is_named(override, message):
    with pytest.raises(UserError, match=message):
        plan("kernel=saxpy", override)


@pytest.mark.parametrize("values", ["zeros", "zeros,{normal:[0,1]}"])
def test_a_misspelt_argument_gets_the_right_name(values):
    with pytest.raises(UserError, match=r"Unknown argument 'X'\. Did you mean 'x'"):
        plan("kernel=saxpy", f"kernel.args.X.init={values}")


def test_resume_says_what_to_do_about_a_swept_file_that_has_moved(tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", np.zeros(8))
    planned = plan(f"kernel={write_kernel(tmp_path)}", "kernel.args.x.init=a.npy,b.npy")
    (tmp_path / "b.npy").unlink()
    with pytest.raises(UserError, match=r"no file .*b\.npy.* put the kernel's files back"):
        restored(planned, tmp_path)


def test_two_sources_with_one_name_are_each_built_kept_and_resumed(cli, tmp_path):
    path = write_kernel(tmp_path / "good")
    write_kernel(tmp_path / "bad", "if (i < n) y[i] = 3 * x[i];")
    sources = "kernel.source=good/twice.cl,bad/twice.cl"
    cli.sweep(f"kernel={path}", sources, "size=64")
    journal = tmp_path / "sweep" / "journal.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-1]))
    cli("resume", journal.parent)
    frame = runner.load(journal.parent)
    statuses = dict(zip(frame["kernel.source"], frame.status, strict=True))
    assert statuses == {"good/twice.cl": "ok", "bad/twice.cl": "wrong_output"}
    assert len({copy.read_text() for copy in journal.parent.rglob("twice.cl")}) == 2
