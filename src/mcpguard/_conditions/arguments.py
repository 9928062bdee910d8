"""A call's arguments as plain JSON data: copying them within stated limits, and comparing them."""

import dataclasses
import enum
import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, cast

import pydantic
import pydantic_core
from pydantic.fields import FieldInfo
from pydantic_core import SchemaValidator, core_schema

from .._refusal import Refusal
from .paths import Unjudgeable

Arguments = dict[str, Any]

MAX_DEPTH = 64
MAX_VALUES = 1_000_000

SCALARS = frozenset({str, int, float, bool, type(None)})
_JSON_TYPES = {str: "string", bool: "boolean", list: "array", dict: "object", int: "number"}


# Pydantic takes text that Python does not, such as "0__1", and keeps every digit before a ".0".
_AS_THE_SDK_READS = SchemaValidator(
    core_schema.union_schema(
        [core_schema.int_schema(), core_schema.float_schema()], mode="left_to_right"
    )
)


def json_type(value: object) -> str | None:
    """The name of the value's JSON type. It is None for null, and for what JSON cannot hold."""
    if type(value) is float:
        return "number" if math.isfinite(value) else None
    return _JSON_TYPES.get(type(value))


def as_number(text: str) -> object:
    """The number that a server may read out of this text, as 105 out of "0105", or the text."""
    try:
        return int(text)
    except ValueError:
        pass
    read = _AS_THE_SDK_READS.validate_python if _AS_THE_SDK_READS.isinstance_python(text) else float
    try:
        number = read(text)
    except ValueError:
        return text
    return int(number) if isinstance(number, float) and number.is_integer() else number


def snapshot(arguments: Arguments) -> Arguments:
    """Make a deep copy as JSON data, so that what is checked cannot change before it runs."""
    if type(arguments) is dict and len(arguments) <= MAX_VALUES:
        copied = arguments.copy()
        for key, value in copied.items():
            if type(key) is not str or type(value) not in SCALARS:
                break
        else:  # most calls have only scalars, and are copied several times on their way
            return copied
    return cast(Arguments, _plain(arguments, MAX_DEPTH, [MAX_VALUES]))


def without(arguments: Arguments, flags: Iterable[str]) -> Arguments:
    rest = arguments.copy()
    for flag in flags:
        rest.pop(flag, None)
    return rest


def canonical(value: object) -> object:
    """One spelling for each JSON value, but for the order of keys. Raises Unjudgeable."""
    if isinstance(value, dict):
        return {key: canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [canonical(item) for item in value]
    if value is not None and json_type(value) is None:
        raise Unjudgeable("The arguments must be plain JSON, with finite numbers")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def are_same(one: object, other: object) -> bool:
    """Whether two snapshots hold the same values. To Python, unlike to a rule, True equals 1."""
    try:
        return bool(one == other) and _have_same_booleans(one, other)
    except Exception:  # an object of the program's that cannot be compared
        return False


def _have_same_booleans(one: Any, other: Any) -> bool:
    if type(one) is dict:
        for key, item in one.items():
            if item is not other[key] and not _have_same_booleans(item, other[key]):
                return False
        return True
    if type(one) is list:
        return all(map(_have_same_booleans, one, other))
    return (type(one) is bool) is (type(other) is bool)


def alias_of(field: FieldInfo) -> str | None:
    """The name that a field's schema lists, where that is not its own."""
    alias = field.validation_alias
    if isinstance(alias, pydantic.AliasChoices):
        return next((str(path[0]) for path in alias.convert_to_aliases() if len(path) == 1), None)
    return alias if isinstance(alias, str) else None


def _plain(value: Any, depth: int, budget: list[int]) -> Any:
    """`budget` holds one number, which the whole copy shares: how many values it may still take."""
    if type(value) is not dict and type(value) is not list:
        value = unpacked(value)
        if not isinstance(value, dict | list):
            return value
    budget[0] -= len(value)
    if depth == 0 or budget[0] < 0:
        limits = f"{MAX_DEPTH} levels or {MAX_VALUES:,} values"
        raise Refusal("invalid_arguments", f"The arguments exceed {limits}")
    if isinstance(value, list):
        return [v if type(v) in SCALARS else _plain(v, depth - 1, budget) for v in value]
    copied = value.copy()
    for key, item in value.items():
        if type(key) is not str:
            return _plain({_key(key): item for key, item in value.items()}, depth, budget)
        if type(item) not in SCALARS:
            copied[key] = _plain(item, depth - 1, budget)
    return copied


def _key(key: object) -> str:
    plain = unpacked(key)
    if not isinstance(plain, str | int):  # a handler may take dict[int, ...]
        raise Refusal("invalid_arguments", "The keys of an object must be strings")
    return str(plain)


def unpacked(value: Any) -> Any:
    """Convert one level of a Python value to JSON. What has no JSON form is left as it is."""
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
    """The fields of a model or a dataclass. `model_dump` could hide some that the handler sees."""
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
