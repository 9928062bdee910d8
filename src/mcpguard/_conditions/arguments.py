"""Turns a call's arguments into plain JSON data that nobody else holds, within stated limits."""

import dataclasses
import enum
import math
from collections.abc import Container, Mapping
from decimal import Decimal
from typing import Any

import pydantic
import pydantic_core
from pydantic.fields import FieldInfo

from .._refusal import Refusal

Arguments = dict[str, Any]

MAX_DEPTH = 64
MAX_VALUES = 1_000_000

SCALARS = frozenset({str, int, float, bool, type(None)})
_JSON_TYPES = {str: "string", bool: "boolean", list: "array", dict: "object", int: "number"}


def json_type(value: object) -> str | None:
    """None for null, and for what JSON cannot hold: NaN, the infinities, other Python objects."""
    if type(value) is float:
        return "number" if math.isfinite(value) else None
    return _JSON_TYPES.get(type(value))


def snapshot(arguments: dict[str, Any]) -> dict[str, Any]:
    """A deep copy, so that what is checked cannot change before it runs."""
    for key, value in arguments.items():
        if type(value) not in SCALARS or type(key) is not str:
            break
    else:
        if len(arguments) <= MAX_VALUES:
            return arguments.copy()
    copied: dict[str, Any] = _plain(arguments, MAX_DEPTH, [MAX_VALUES])
    return copied


def without(arguments: dict[str, Any], flags: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in flags}


def alias_of(field: FieldInfo) -> str | None:
    """The name that a field's schema lists, where that is not its own."""
    alias = field.validation_alias
    if isinstance(alias, pydantic.AliasChoices):
        return next((str(path[0]) for path in alias.convert_to_aliases() if len(path) == 1), None)
    return alias if isinstance(alias, str) else None


def _plain(value: Any, depth: int, budget: list[int]) -> Any:
    """`budget` holds one number, which the whole copy shares: how many values it may still take."""
    if type(value) not in (dict, list):
        value = unpacked(value)
        if not isinstance(value, dict | list):
            return value
    budget[0] -= len(value)
    if depth == 0 or budget[0] < 0:
        limits = f"{MAX_DEPTH} levels or {MAX_VALUES:,} values"
        raise Refusal("invalid_arguments", f"The arguments exceed {limits}")
    if isinstance(value, list):
        return [v if type(v) in SCALARS else _plain(v, depth - 1, budget) for v in value]
    return {
        k if type(k) is str else _key(k): v if type(v) in SCALARS else _plain(v, depth - 1, budget)
        for k, v in value.items()
    }


def _key(key: object) -> str:
    plain = unpacked(key)
    if not isinstance(plain, str | int):  # a handler may take dict[int, ...]
        raise Refusal("invalid_arguments", "The keys of an object must be strings")
    return str(plain)


def unpacked(value: Any) -> Any:
    """One level of a Python value as JSON. What has no JSON form stays, and cannot be judged."""
    if isinstance(value, enum.Enum):
        return unpacked(value.value)
    if isinstance(value, pydantic.RootModel):
        return unpacked(value.root)
    if isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value):
        return _fields(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, Decimal):
        return float(value)
    if hasattr(value, "get_secret_value") or hasattr(value, "__next__"):
        return value
    try:
        return pydantic_core.to_jsonable_python(value)
    except ValueError:
        return value


def _fields(value: Any) -> dict[str, Any]:
    """Not model_dump: a serializer or exclude=True would hide from rules what the handler sees."""
    kind = type(value)
    if not getattr(kind, "__pydantic_complete__", True):  # a forward reference holds back aliases
        if issubclass(kind, pydantic.BaseModel):
            kind.model_rebuild()
        else:
            pydantic.dataclasses.rebuild_dataclass(kind)
    known = getattr(kind, "__pydantic_fields__", {})
    if isinstance(value, pydantic.BaseModel):
        extras, own = value.model_extra or {}, {n: v for n, v in vars(value).items() if n in known}
    else:
        extras, own = {}, {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    aliases = {name: alias_of(field) for name, field in known.items()}
    # The caller names the extras, so none may take a field's place.
    return extras | {aliases.get(name) or name: item for name, item in own.items()}
