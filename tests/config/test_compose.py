"""Composing a config with Hydra from the overrides and the config files."""

from kit import write_kernel
from planning import plan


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
