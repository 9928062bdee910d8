"""Which count a call draws on. Stored counts are found by these keys, so their recipe is part of
the storage format."""

from collections.abc import Callable

from .._conditions.arguments import json_type
from .._conditions.paths import Path, Unjudgeable, declared_types, for_last_schema, parse_path
from .._engine.check import Check
from .._text import digest
from .._values import PolicyError

LONGEST_PLAIN_CALLER = 64


def single_path(text: object) -> Path:
    path = parse_path(text)
    if "*" in path.steps:
        raise PolicyError(f"the path {text!r} must name one value, so it cannot hold '*'")
    return path


def key_of(name: str, scope: str, per: Path | None) -> Callable[[Check], str]:
    """A function that gives the key of a call's count. It raises Unjudgeable for a bad `per`."""
    value_of = None if per is None else _value_of(per)
    prefix = f"{name}:"

    def key(check: Check) -> str:
        value = None if value_of is None else value_of(check)
        if scope == "session":
            session = check.route.connection.session()
            if session is not None:
                return f"{name}@{session}" if value is None else f"{name}@#{digest(session, value)}"
        holder = "" if scope == "global" else check.caller
        if value is not None:
            return f"{name}#{digest(holder, value)}"
        if len(holder) > LONGEST_PLAIN_CALLER:
            return f"{name}#{digest(holder)}"
        return prefix + holder

    return key


def _value_of(path: Path) -> Callable[[Check], object]:
    """The value that picks the count, spelt one way: 105, 105.0 and "0105" may be one VM."""
    types_in = for_last_schema(lambda schema: declared_types(path.declared(schema)))

    def value_of(check: Check) -> object:
        (value,) = path.values(check.arguments) or [None]
        kind = json_type(value)
        types = set() if check.schema is None else types_in(check.schema)
        whole = kind == "number" and value == int(value)
        fits = not types or kind in types or (whole and "integer" in types)
        if kind not in ("string", "number", "boolean") or not fits:
            wanted = " or ".join(sorted(types)) or "string, number or boolean"
            raise Unjudgeable(f"{path} must be sent as a JSON {wanted}")
        if kind == "string":
            return value if types == {"string"} else _as_number(value)
        return int(value) if whole or kind == "boolean" else value

    return value_of


def _as_number(text: str) -> object:
    try:
        return int(text)
    except ValueError:
        pass
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() else number
