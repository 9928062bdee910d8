"""The operators. Each checks the rule's value once and gives a test for one argument value.

A test answers None for a value of another JSON type than the rule's: servers coerce after we look.
"""

import functools
import ntpath
import operator
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pydantic_core
from pydantic_core import core_schema

from .._text import embedded_json
from .._values import PolicyError
from .arguments import json_type

# Following links takes time that grows with the square of a path's length.
MAX_PATH = 4_096
_IN_NO_PATH = re.compile(r"[\0\ud800-\udfff]")

Components = tuple[str, ...]

Quantifier = Callable[[Iterable[bool]], bool]
"""`all` or `any`: the cautious answer for a value that servers read in more than one way."""

Test = Callable[[Any, Quantifier, bool], bool | None]
"""Takes the value, the quantifier, and whether the tool runs on this side."""


@dataclass(frozen=True, slots=True)
class Comparison:
    test: Test
    types: tuple[str, ...]
    """The JSON types that the test can judge."""
    expects: str
    """The same, in words for the model."""


def _typed(test: Test, value: Any) -> Comparison:
    kind = json_type(value)
    if kind is None:
        raise PolicyError("needs a JSON value other than null; use 'exists' to test for absence")
    return Comparison(test, (kind,), f"a JSON {kind}")


def _same(found: Any, value: Any) -> bool | None:
    if json_type(found) != json_type(value) or (value is None and found is not None):
        return None
    if isinstance(value, list) and len(found) == len(value):
        parts = list(map(_same, found, value))
    elif isinstance(value, dict) and found.keys() == value.keys():
        parts = [_same(found[key], value[key]) for key in value]
    else:
        return bool(found == value)
    return None if None in parts else all(parts)


def _among(options: Any, *, wanted: bool) -> Comparison:
    if not isinstance(options, list) or not options:
        raise PolicyError("needs a list of one or more values")
    kind = json_type(options[0])
    if any(json_type(option) != kind for option in options):
        raise PolicyError("needs a list of one JSON type")
    scalars = None if kind in ("array", "object", None) else frozenset(options)

    def test(found: Any, _: Quantifier, __: bool) -> bool | None:
        if scalars is not None:
            return (found in scalars) is wanted if json_type(found) == kind else None
        answers = [_same(found, option) for option in options]
        return wanted if True in answers else None if None in answers else not wanted

    return _typed(test, options[0])


def _number(value: Any) -> float:
    if json_type(value) != "number":
        raise PolicyError("needs a number" + ", without quotes" * isinstance(value, str))
    return value  # type: ignore[no-any-return]


def _ordered(compare: Callable[[Any, Any], bool], value: Any) -> Comparison:
    bound = _number(value)

    def test(found: Any, _: Quantifier, __: bool) -> bool | None:
        return compare(found, bound) if type(found) is int or json_type(found) == "number" else None

    return _typed(test, bound)


def _between(value: Any) -> Comparison:
    if not isinstance(value, list) or len(value) != 2:
        raise PolicyError("needs two numbers, as in [100, 109]")
    low, high = map(_number, value)
    if low > high:
        raise PolicyError("needs the lower end first")

    def test(found: Any, _: Quantifier, __: bool) -> bool | None:
        return low <= found <= high if type(found) is int or json_type(found) == "number" else None

    return _typed(test, low)


@functools.lru_cache(maxsize=64)
def _pattern(text: str) -> pydantic_core.SchemaValidator:
    try:
        schema = core_schema.str_schema(pattern=text, regex_engine="rust-regex")
        return pydantic_core.SchemaValidator(schema)
    except (pydantic_core.SchemaError, ValueError) as error:
        cause = (
            str(error)
            .splitlines()[-1]
            .strip()
            .removeprefix("SchemaError: ")
            .removeprefix("error: ")
        )
        raise PolicyError(f"cannot use this pattern: {cause}") from None


def _regex(value: Any) -> Comparison:
    if not isinstance(value, str):
        raise PolicyError("needs a pattern, as a string")
    matches = _pattern(value).isinstance_python
    text = _pattern("").isinstance_python  # false for half a surrogate pair, as any pattern is

    def test(found: Any, _: Quantifier, __: bool) -> bool | None:
        if type(found) is not str:
            return None
        return matches(found) or (False if text(found) else None)

    return _typed(test, value)


