"""The manifest's JSON Schema for editors, from the model that validates it.

python -m runner.manifest.json_schema > conf/manifest.schema.json
"""

import json
from typing import Any

from runner.manifest.schema import KernelSpec


def manifest_schema() -> dict[str, Any]:
    schema = KernelSpec.model_json_schema()
    fields, required = schema["properties"], schema.pop("required")
    # A variant may supply any field, or only a part of an argument, and null takes a field away.
    overrides = {name: {"anyOf": [field, {"type": "null"}]} for name, field in fields.items()}
    variant = {"type": ["object", "null"], "properties": overrides, "additionalProperties": False}
    complete = {"required": schema["$defs"]["Argument"].pop("required")}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "opencl-runner kernel manifest",
        "properties": {
            **fields,
            "variants": {
                "description": "Overrides by name: mappings merge, and the rest replaces.",
                "type": "object",
                "additionalProperties": variant,
            },
        },
        "if": {"required": ["variants"]},
        "else": {"required": required, "properties": {"args": {"additionalProperties": complete}}},
    }


if __name__ == "__main__":
    print(json.dumps(manifest_schema(), indent=1))
