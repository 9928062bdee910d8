"""Prints the JSON Schema of the policy file, for editors."""

import json

from pydantic.json_schema import GenerateJsonSchema

from .model import PolicyFile


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


if __name__ == "__main__":
    schema = PolicyFile.model_json_schema(schema_generator=_Untitled)
    print(json.dumps({"$schema": _Untitled.schema_dialect, **schema}, indent=2))