def _contains(value: Any) -> Comparison:
    def test(found: Any, quantifier: Quantifier, local: bool) -> bool | None:
        if type(found) is list:
            answers = [_same(item, value) for item in found]
            return None if None in answers else any(answers)
        if type(found) is not str or type(value) is not str:
            return None
        # A server that wants an array parses one out of a string, escapes and all.
        if isinstance(array := embedded_json(found), list):
            return quantifier([value in found, value in array])
        return value in found

    (kind,) = _typed(test, value).types
    if kind == "string":
        return Comparison(test, ("string", "array"), "a JSON string, or an array of strings")
    return Comparison(test, ("array",), f"a JSON array of {kind}s")


def _components(path: Any) -> Components:
    """An absolute path, normalised and split. Empty for any other value."""
    if type(path) is not str or len(path) > MAX_PATH or _IN_NO_PATH.search(path):
        return ()
    if path[1:3] in (":\\", ":/"):
        return tuple(filter(None, ntpath.normcase(ntpath.normpath(path)).split("\\")))
    if path.startswith("/") and "\\" not in path:
        return ("/", *filter(None, posixpath.normpath(path).split("/")))
    return ()


def _real(path: str) -> Components:
    return _components(os.path.realpath(path))


def _entry(path: str) -> Components:
    """Where the last component itself lies, if it is a link."""
    folder, name = os.path.split(path)
    return _components(os.path.join(os.path.realpath(folder), name))


def _inside(parts: Components, roots: list[Components]) -> bool:
    return any(root and parts[: len(root)] == root for root in roots)


def _within(value: Any) -> Comparison:
    folders = value if isinstance(value, list) else [value]
    roots = [_components(folder) for folder in folders]
    if not roots or not all(roots):
        raise PolicyError("needs one or more absolute folders")
    if any("*" in folder or "?" in folder for folder in folders):
        raise PolicyError("takes folders, not patterns; list each folder, or use 'regex'")
    posix = {root[0] == "/" for root in roots}

    def test(found: Any, quantifier: Quantifier, local: bool) -> bool | None:
        if not (parts := _components(found)) or (parts[0] == "/") not in posix:
            return None
        if not local:
            return _inside(parts, roots)
        # A tool may act on a link or on its target, and resolve ".." before or after links.
        readings = parts, _real(found), _real(os.path.normpath(found)), _entry(found)
        known = [*roots, *map(_real, folders), *map(_entry, folders)]
        return quantifier(_inside(path, known) for path in readings) if all(readings) else None

    return Comparison(test, ("string",), "an absolute path")


def _exists(value: Any) -> Comparison:
    if not isinstance(value, bool):
        raise PolicyError("needs true or false")
    return Comparison(lambda found, _, __: (found is not None) is value, (), "")


class Operator(NamedTuple):
    build: Callable[[Any], Comparison]
    demand: str
    """What `require` tells the model. It never lists forbidden values: one is the argument's."""


OPERATORS = {
    "eq": Operator(lambda value: _among([value], wanted=True), "be {}"),
    "neq": Operator(lambda value: _among([value], wanted=False), "have a permitted value"),
    "in": Operator(functools.partial(_among, wanted=True), "be one of {}"),
    "not_in": Operator(functools.partial(_among, wanted=False), "have a permitted value"),
    "lt": Operator(functools.partial(_ordered, operator.lt), "be less than {}"),
    "lte": Operator(functools.partial(_ordered, operator.le), "be at most {}"),
    "gt": Operator(functools.partial(_ordered, operator.gt), "be more than {}"),
    "gte": Operator(functools.partial(_ordered, operator.ge), "be at least {}"),
    "between": Operator(_between, "be in the range {}"),
    "regex": Operator(_regex, "match {}"),
    "contains": Operator(_contains, "contain {}"),
    "exists": Operator(_exists, "be present"),
    "within": Operator(_within, "be inside {}"),
}
