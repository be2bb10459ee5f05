"""Running a sweep's config.yaml again must plan the same points."""

import json
import shutil
from dataclasses import replace

import pytest
import yaml
from kit import GPU, ROOT, write_kernel

from runner.config.compose import to_yaml
from runner.errors import UserError
from runner.plan.request import Request
from runner.plan.stored import read_stored
from runner.sweep.folder import create_folder

FIXTURES = ROOT / "tests/fixtures"


def planned(*words, config_dir=None):
    return Request(map(str, words), config_dir).plan(lambda _: [replace(GPU, kind="cpu")])


def ids(plan):
    return {point.id for device in plan.devices for point in plan.points(device)}


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Write a sweep's folder in the project `tmp_path`, and then leave that project."""

    def write(*words, config_dir=None):
        monkeypatch.chdir(tmp_path)
        request = Request([*words, "out=old"], config_dir)
        plan = request.plan(lambda _: [replace(GPU, kind="cpu")])
        create_folder(plan, request.config, "python -m runner", {})
        (tmp_path / "elsewhere").mkdir()
        monkeypatch.chdir(tmp_path / "elsewhere")
        return plan, tmp_path / "old/config.yaml"

    return write


@pytest.mark.filterwarnings("error::UserWarning")
def test_several_kernels_timings_and_fields_are_kept_and_overrides_go_on_top(save, tmp_path):
    write_kernel(tmp_path / "o'clock, café")
    (tmp_path / "conf/timing").mkdir(parents=True)
    (tmp_path / "conf/timing/rough.yaml").write_text("mode: wall\nprecision: 0.2\n")
    kernels = 'kernel="o\'clock, café/twice.yaml",saxpy'
    words = ["timing=rough,kernel", "size=8,1e3", "kernel.options=-DA=1", "label=007, ${x"]
    old, config = save(kernels, *words, "rounds=2", config_dir=tmp_path / "conf")
    shutil.rmtree(tmp_path / "conf")
    request = Request([], config.parent)
    new = request.plan(None)
    assert (ids(new), len(ids(new))) == (ids(old), 8)
    assert (new.name, new.sampling, new.settings) == (old.name, old.sampling, old.settings)
    assert (request.config["out"], request.config["label"]) == (None, "007, ${x")
    for manifest in new.manifests.values():
        assert manifest.variant(None, "cpu").spec.options == ("-DA=1",)
        assert manifest.data == old.manifests[manifest.name].data
    changed = planned(f"experiment={config}", "size=4", "timing=system", "kernel=saxpy")
    assert [(p.kernel, p.shape, p.timing) for p in changed.points("auto")] == [
        ("saxpy", (4,), "system")
    ]


def test_an_experiments_grids_name_and_answer_are_kept_without_its_file(save, tmp_path):
    (tmp_path / "say.py").write_text("def say(results): return 'done'\n")
    (tmp_path / "ladder.yaml").write_text(
        "answer: say.py:say\ncache: [cold, warm]\ngrids:\n"
        "- {variant: tiled, size: [16, 32], params: {TILE: [4, 8]}, local_size: driver,\n"
        "   together: [size, params.TILE]}\n"
        "- {kernel: saxpy}\n- {kernel: fill, only_on: gpu}\n"
    )
    old, config = save("experiment=ladder.yaml")
    (tmp_path / "ladder.yaml").unlink()
    new = planned(f"experiment={config.parent}")
    assert (ids(new), len(ids(new))) == (ids(old), 6)
    assert (new.name, new.answers) == ("ladder", old.answers)


def test_edits_take_effect_or_get_a_warning(save, tmp_path):
    manifest = write_kernel(tmp_path, size=64)
    _, config = save("kernel=twice.yaml")
    copy = tmp_path / "elsewhere/mine.yaml"
    copy.write_text(to_yaml(yaml.safe_load(config.read_text()) | {"cache": ["cold", "warm"]}))
    manifest.write_text(
        yaml.safe_dump(yaml.safe_load(manifest.read_text()) | {"size": 8, "bytes": 1})
    )
    with pytest.warns(UserWarning, match=r"differs from .*twice.yaml in bytes\."):
        points = list(planned(config_dir=copy).points("auto"))
    assert [(p.shape, p.cache) for p in points] == [((64,), "cold"), ((64,), "warm")]
    manifest.unlink()
    with pytest.warns(UserWarning, match="is gone. Using the sweep's copy"):
        assert planned(config_dir=config).manifests["twice"].path.is_relative_to(config.parent)
    with pytest.raises(UserError, match="Name the manifest with kernel=PATH"):
        planned(config_dir=copy)


def test_a_password_is_not_saved_and_is_asked_for(save, monkeypatch):
    uri = "http://me:s3cret@127.0.0.1:1"
    _, config = save("kernel=saxpy", f"tracking.uri={uri}")
    assert "s3cret" not in config.read_text()
    with pytest.raises(UserError, match="password is never saved"):
        planned(config_dir=config)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert planned(config_dir=config).settings.tracking_uri == uri


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["format-1", "format-1-shards", "format-1-project/results/old"])
def test_the_configs_of_release_0_1_0_plan_their_own_points(name):
    stored = read_stored(json.loads((FIXTURES / name / "sweep.json").read_text())["plan"])
    new = planned(config_dir=FIXTURES / name)
    sizes = [(grid, index) for grid in stored.grids for index in range(len(grid.sizes))]
    assert ids(new) == {point.id for grid, index in sizes for point in grid.points(index)}
    assert (new.name, new.settings.rounds) == (stored.name, stored.settings.rounds)
    for kernel, manifest in stored.manifests.items():
        assert new.manifests[kernel].data.get("constraints") == manifest.data.get("constraints")


def test_the_config_of_a_search_says_what_it_does_not_hold(tmp_path):
    words = ["variant=tiled", "hydra.job.env_set.A=1", f"out={tmp_path / 'old'}"]
    request = Request([words[0], words[2]], search=True)
    create_folder(request.plan(lambda _: [GPU]), request.config, " ".join(words), {})
    with pytest.warns(UserWarning, match="saved by `tune`|set hydra.job.env_set.A") as caught:
        planned(config_dir=tmp_path / "old")
    assert len(caught) == 2


def test_a_users_config_needs_only_the_values_that_it_changes(tmp_path):
    (tmp_path / "config.yaml").write_text("kernel: saxpy\nrounds: 3\nsize: [1, 2]\n")
    (tmp_path / "big.yaml").write_text("defaults: [config, _self_]\nsize: 1k\n")
    small, big = planned(config_dir=tmp_path), planned(config_dir=tmp_path / "big.yaml")
    assert (small.name, small.n_points, small.settings.rounds) == ("saxpy", 2, 3)
    assert [(p.kernel, p.shape) for p in big.points("auto")] == [("saxpy", (1024,))]
    assert big.settings.rounds == 3
