"""Applies a JSON Schema in bounded time. A server may have written it, and a model the data."""

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import jsonschema_rs

from .._values import PolicyError
from .dialect import tokens
from .paths import Schema
from .references import objects_in

MAX_BACKTRACKED_TEXT = 4_096
"""The longest string for a pattern that can take quadratic time."""
_BACKTRACKS_PER_CHARACTER = 64
_LOOK_AROUND = ("(?=", "(?!", "(?<=", "(?<!")
_BACK_REFERENCES = {f"\\{char}" for char in "123456789k"}

# Set by a pattern that gave up. Its "no match" alone would turn into a pass under `not`.
_gave_up: ContextVar[bool] = ContextVar("gave_up", default=False)


class Fault(NamedTuple):
    place: Sequence[object]
    what: str


class CompiledSchema:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        nodes = list(objects_in(schema))
        tables = [node.get("patternProperties") for node in nodes]
        for_keys = [pattern for table in tables if isinstance(table, dict) for pattern in table]
        for_values = [node.get("pattern") for node in nodes]
        self._backtracks = any(map(_needs_backtracking, for_keys + for_values))
        self._for_keys = [_BoundedPattern({}, key, []) for key in for_keys if self._backtracks]
        self._validator = self._compile(schema)
        self.is_valid = self._is_surely_valid if self._backtracks else self._validator.is_valid

    def first_fault(self, data: dict[str, Any]) -> Fault:
        """Why `is_valid` said no."""
        if self._backtracks and _gave_up.get():
            return Fault([], "a string is too long or too intricate to check against its pattern")
        try:
            self._explainer.validate(data)
        except jsonschema_rs.ValidationError as error:
            return Fault(error.instance_path, error.message)
        except PolicyError:
            pass  # a reference points into the middle of a branch, which the explainer has moved
        return Fault([], "the arguments do not fit the schema")

    def _is_surely_valid(self, data: dict[str, Any], /) -> bool:
        _gave_up.set(False)
        # The library matches keys by itself, and would not say that it gave up on one.
        for pattern in self._for_keys:
            for node in objects_in(data):
                for key in node:
                    pattern.matches(key)
        return not _gave_up.get() and self._validator.is_valid(data) and not _gave_up.get()

    @functools.cached_property
    def _explainer(self) -> jsonschema_rs.Validator:
        return self._compile(_with_silent_branches(self._schema))

    def _compile(self, schema: Schema) -> jsonschema_rs.Validator:
        if self._backtracks:
            return _compile(schema, jsonschema_rs.FancyRegexOptions(), pattern=_BoundedPattern)
        return _compile(schema, jsonschema_rs.RegexOptions())


class _BoundedPattern:
    """The `pattern` keyword, for a schema in which some pattern needs backtracking."""

    def __init__(self, parent_schema: Schema, value: Any, schema_path: list[str | int]) -> None:
        self._pattern = value
        self._backtracks = _needs_backtracking(value)
        self._any_length = not self._backtracks or _looks_only_from_the_start(value)
        self._matcher = functools.cache(self._compile)
        self._matcher(0)

    def validate(self, instance: object) -> None:
        if isinstance(instance, str) and not self.matches(instance):
            raise ValueError(f'the value does not match "{self._pattern}"')

    def matches(self, text: str) -> bool:
        if len(text) > MAX_BACKTRACKED_TEXT and not self._any_length:
            _gave_up.set(True)
        if _gave_up.get():
            return False
        try:
            self._matcher(len(text).bit_length() if self._backtracks else 0).validate(text)
        except jsonschema_rs.ValidationError as error:
            if not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern):
                _gave_up.set(True)
            return False
        return True

    def _compile(self, length_in_bits: int) -> jsonschema_rs.Validator:
        schema = {"pattern": self._pattern}
        if not self._backtracks:
            return _compile(schema, jsonschema_rs.RegexOptions())
        # A budget that grows with the string keeps many short ones as cheap as one long one.
        limit = _BACKTRACKS_PER_CHARACTER * 2 ** max(length_in_bits, 4)
        return _compile(schema, jsonschema_rs.FancyRegexOptions(backtrack_limit=limit))


def _compile(
    schema: Schema,
    engine: jsonschema_rs.RegexOptions | jsonschema_rs.FancyRegexOptions,
    **keywords: type[_BoundedPattern],
) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, mask="the value", pattern_options=engine, keywords={**keywords}
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = str(error).partition("\n")[0]
        raise PolicyError(f"this JSON Schema cannot be used: {cause}") from None


def _needs_backtracking(pattern: object) -> bool:
    if not isinstance(pattern, str):
        return False
    return any(token in _LOOK_AROUND or token in _BACK_REFERENCES for token in tokens(pattern))


def _looks_only_from_the_start(pattern: str) -> bool:
    """Whether it has the form `^(?=a)(?!b)c`, which reads the text once for each part."""
    if not pattern.startswith("^"):
        return False
    depth, at_start = 0, True
    for token in tokens(pattern[1:]):
        if token in _BACK_REFERENCES:
            return False
        if token in _LOOK_AROUND:
            if depth > 0 or not at_start:
                return False
        elif depth == 0:
            if token == "|":
                return False
            at_start = False
        if token.startswith("("):
            depth += 1
        elif token == ")":
            depth -= 1
    return True


def _with_silent_branches(node: Any) -> Any:
    """The same schema, in which a branch of `anyOf` or `oneOf` fails without saying why.

    To word one error, the library collects every error of every branch. That takes seconds for a
    long array, and exponential time where branches nest.
    """
    if isinstance(node, list):
        return [_with_silent_branches(item) for item in node]
    if not isinstance(node, dict):
        return node
    copied = {key: _with_silent_branches(value) for key, value in node.items()}
    for key in ("anyOf", "oneOf"):
        if isinstance(copied.get(key), list):
            copied[key] = [{"if": branch, "else": False} for branch in copied[key]]
    return copied
