"""The rule values that files, code and decorators all build. A rule knows nothing of the tools it
is attached to, and one that exists can be enforced: its builder has checked it."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pydantic

from .._conditions import validators, words
from .._conditions.condition import Condition
from .._conditions.paths import Path, parse_path
from .._stores.meters import Bucket, Meter, Quota
from .._values import Call, PolicyError

Predicate = Callable[[Call], object]


@dataclass(frozen=True, kw_only=True)
class Rule:
    reason: str | None = None
    where: str = field(default="", repr=False, compare=False)


class Allow(Rule):
    pass


class Deny(Rule):
    pass


class Hide(Rule):
    pass


@dataclass(frozen=True)
class Require(Rule):
    conditions: tuple[Condition, ...]


@dataclass(frozen=True)
class DenyIf(Rule):
    conditions: tuple[Condition, ...]


@dataclass(frozen=True)
class Validate(Rule):
    source: object
    check: validators.Validator = field(repr=False, compare=False)


@dataclass(frozen=True)
class ValidateOwn(Rule):
    """Validates against the tool's own input schema, which only a call can supply."""

    required_only: bool = False


@dataclass(frozen=True)
class ValidateWith(Rule):
    predicate: Predicate


@dataclass(frozen=True)
class Confirm(Rule):
    flag: str


@dataclass(frozen=True)
class Approval(Rule):
    conditions: tuple[Condition, ...] = ()
    when: Predicate | None = None
    timeout: float | None = 300


@dataclass(frozen=True)
class Limit(Rule):
    meter: Meter
    scope: str
    counter: str | None
    cost: int | Path
    default_cost: int | None
    per: Path | None


Target = str | None
"""A tool name or a pattern. None is `all_tools`."""

Attached = tuple[Target, Rule]


def is_pattern(target: Target) -> bool:
    return target is not None and ("*" in target or "?" in target)


def validate(validator: object) -> Rule:
    if validator is None or validator is True:
        return ValidateOwn()
    if isinstance(validator, type) and issubclass(validator, pydantic.BaseModel):
        return Validate(validator, validators.for_model(validator))
    if isinstance(validator, Mapping):
        return Validate(schema := dict(validator), validators.for_schema(schema))
    if callable(validator) and not isinstance(validator, type):
        return ValidateWith(validator)
    raise PolicyError("a validator is a pydantic model, a JSON Schema or a function of the call")


def bucket(rate: object, burst: object) -> Bucket:
    amount, seconds = words.rate(rate)
    size = amount if burst is None else words.amount(burst)
    if size * seconds / amount > words.MAX_SECONDS:
        raise PolicyError("this burst would take more than 100 years to refill")
    return Bucket(amount, round(seconds * 1e6), size)


def quota(amount: object, window: object) -> Quota:
    return Quota(size := words.amount(amount), round(words.window(window) * 1e6), size)


def single_path(text: object) -> Path:
    if "*" in (path := parse_path(text)).steps:
        raise PolicyError(f"the path {text!r} must name one value, so it cannot hold '*'")
    return path


def limit(
    meter: Meter, scope: object, counter: object, cost: object, default_cost: object, per: object
) -> Limit:
    price = single_path(cost) if isinstance(cost, str) else words.cost(cost)
    fallback = None if default_cost is None else words.cost(default_cost)
    if isinstance(price, int) and fallback is not None:
        raise PolicyError("a default cost needs a cost that is a path")
    if (fixed := price if isinstance(price, int) else fallback or 0) > meter.size:
        raise PolicyError(f"a cost of {fixed} can never fit in a limit that holds {meter.size}")
    return Limit(
        meter,
        words.keyword(scope, words.SCOPES).replace("grant", "caller"),
        None if counter is None else words.name(counter),
        price,
        fallback,
        None if per is None else single_path(per),
    )


def conditions_of(rule: Rule) -> tuple[Condition, ...]:
    return rule.conditions if isinstance(rule, Require | DenyIf | Approval) else ()


def paths_of(rule: Rule) -> Iterator[Path]:
    for condition in conditions_of(rule):
        yield from condition.paths
    if isinstance(rule, Limit):
        yield from (path for path in (rule.cost, rule.per) if isinstance(path, Path))


def renamed(part: Any, names: Mapping[str, tuple[str, ...]]) -> Any:
    """A rule, or a part of one, whose paths start with other argument names."""
    if isinstance(part, Path):
        return Path(names.get(part.steps[0], part.steps[:1]) + part.steps[1:])
    if type(part) is tuple:
        return tuple(renamed(item, names) for item in part)
    if isinstance(part, Rule | Condition):
        given = (field.name for field in dataclasses.fields(part) if field.init)
        return dataclasses.replace(part, **{n: renamed(getattr(part, n), names) for n in given})
    return part
