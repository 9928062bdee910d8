"""Checks all of a call's arguments against a JSON Schema or a pydantic model.

Each check returns what is wrong, in words that quote no argument value, or None.
"""

import json
import math
from collections.abc import Callable, Iterable
from typing import Any

import pydantic
import pydantic_core

from .._text import printable
from .paths import Schema, properties
from .patterns import has_half_a_pair

Validator = Callable[[dict[str, Any]], str | None]

_NOT_JSON = "The arguments must be plain JSON, with finite numbers"
_TOO_MANY_DIGITS = 10**4_300  # Python neither writes nor reads such a number
# pydantic words these errors with the input, or lets the model's author do so.
_ECHOING = {"value_error", "assertion_error", "union_tag_invalid"}
# pydantic words all of its errors or none.
_MAX_ERRORS_WORDED = 10_000
_OPENING_ENCODER = json.JSONEncoder(
    allow_nan=False, ensure_ascii=False, default=lambda secret: secret.get_secret_value()
)


def for_schema(schema: Schema) -> Validator:
    from .schemas import CompiledSchema  # its library is slow to import, and few policies need it

    compiled = CompiledSchema(schema)

    def check(arguments: dict[str, Any]) -> str | None:
        data = arguments if _is_json(arguments) else _with_secrets_open(arguments)
        if data is None:
            return _NOT_JSON
        if compiled.is_valid(data):
            return None
        return _problem(*compiled.first_fault(data))

    return check


def for_tool(schema: Schema) -> Validator:
    """The tool's own schema, with unknown arguments refused."""
    declared, against_schema = frozenset(properties(schema)), for_schema(schema)

    def check(arguments: dict[str, Any]) -> str | None:
        if not declared.issuperset(arguments):
            return _problem([min(arguments.keys() - declared)], "the tool takes no such argument")
        return against_schema(arguments)

    return check


def for_model(model: type[pydantic.BaseModel]) -> Validator:
    def check(arguments: dict[str, Any]) -> str | None:
        data = arguments if _is_json(arguments) else _with_secrets_open(arguments)
        if data is None:
            return _NOT_JSON
        try:
            # As text, because strict Python mode rejects the string of an enum or a date.
            model.model_validate_json(pydantic_core.to_json(data), strict=True)
        except pydantic.ValidationError as invalid:
            return _first_problems(invalid)
        return None

    return check


def _is_json(container: dict[str, Any] | list[Any]) -> bool:
    """One loop for each container, and no call for each value: this runs on every call."""
    items: Iterable[Any] = container
    if isinstance(container, dict):
        keys = "".join(container)
        if not keys.isascii() and has_half_a_pair(keys):
            return False
        items = container.values()
    for item in items:
        kind = type(item)
        if kind is str:
            fits = item.isascii() or not has_half_a_pair(item)
        elif kind is int:
            fits = abs(item) < _TOO_MANY_DIGITS
        elif kind is bool or item is None:
            continue
        elif kind is float:
            fits = math.isfinite(item)
        else:
            fits = kind in (dict, list) and _is_json(item)
        if not fits:
            return False
    return True


def _with_secrets_open(arguments: dict[str, Any]) -> dict[str, Any] | None:
    """A handler's SecretStr stays closed everywhere else. None if the result is still no JSON."""
    try:
        opened: dict[str, Any] = json.loads(_OPENING_ENCODER.encode(arguments).encode())
    except (AttributeError, TypeError, ValueError):
        return None
    return opened


def _first_problems(invalid: pydantic.ValidationError) -> str:
    if invalid.error_count() > _MAX_ERRORS_WORDED:
        return _problem([], f"{invalid.error_count():,} things do not fit the schema")
    problems = []
    for error in invalid.errors(include_input=False, include_url=False)[:3]:
        what = "not acceptable" if error["type"] in _ECHOING else error["msg"]
        problems.append(_problem(error["loc"], what))
    return "; ".join(problems)


def _problem(place: Iterable[object], what: str) -> str:
    return printable(f"{'.'.join(['args', *map(str, place)])}: {what}", 300)
