"""Every flag and key takes effect on a verb, or the user is told why not. So does each `--help`."""

import re
import shlex
import warnings
from pathlib import Path

import pytest
import yaml
from kit import ROOT, write_kernel

from runner.cli import keys
from runner.cli.main import _dispatch
from runner.cli.options import apply_verb, parse_options, take_verb
from runner.cli.usage import SWEEP, SWEEP_KEYS, VERBS
from runner.config import schema
from runner.errors import UserError


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def checked(line):
    """Return the options that the verb would get, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        options = parse_options(shlex.split(line))
        apply_verb(*take_verb(options), options)
    return options, " ".join(str(warning.message) for warning in caught)


def test_the_table_of_keys_agrees_with_the_schema():
    assert set(schema.KEYS) <= set(SWEEP_KEYS)
    assert {key for key in SWEEP_KEYS if key.islower() and "hydra" not in key} == set(schema.KEYS)
    for key in keys.KEYS.keys() & schema.CHOICES.keys():
        assert set(keys.KEYS[key].values) == set(schema.CHOICES[key])


@pytest.mark.parametrize("name", VERBS)
def test_the_flags_that_release_0_1_0_took_on_every_verb_have_an_effect_or_a_warning(name):
    verb = VERBS[name]
    options, said = checked(f"{name} --config-dir . -m --resolve")
    assert (options.config_dir == Path()) != ("--config-dir has no effect" in said)
    assert ("-m has no effect" in said) != (verb.composes or "hydra.mode=MULTIRUN" in options.words)
    assert "--resolve has no effect" in said
    assert bool(checked(f"{name} --cfg job")[1]) != verb.composes


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("check rounds=2 size=8 device=gpu params.A=1", "no use for rounds.$"),
        ("plan label=a rounds=2 ~out hydra.run.dir=b", "no use for label, out, hydra.run.dir.$"),
        ("audit +timing=wall kernel.options=-w seed=1", "no use for timing.$"),
        ("tune trials=3 hydra.output_subdir=x", "no use for hydra.output_subdir.$"),
        ("ui --config-dir .", "Name the store with tracking.uri="),
        ("size=8 label=a hydra.run.dir=b -m", "^$"),
    ],
)
def test_a_key_that_the_verb_does_not_use_gets_a_warning(line, warning):
    assert re.search(warning, checked(line)[1])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--size 64", "without dashes: size=64"),
        ("plan --size=64", "without dashes: size=64"),
        ("--local-size 8x8", "local_size=8x8"),
        ("--TILE 8", "params.TILE=8"),
        ("kernel=saxpy --n=8", "dims.n=8"),
        ("export a --ouput b", "Did you mean --output"),
        ("--output b", "write out=b"),
        ("size 64", "write size=VALUE"),
        ("size=64 plan", "The verb comes first"),
        ("trials=5", "belongs to `tune`"),
        ("compare a b threshold=5%", "Write --threshold 5%"),
        ("report a out=b.html", "Write --output b.html"),
        ("devices device=gpu", "takes no KEY=VALUE"),
        ("ui results", "takes no folder or name"),
        ("resume a --cfg job", "does not apply to resume"),
        ("--info", "`--cfg all`"),
        ("--package timing", "Add --cfg job"),
        ("-m --run", "not allowed with"),
        ("-cn nothing", "there is no file"),
        ("-cp nowhere", "is not a folder"),
    ],
)
def test_a_refusal_names_the_way_out(line, message):
    with pytest.raises(UserError, match=message):
        checked(line)


def test_a_folder_whose_name_has_an_equals_sign_is_a_folder():
    Path("size=8").mkdir()
    assert checked("report size=8")[0].words == ["size=8"]


def test_cfg_prints_a_package_and_resolves_hydras_section(cli):
    done = cli("-c", "hydra", "-p", "hydra.run", "--resolve", "size=8", "hydra.run.dir=a/${size}")
    assert yaml.safe_load(done.text) == {"dir": "a/8"}


@pytest.mark.parametrize("name", ["run", *VERBS])
def test_a_verbs_help_is_about_that_verb_and_its_examples_are_accepted(name, capsys):
    verb = VERBS.get(name, SWEEP)
    assert _dispatch([name, "--help"]) == _dispatch(["help", name]) == 0
    text = capsys.readouterr().out
    assert set(re.findall(r"runner (\w+)", text)) == {name}
    assert {flag for flag in keys.FLAGS if f"\n  --{flag} " in text} == set(verb.flags)
    assert all(f"\n  {key} " in text for key in verb.keys)
    assert str(ROOT / "docs" / verb.page) in text
    Path("results/NAME").mkdir(parents=True)
    assert {checked(f"{name} {example}")[1] for example in verb.examples} == {""}


def test_hydras_folder_holds_a_sweep_whose_config_runs_again_elsewhere(cli, tmp_path):
    write_kernel(tmp_path)
    words = [word for word in cli.quick() if not word.startswith("out=")]
    words += ["kernel=twice.yaml", "size=8,16", "hydra.job.chdir=true", "hydra.sweep.subdir=sub"]
    first = cli("-m", *words, "hydra.sweep.dir=runs/${kernel}", out="runs/twice")
    assert (first.status, first.text.count("has no effect")) == (0, 2), first.text
    assert not (first.folder / "sub").exists()
    cli.cwd = tmp_path / "runs"
    words = ["--config-path", "twice", "--config-name", "config", "-r", "hydra.run.dir=twice"]
    again = cli(*words, out="twice-2")
    assert "already holds a sweep" in again.text
    assert list(again.results.point_id) == list(first.results.point_id)
