"""The sweep file's JSON Schema, for editors."""

import json

from tuner.spec.sweep import SweepSpec


def text() -> str:
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "An Elastic Tuner sweep file"}
    body = SweepSpec.model_json_schema()
    body["anyOf"] = [{"required": [key]} for key in ("entrypoint", "program", "command")]
    return json.dumps(head | {key: value for key, value in body.items() if key != "title"}, indent=1) + "\n"
