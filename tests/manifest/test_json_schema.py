"""The JSON Schema that editors use for manifests."""

import json

import jsonschema
import pytest
import yaml
from kit import ROOT

from runner.manifest.json_schema import manifest_schema


def test_the_published_schema_is_up_to_date():
    assert json.loads((ROOT / "conf/manifest.schema.json").read_text()) == manifest_schema()


@pytest.mark.parametrize(
    "path", sorted((ROOT / "conf/kernel").glob("*.yaml")), ids=lambda p: p.stem
)
def test_the_schema_accepts_the_built_in_manifests_and_rejects_a_typo(path):
    data = yaml.safe_load(path.read_text())
    jsonschema.validate(data, manifest_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data | {"flop": 1}, manifest_schema())


def test_every_field_has_a_description_for_editors():
    schema = manifest_schema()
    for section in (schema, *schema["$defs"].values()):
        missing = [
            name for name, field in section["properties"].items() if "description" not in field
        ]
        assert missing == [], section["title"]
