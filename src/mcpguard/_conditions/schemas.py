"""Applies a JSON Schema in bounded time. A server may have written it, and a model the data."""

import contextlib
import copy
import functools
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jsonschema_rs

from .._values import PolicyError
from .dialect import tokens
from .formats import added_formats
from .paths import Schema
from .references import objects_in, schemas_in

MAX_BACKTRACKED_TEXT = 4_096
"""The longest string for a pattern that can take quadratic time."""
_BACKTRACKS_PER_CHARACTER = 64
_LOOK_AROUND = ("(?=", "(?!", "(?<=", "(?<!")
_BACK_REFERENCES = {f"\\{char}" for char in "123456789k"}

_Syntax = Literal["ecma262", "engine"]
"""JavaScript's, or that of the Rust engine, which pydantic uses too."""
_MAX_PATTERN_BYTES: dict[_Syntax, int | None] = {"ecma262": None, "engine": 32 * 2**20}
"""Each repeat of a Unicode class compiles to some 50 kB. This is room for `\\w{1,500}`."""

# Set by a pattern that gave up. Its "no match" alone would turn into a pass under `not`.
_gave_up: ContextVar[bool] = ContextVar("gave_up", default=False)


class Fault(NamedTuple):
    place: Sequence[object]
    what: str


def compiled(schema: Schema, *, by_author: bool) -> "CompiledSchema":
    """Compile a schema, or find an equal one that was compiled lately. Raises PolicyError."""
    try:
        return _compiled(_Source(repr(schema), by_author, schema))
    except PolicyError:
        raise
    except (RecursionError, TypeError, ValueError):
        raise PolicyError("this JSON Schema cannot be used: it is too deep, or not JSON") from None


@dataclass(frozen=True)
class _Source:
    """A schema as a key. It is compared as text, because to Python `True` equals `1`."""

    text: str
    by_author: bool
    schema: Schema = field(compare=False)


@functools.lru_cache(maxsize=128)
def _compiled(source: _Source) -> "CompiledSchema":
    return CompiledSchema(source.schema, source.by_author)


class CompiledSchema:
    """A policy author's schema means what the standard says, and its formats are asserted.

    A server's schema only describes what the server takes. Its formats are left to the server.
    Its patterns may be JavaScript's, where `\\w` is ASCII, or Python's, where it is any letter.
    Nothing says which, so data is valid if it fits under either syntax.
    """

    def __init__(self, schema: Schema, by_author: bool) -> None:
        self._schema = _with_nullable_applied(schema)
        self._may_be_pythons = not by_author
        try:
            self._first = _Validator(self._schema, "ecma262", by_author)
        except PolicyError:
            if self._as_python is None:
                raise
            self._first = self._as_python
        self.is_surely_valid = self._first.is_valid
        """The quick answer. Where it is False, `first_fault` has the last word."""

    def first_fault(self, data: dict[str, Any]) -> Fault | None:
        """What is wrong with the data, or None if it is valid."""
        validator = self._as_python or self._first
        return None if validator.is_valid(data) else validator.first_fault(data)

    @functools.cached_property
    def _as_python(self) -> "_Validator | None":
        """Compiled only when it is needed, since Unicode classes are slow to compile."""
        if self._may_be_pythons and any(_patterns_in(self._schema)):
            with contextlib.suppress(PolicyError):
                return _Validator(self._schema, "engine", assert_formats=False)
        return None


class _Validator:
    """A schema whose patterns are read in one syntax."""

    def __init__(self, schema: Schema, syntax: _Syntax, assert_formats: bool) -> None:
        self._schema, self._syntax, self._assert_formats = schema, syntax, assert_formats
        for_keys, for_values = _patterns_in(schema)
        self._backtracks = any(map(_needs_backtracking, for_keys + for_values))
        self._pattern = _BoundedPattern if syntax == "ecma262" else _BoundedPythonPattern
        self._for_keys = [self._pattern({}, key, []) for key in for_keys if self._backtracks]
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
            engine = _backtracking(self._syntax)
            return _compile(schema, engine, self._assert_formats, pattern=self._pattern)
        return _compile(schema, _linear(self._syntax), self._assert_formats)


class _BoundedPattern:
    """The `pattern` keyword, for a schema in which some pattern needs backtracking."""

    syntax: _Syntax = "ecma262"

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
            return _compile(schema, _linear(self.syntax))
        # A budget that grows with the string keeps many short ones as cheap as one long one.
        limit = _BACKTRACKS_PER_CHARACTER * 2 ** max(length_in_bits, 4)
        return _compile(schema, _backtracking(self.syntax, limit))


class _BoundedPythonPattern(_BoundedPattern):
    syntax = "engine"


def _linear(syntax: _Syntax) -> jsonschema_rs.RegexOptions:
    return jsonschema_rs.RegexOptions(size_limit=_MAX_PATTERN_BYTES[syntax], syntax=syntax)


def _backtracking(syntax: _Syntax, limit: int | None = None) -> jsonschema_rs.FancyRegexOptions:
    size = _MAX_PATTERN_BYTES[syntax]
    return jsonschema_rs.FancyRegexOptions(backtrack_limit=limit, size_limit=size, syntax=syntax)


def _compile(
    schema: Schema,
    engine: jsonschema_rs.RegexOptions | jsonschema_rs.FancyRegexOptions,
    assert_formats: bool = False,
    **keywords: type[_BoundedPattern],
) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(
            schema,
            offline=True,
            mask="the value",
            pattern_options=engine,
            keywords={**keywords},
            validate_formats=assert_formats,
            formats=added_formats() if assert_formats else None,
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = str(error).partition("\n")[0]
        raise PolicyError(f"this JSON Schema cannot be used: {cause}") from None


def _patterns_in(schema: Schema) -> tuple[list[Any], list[Any]]:
    """The patterns for keys and those for values, and any data that looks like one of them."""
    nodes = list(objects_in(schema))
    tables = [node.get("patternProperties") for node in nodes]
    for_keys = [pattern for table in tables if isinstance(table, dict) for pattern in table]
    return for_keys, [node["pattern"] for node in nodes if "pattern" in node]


def _with_nullable_applied(schema: Schema) -> Schema:
    """A copy that admits null wherever OpenAPI's `nullable: true` says so."""
    schema = copy.deepcopy(schema)
    for node in [node for _, node in schemas_in(schema) if node.get("nullable") is True]:
        null = {"type": "null"}
        # A reference may point into this node, so as little of it is moved as can be.
        if isinstance(node.get("type"), str):
            node["type"] = [node["type"]]
        for key, choice in ("type", "null"), ("enum", None), ("anyOf", null):
            if isinstance(node.get(key), list) and choice not in node[key]:
                node[key] = [*node[key], choice]
        others = ("$ref", "const", "allOf", "oneOf", "not", "if", "then", "else")
        if moved := {key: node.pop(key) for key in others if key in node}:
            node["allOf"] = [{"anyOf": [null, moved]}]
    return schema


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
