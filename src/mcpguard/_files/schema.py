"""Prints the JSON Schema of the policy file, for editors; with `tests`, that of policy tests."""

import json
import sys

from pydantic.json_schema import GenerateJsonSchema

from .model import PolicyFile
from .policy_tests import PolicyTests


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


if __name__ == "__main__":
    model = PolicyTests if sys.argv[1:] == ["tests"] else PolicyFile
    schema = model.model_json_schema(schema_generator=_Untitled)
    print(json.dumps({"$schema": _Untitled.schema_dialect, **schema}, indent=2))
