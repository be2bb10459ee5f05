"""Generate the JSON Schema that gives editors completion and help for manifests.

The schema comes from `KernelSpec`. After changing a field or a docstring there, run:

    python -m runner.manifest.json_schema > conf/manifest.schema.json
"""

import json
from typing import Any

from runner.manifest.schema import KernelSpec


def manifest_schema() -> dict[str, Any]:
    schema = KernelSpec.model_json_schema()
    fields, required = schema["properties"], schema.pop("required")
    # In a manifest with variants, no top-level field is required, because a variant can supply any
    # field or any part of an argument.
    overrides = {name: _removable(field) for name, field in fields.items()}
    variant = {"type": ["object", "null"], "properties": overrides, "additionalProperties": False}
    complete = {"required": schema["$defs"]["Argument"].pop("required")}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "opencl-runner kernel manifest",
        "properties": {
            **fields,
            "variants": {
                "description": "Named versions of the kernel. Each one overrides top-level fields: "
                "a mapping is merged, null removes the field, and any other value replaces it.",
                "type": "object",
                "additionalProperties": variant,
            },
        },
        "if": {"required": ["variants"]},
        "else": {
            "required": required,
            "oneOf": [{"required": ["source"]}, {"required": ["code"]}],
            "properties": {"args": {"additionalProperties": complete}},
        },
    }


def _removable(field: dict[str, Any]) -> dict[str, Any]:
    """Also allow null, with which a variant removes a field, or one entry such as a param."""
    if entries := field.get("patternProperties"):
        field = field | {
            "patternProperties": {key: _removable(one) for key, one in entries.items()}
        }
    return {"anyOf": [field, {"type": "null"}]}


if __name__ == "__main__":
    print(json.dumps(manifest_schema(), indent=1))
