"""Checks all of a call's arguments against a JSON Schema or a pydantic model.

Each check returns what is wrong, in words that quote no argument value, or None.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

import jsonschema_rs
import pydantic

from .._text import printable
from .._values import PolicyError
from .paths import Schema, properties

Validator = Callable[[dict[str, Any]], str | None]

_NOT_JSON = "The arguments must be plain JSON, with finite numbers"
# pydantic words these errors with the input, or lets the model's author do so.
_ECHOING = {"value_error", "assertion_error", "union_tag_invalid"}
# A handler's SecretStr stays closed everywhere else.
_ENCODER = json.JSONEncoder(
    allow_nan=False, ensure_ascii=False, default=lambda secret: secret.get_secret_value()
)


def for_schema(schema: Schema) -> Validator:
    try:
        compiled = jsonschema_rs.validator_for(
            schema, offline=True, mask="the value", pattern_options=jsonschema_rs.RegexOptions()
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = str(error).partition("\n")[0]
        raise PolicyError(f"this JSON Schema cannot be used: {cause}") from None

    def check(arguments: dict[str, Any]) -> str | None:
        if (text := _as_json(arguments)) is None:
            return _NOT_JSON
        try:
            compiled.validate(json.loads(text))
        except jsonschema_rs.ValidationError as error:
            return _problem(error.instance_path, error.message)
        return None

    return check


def for_tool(schema: Schema) -> Validator:
    """The tool's own schema, with unknown arguments refused."""
    declared, against_schema = properties(schema), for_schema(schema)

    def check(arguments: dict[str, Any]) -> str | None:
        if unknown := arguments.keys() - declared.keys():
            return _problem([min(unknown)], "the tool takes no such argument")
        return against_schema(arguments)

    return check


def for_model(model: type[pydantic.BaseModel]) -> Validator:
    def check(arguments: dict[str, Any]) -> str | None:
        if (text := _as_json(arguments)) is None:
            return _NOT_JSON
        try:
            model.model_validate_json(text, strict=True)  # strict Python mode rejects enum strings
        except pydantic.ValidationError as error:
            return "; ".join(
                _problem(e["loc"], "not acceptable" if e["type"] in _ECHOING else e["msg"])
                for e in error.errors(include_input=False)[:3]
            )
        return None

    return check


def _as_json(arguments: dict[str, Any]) -> bytes | None:
    try:
        return _ENCODER.encode(arguments).encode()
    except (AttributeError, TypeError, ValueError):
        return None


def _problem(place: Iterable[object], what: str) -> str:
    return printable(f"{'.'.join(['args', *map(str, place)])}: {what}", 300)
