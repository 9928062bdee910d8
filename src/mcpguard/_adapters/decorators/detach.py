"""Copies the data in a Python value, so that the caller cannot change it once it is checked."""

import copy
import dataclasses
import operator
from collections import ChainMap, UserDict, deque
from types import MappingProxyType
from typing import Any, TypeVar, cast

import pydantic

from ..._conditions.arguments import MAX_DEPTH, SCALARS

T = TypeVar("T")


def detached(value: T) -> T:
    """Python's containers, models and dataclasses are copied, and keep their types. Any other
    object, such as a client or a lock, stays itself: `deepcopy` might fail on it."""
    return cast(T, _copy(value, MAX_DEPTH, {}))


def _copy(value: Any, depth: int, copies: dict[int, object]) -> object:
    if id(value) in copies:
        return copies[id(value)]
    if depth == 0:  # the call is about to be refused for its depth
        return value
    if type(value) is not dict and type(value) is not list:
        return value if type(value) in SCALARS else _copy_of_other(value, depth, copies)
    twin = copies[id(value)] = value.copy()
    for key, item in value.items() if type(value) is dict else enumerate(value):
        if type(item) not in SCALARS:
            twin[key] = _copy(item, depth - 1, copies)
    return twin


def _copy_of_other(value: Any, depth: int, copies: dict[int, object]) -> object:
    def inner(item: object) -> object:
        return _copy(item, depth - 1, copies)

    if isinstance(value, tuple):
        items = [inner(item) for item in value]
        if all(map(operator.is_, items, value)):  # nothing in it can change
            return value
        twin = copies[id(value)] = getattr(value, "_make", type(value))(items)
    elif isinstance(value, set):
        twin = copies[id(value)] = copy.copy(value)
    elif isinstance(value, list | deque):
        twin = copies[id(value)] = copy.copy(value)
        twin.clear()
        twin.extend([inner(item) for item in value])
    elif type(value) in (ChainMap, MappingProxyType):  # a copy would be a view of the same dicts
        twin = copies[id(value)] = type(value)({key: inner(item) for key, item in value.items()})
    elif isinstance(value, dict | UserDict):
        twin = copies[id(value)] = copy.copy(value)
        for key, item in value.items():  # not `update`, which adds to a Counter
            twin[key] = inner(item)
    elif isinstance(value, pydantic.BaseModel):
        twin = copies[id(value)] = copy.copy(value)
        for fields in vars(twin), twin.model_extra or {}:
            fields.update({name: inner(item) for name, item in fields.items()})
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        twin = copies[id(value)] = copy.copy(value)
        for field in dataclasses.fields(value):
            if hasattr(value, field.name):
                object.__setattr__(twin, field.name, inner(getattr(value, field.name)))
    else:
        return value
    return twin
