"""Checks all of a call's arguments against a JSON Schema or a pydantic model.

Each check returns what is wrong, in words that quote no argument value, or None.
"""

import json
import math
from collections.abc import Callable, Iterable
from typing import Any

import pydantic
import pydantic_core

from .._text import has_lone_surrogate, printable
from .paths import Schema, properties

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
    """Check against a schema that the policy's author wrote. Its formats are asserted."""
    return _against(schema, by_author=True)


def for_tool(schema: Schema) -> Validator:
    """Check against a server's input schema, and refuse arguments that it does not declare."""
    return _against(schema, by_author=False, declared=frozenset(properties(schema)))


def for_output(schema: Schema) -> Validator:
    """Check a structured result against a server's output schema."""
    return _against(schema, by_author=False)


def mistake_in(schema: Schema) -> str | None:
    """One sentence on the first part of an author's schema that checks nothing, or None.

    JSON Schema passes over what it does not know, so such a schema compiles. This never raises.
    """
    from .schema_mistakes import first_mistake

    return first_mistake(schema)


def _against(schema: Schema, by_author: bool, declared: frozenset[str] | None = None) -> Validator:
    from .schemas import compiled  # its library is slow to import, and few policies need it

    ready = compiled(schema, by_author=by_author)
    is_surely_valid = ready.is_surely_valid

    def check(arguments: dict[str, Any]) -> str | None:
        if declared is not None and not declared.issuperset(arguments):
            return _problem([min(arguments.keys() - declared)], "the tool takes no such argument")
        data = arguments if _is_json(arguments) else _with_secrets_open(arguments)
        if data is None:
            return _NOT_JSON
        if is_surely_valid(data):
            return None
        fault = ready.first_fault(data)
        return None if fault is None else _problem(*fault)

    return check


def for_model(model: type[pydantic.BaseModel]) -> Validator:
    """Check against a pydantic model, strictly: `"1"` is no integer."""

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
    """Whether this is plain JSON data. It runs on every call, so it calls nothing for a value."""
    items: Iterable[Any] = container
    if isinstance(container, dict):
        keys = "".join(container)
        if not keys.isascii() and has_lone_surrogate(keys):
            return False
        items = container.values()
    for item in items:
        kind = type(item)
        if kind is str:
            fits = item.isascii() or not has_lone_surrogate(item)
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
    """The arguments with the text of each SecretStr, or None if they are still not JSON."""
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
