"""The table of operators, and those that compare JSON values. Each operator checks the rule's value
once, and makes a `Comparison` of it."""

import importlib
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeGuard

from .._text import embedded_json
from .._values import PolicyError
from .arguments import json_type
from .comparison import Comparison, Effect, of_same_type, type_to_compare
from .facts import Location

Build = Callable[[object], Comparison]

_ONLY_TEXT = frozenset({str})


def among(options: object, *, wanted: bool) -> Comparison:
    """Holds for a value that is one of the options, or with `wanted=False` for any other."""
    if not isinstance(options, list) or not options:
        raise PolicyError("needs a list of one or more values")
    kind = json_type(options[0])
    if any(json_type(option) != kind for option in options):
        raise PolicyError("needs a list of one JSON type")

    def test_container(found: object, effect: Effect, location: Location) -> bool | None:
        answers = [_equal(found, option) for option in options]
        if True in answers:
            return wanted
        if None in answers:
            return None
        return not wanted

    if kind in ("array", "object"):
        return of_same_type(test_container, options[0])
    scalars = frozenset(options)

    def test_scalar(found: object, effect: Effect, location: Location) -> bool | None:
        if json_type(found) != kind:
            return None
        return (found in scalars) is wanted

    return of_same_type(test_scalar, options[0])


def ordered(compare: Callable[[float, float], bool], value: object) -> Comparison:
    bound = _bound(value)

    def test(found: object, effect: Effect, location: Location) -> bool | None:
        if type(found) is int or _is_finite_float(found):
            return compare(found, bound)
        return None

    return of_same_type(test, bound)


def between(value: object) -> Comparison:
    if not isinstance(value, list) or len(value) != 2:
        raise PolicyError("needs two numbers, as in [100, 109]")
    low, high = map(_bound, value)
    if low > high:
        raise PolicyError("needs the lower end first")

    def test(found: object, effect: Effect, location: Location) -> bool | None:
        if type(found) is int or _is_finite_float(found):
            return low <= found <= high
        return None

    return of_same_type(test, low)


def contains(value: object) -> Comparison:
    def test(found: object, effect: Effect, location: Location) -> bool | None:
        if type(found) is list and type(value) is str:
            return value in found if _ONLY_TEXT.issuperset(map(type, found)) else None
        if type(found) is list:
            answers = [_equal(item, value) for item in found]
            return None if None in answers else any(answers)
        if type(found) is not str or type(value) is not str:
            return None
        # A server that wants an array parses one out of a string, escapes and all.
        array = embedded_json(found)
        if isinstance(array, list):
            return effect.cautious([value in found, value in array])
        return value in found

    kind = type_to_compare(value)
    if kind == "string":
        return Comparison(test, ("string", "array"), "a JSON string, or an array of strings")
    return Comparison(test, ("array",), f"a JSON array of {kind}s")


def exists(value: object) -> Comparison:
    if not isinstance(value, bool):
        raise PolicyError("needs true or false")

    def test(found: object, effect: Effect, location: Location) -> bool | None:
        # NaN and the infinities are sent on as null, so the tool would find nothing there.
        if not _all_finite(found):
            return None
        return (found is not None) is value

    return Comparison(test, (), "JSON data, with finite numbers")


def _equal(found: object, value: object) -> bool | None:
    """None where the two differ in type, at any depth."""
    if json_type(found) != json_type(value) or (value is None and found is not None):
        return None
    if isinstance(found, list) and isinstance(value, list) and len(found) == len(value):
        parts = list(map(_equal, found, value))
    elif isinstance(found, dict) and isinstance(value, dict) and found.keys() == value.keys():
        parts = [_equal(found[key], value[key]) for key in value]
    else:
        return found == value
    return None if None in parts else all(parts)


def _bound(value: object) -> float:
    if type(value) is int or _is_finite_float(value):
        return value
    if isinstance(value, str):
        raise PolicyError("needs a number, without quotes")
    raise PolicyError("needs a number")


def _is_finite_float(value: object) -> TypeGuard[float]:
    return type(value) is float and math.isfinite(value)


def _all_finite(value: object) -> bool:
    if type(value) is dict:
        return all(map(_all_finite, value.values()))
    if type(value) is list:
        return all(map(_all_finite, value))
    return not isinstance(value, float) or math.isfinite(value)


def _loaded_on_use(module: str, name: str) -> Build:
    def build(value: object) -> Comparison:
        own: Build = getattr(importlib.import_module(module, __package__), name)
        return own(value)

    return build


class Operator(NamedTuple):
    build: Build
    demand: str
    """What `require` tells the model. It never lists forbidden values: one is the argument's."""
    may_restrict: bool = True
    """False if it can only list what is permitted."""


OPERATORS = {
    "eq": Operator(lambda value: among([value], wanted=True), "be {}"),
    "neq": Operator(lambda value: among([value], wanted=False), "have a permitted value"),
    "in": Operator(partial(among, wanted=True), "be one of {}"),
    "not_in": Operator(partial(among, wanted=False), "have a permitted value"),
    "lt": Operator(partial(ordered, operator.lt), "be less than {}"),
    "lte": Operator(partial(ordered, operator.le), "be at most {}"),
    "gt": Operator(partial(ordered, operator.gt), "be more than {}"),
    "gte": Operator(partial(ordered, operator.ge), "be at least {}"),
    "between": Operator(between, "be in the range {}"),
    "regex": Operator(_loaded_on_use(".patterns", "regex"), "match {}"),
    "contains": Operator(contains, "contain {}"),
    "exists": Operator(exists, "be present"),
    "within": Operator(_loaded_on_use(".folders", "within"), "be inside {}"),
    "host_in": Operator(_loaded_on_use(".hosts", "host_in"), "be a URL whose host is in {}"),
    "command_in": Operator(
        _loaded_on_use(".commands", "command_in"),
        "run only the commands {}, with no variables, substitution, globs or redirection",
        may_restrict=False,
    ),
}
