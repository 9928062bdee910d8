"""Makes a condition from what a policy's author wrote, or says why it cannot mean that."""

import json
import re

from .._refusal import Refusal
from .._values import PolicyError
from . import words
from .arguments import snapshot
from .comparison import Comparison
from .condition import Condition
from .fact_condition import FactCondition, comparison_of
from .facts import Fact, Operand, parse_operand, single_operand
from .operators import OPERATORS
from .paths import Path

_SIGNS = {"==": "eq", "=": "eq", "!=": "neq", "<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}
_ON_TEXT = ("eq", "neq", "in", "not_in", "regex", "exists")
_OPERATORS_FOR = {"time.weekday": _ON_TEXT, "time.date": _ON_TEXT}


def parse_operands(path: object) -> tuple[Operand, ...]:
    several = path if isinstance(path, list | tuple) else [path]
    if not several:
        raise PolicyError("a list of paths must not be empty")
    return tuple(map(parse_operand, several))


def operator_name(op: object) -> str:
    if isinstance(op, str) and op in _SIGNS:
        raise PolicyError(f"{op!r} is not valid here; did you mean {_SIGNS[op]!r}?")
    return words.keyword(op, OPERATORS)


def condition(
    path: object, op: object, value: object, optional: object = False, value_from: object = None
) -> Condition | FactCondition:
    operands, name = parse_operands(path), operator_name(op)
    paths = tuple(operand for operand in operands if isinstance(operand, Path))
    facts = tuple(operand for operand in operands if isinstance(operand, Fact))
    if not isinstance(optional, bool):
        raise PolicyError("optional must be true or false")
    for fact in facts:
        valid = _OPERATORS_FOR.get(fact.name, OPERATORS)
        if name not in valid:
            raise PolicyError(f"'{name}' cannot judge {fact}; use one of: {', '.join(valid)}")

    if value_from is not None:
        if value is not None:
            raise PolicyError("a condition takes 'value' or 'value_from', not both")
        if name in ("regex", "exists"):
            raise PolicyError(f"the operator '{name}' cannot take 'value_from'; give a value")
        source = single_operand(value_from)
        _check_types(facts, name, source)
        return FactCondition(paths, facts, name, None, source, optional, None)

    plain = _as_data(True if name == "exists" and value is None else value)
    comparison = _comparison(name, plain, facts)
    if not facts:
        return Condition(paths, name, plain, optional, comparison)
    for fact in facts:
        _check_fact(fact, name, plain, comparison)
    return FactCondition(paths, facts, name, plain, None, optional, comparison)


def _comparison(op: str, value: object, facts: tuple[Fact, ...]) -> Comparison:
    try:
        return comparison_of(op, value, bool(facts))
    except PolicyError as error:
        hint = ""
        if "lower end" in str(error) and Fact("time.hour") in facts:
            hint = "; for hours across midnight use 'in', as in [22, 23, 0, 1]"
        raise PolicyError(f"the operator '{op}' {error}{hint}") from None


def _check_fact(fact: Fact, op: str, value: object, comparison: Comparison) -> None:
    kind = fact.json_type
    if kind is not None and comparison.types and kind not in comparison.types:
        hint = "; use 'contains', or write caller.scopes.*" if kind == "array" else ""
        raise PolicyError(f"{fact} is a JSON {kind}, and this needs {comparison.expects}{hint}")
    if kind == "array" and op == "contains" and not isinstance(value, str):
        raise PolicyError("a scope is text; write one condition for each, or use caller.scopes.*")
    if op not in ("regex", "exists"):
        for each in value if isinstance(value, list) else [value]:
            fact.check_value(each)


def _check_types(facts: tuple[Fact, ...], op: str, source: Operand) -> None:
    """The same checks, as far as they go where the value is not known yet."""
    samples = {"string": "/a", "number": 1, "array": ["a"]}
    if not isinstance(source, Fact) or source.json_type is None:
        return
    try:
        comparison = comparison_of(op, "a" if op == "host_in" else samples[source.json_type], True)
    except PolicyError as error:
        raise PolicyError(f"{source} is a JSON {source.json_type}, and '{op}' {error}") from None
    for fact in facts:
        if fact.json_type not in (None, *comparison.types):
            raise PolicyError(f"'{op}' cannot compare {fact} with {source}")


def _as_data(value: object) -> object:
    if isinstance(value, re.Pattern):  # as data it would lose its flags
        raise PolicyError(
            "give the pattern as a string, with any flags inside it, as in '(?i)drop'"
        )
    try:
        plain = snapshot({"value": value})["value"]
        json.dumps(plain, allow_nan=False)
    except (Refusal, TypeError, ValueError):
        raise PolicyError("the value must be JSON data, with finite numbers") from None
    return plain
