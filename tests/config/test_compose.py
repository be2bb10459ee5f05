"""Composing a config with Hydra from the overrides and the config files."""

import pytest
import yaml
from kit import write_kernel
from planning import plan

from runner.config.compose import to_yaml
from runner.config.overrides import parse_overrides
from runner.errors import UserError
from runner.plan.request import Request


def test_text_that_hydras_grammar_rejects_is_kept_unchanged(tmp_path):
    path = write_kernel(tmp_path / "Café (new), o'clock")
    address = "http://localhost:1/é?a=b&c=d,e"
    planned = plan(f"kernel={path}", f"tracking.uri={address}", "device=Intel(R)")
    assert planned.manifests["twice"].path == path
    assert (planned.settings.tracking_uri, planned.devices) == (address, ("intel(r)",))


def test_a_users_config_replaces_the_built_in_one_with_the_same_name(tmp_path):
    path = write_kernel(tmp_path / "kernel", name="matmul")
    assert plan("kernel=matmul", config_dir=tmp_path).manifests["matmul"].path == path
    assert plan(f"kernel={path}").manifests["matmul"].path == path


def test_manifest_fields_can_be_overridden():
    spec = plan("kernel=saxpy", "kernel.flops=max(n, 3)", "kernel.tolerance=1e-3").manifests[
        "saxpy"
    ]
    assert spec.variant(None, "cpu").spec.flops == "max(n, 3)"
    assert spec.variant(None, "cpu").spec.tolerance == 1e-3


def test_a_field_on_the_command_line_replaces_the_variants_value():
    manifest = plan("variant=tiled", "kernel.local_size=[4,4]").manifests["matmul"]
    assert manifest.variants["tiled"].spec.local_size == ("4", "4")


def test_hydras_grammar_works_with_assertions_off(cli):
    words = ["plan", "kernel=saxpy", "size=range(1,9)", "kernel.let={half:2}"]
    process = cli.start(*words, env={"PYTHONOPTIMIZE": "1"})
    assert process.communicate()[0].startswith("8 points")


def test_source_code_in_a_manifest_is_not_interpolated(tmp_path):
    path = write_kernel(tmp_path)
    code = path.with_suffix(".cl").read_text() + "// ${not: interpolated} \\${x} ${\n"
    fields = yaml.safe_load(path.read_text())
    path.write_text(yaml.safe_dump(fields | {"source": None, "code": code}, sort_keys=False))
    request = Request([f"kernel={path}"])
    assert request.plan(None).manifests["twice"].data["code"] == code
    assert yaml.safe_load(to_yaml(request.config))["kernel"]["code"] == code


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("k=16", "dims.k"),
        ("K=16", "dims.k"),
        ("TILE=8", "params.TILE"),
        ("tile=8", "params.TILE"),
        ("tiles=8", "params.TILE"),
        ("param.TILE=8", "params.TILE"),
        ("dim.k=8", "dims.k"),
        ("kernel.TILE=8", "params.TILE"),
        ("dims=8", "dims.NAME"),
        ("options=-w", "kernel.options"),
        ("precision=double", "dtype' or 'timing.precision"),
        ("local-size=8", "local_size"),
        ("tracking_uri=a.db", "tracking.uri"),
        ("a=3 kernel=saxpy", "kernel.args.a.value"),
        ("args.x.init=zeros", "kernel.args.x.init"),
        ("radius=3 kernel=DIR/twice.yaml", "params.RADIUS"),
        ("radius=3 experiment=DIR/e.yaml", "params.RADIUS"),
    ],
)
def test_a_near_miss_gets_the_key_from_the_kernels_manifest(words, meant, tmp_path):
    write_kernel(tmp_path, params={"RADIUS": [1]})
    (tmp_path / "e.yaml").write_text("grids: [{kernel: twice.yaml}]\n")
    with pytest.raises(UserError, match=f"Did you mean '{meant}'"):
        parse_overrides(word.replace("DIR", str(tmp_path)) for word in words.split())
