"""Passes all that a tool gave through a change of JSON data, and keeps its shape and its types.

Whatever cannot be read, or put together again, raises Unreadable.
"""

import contextlib
import copy
import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from ..._conditions.arguments import SCALARS
from ..._refusal import Unreadable
from ..results import (
    BLOCK_TYPES,
    WIRE_NAMES,
    Fields,
    as_json,
    attributes,
    blocks_in,
    causes_of,
    fields_of,
    is_a,
)

Change = Callable[[Any], Any]
"""Takes JSON data, and gives the very same object if it changes nothing."""

# The protocol's own names and words are no data: a change to them would only break the message.
_NAMES = frozenset(
    {
        *("content", "structuredContent", "isError", "_meta", "resultType"),
        *("type", "text", "data", "mimeType", "uri", "name", "title", "description", "size"),
        *("resource", "annotations", "audience", "priority", "lastModified", "icons"),
        *("code", "message"),
    }
)
_WORDS = (*BLOCK_TYPES, "complete", "input_required", "user", "assistant")
_OF_THE_NEXT_ROUND = ("requestState", "inputRequests", "request_state", "input_requests")


def rewritten(value: object, on_wire: bool, change: Change) -> object:
    """A changed copy of a result, or the result itself if nothing in it changes."""
    fields = fields_of(value, on_wire)
    if fields is None:
        return _value(value, change)
    kept = ["content", "structuredContent", "input_required"]
    if fields.get("resultType") == "input_required":
        kept += _OF_THE_NEXT_ROUND
    if on_wire:  # there it is no field of FastMCP's, and could hold anything
        kept.remove("input_required")
    changed = _changed_members(fields, change, kept)

    structured = _value(fields.get("structuredContent"), change)
    if structured is not fields.get("structuredContent"):
        changed["structuredContent"] = structured
    pairs = zip(fields.get("content") or (), blocks_in(fields), strict=True)
    content = [_block(block, dumped, change) for block, dumped in pairs]
    if any(new is not old for new, old in zip(content, fields.get("content") or (), strict=True)):
        changed["content"] = content
    return _with_fields(value, changed) if changed else value


def rewrite_error(error: BaseException, change: Change) -> None:
    """Change an error in place, so that it keeps its class and whoever catches it still does."""
    expected = change(str(error))
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            rewrite_error(member, change)
    else:
        error.args = tuple(_attribute(argument, change) for argument in error.args)
    held = dict(vars(error))
    if isinstance(error, OSError):
        held |= {name: getattr(error, name) for name in ("strerror", "filename", "filename2")}
    for name, value in held.items():
        new = _attribute(value, change)
        if new is not value:
            setattr(error, name, new)
    if str(error) != expected and _changes(str(error), change):
        raise Unreadable(f"its {type(error).__name__} cannot be changed")
    # The errors behind it may be someone else's, so they are dropped and not changed.
    if any(_changes([str(cause), repr(cause)], change) for cause in causes_of(error)):
        error.__cause__ = error.__context__ = None


def _changed_members(members: Mapping[str, Any], change: Change, kept: list[str]) -> Fields:
    """Those that change among the members of one of the protocol's objects."""
    changed = {}
    for name, old in members.items():
        if name in kept:
            continue
        if name not in _NAMES:
            new = _value({name: old}, change)
            if name not in new:
                raise Unreadable("the name of one of its fields would have to change")
            new = new[name]
        elif name in ("resource", "annotations") and isinstance(old, dict):
            inner = _changed_members(old, change, ["blob"] if name == "resource" else [])
            new = {**old, **inner} if inner else old
        else:
            new = old if _is_the_protocols(name, old) else _value(old, change)
        if new is not old:
            changed[name] = new
    return changed


def _is_the_protocols(name: str, value: object) -> bool:
    if name in ("type", "resultType"):
        return value in _WORDS
    if name == "audience":
        return isinstance(value, list) and all(role in _WORDS for role in value)
    return name in ("size", "priority", "code") and isinstance(value, int | float)


def _block(block: Any, dumped: Fields, change: Change) -> object:
    kept = ["data"] if dumped.get("type") in ("image", "audio") else []
    changed = _changed_members(dumped, change, kept)
    if not changed:
        return block
    new = {**dumped, **changed}
    return new if block is dumped else _validated(type(block), new)


def _with_fields(value: Any, changed: Fields) -> object:
    """The reverse of `fields_of`."""
    if is_a(value, "ServerResult"):
        return type(value)(_with_fields(value.root, changed))
    if isinstance(value, list):
        return changed["content"]
    if isinstance(value, tuple):
        return changed.get("content", value[0]), changed.get("structuredContent", value[1])
    own = value if isinstance(value, dict) else attributes(value)
    if "content" in changed and "content" not in own:  # it is a lone block
        return changed["content"][0]
    wire_names = {name: WIRE_NAMES.get(name, name) for name in own}
    update = {name: changed[wire] for name, wire in wire_names.items() if wire in changed}
    if isinstance(value, dict):
        return {**value, **update}
    if isinstance(value, pydantic.BaseModel):
        return value.model_copy(update=update)
    return dataclasses.replace(value, **update)


def _value(value: Any, change: Change) -> Any:
    old = as_json(value)
    return _restored(value, old, change(old), change)


def _restored(value: Any, old: Any, new: Any, change: Change) -> object:
    """`new` in the types of `value`, whose JSON form is `old`."""
    if new is old:
        return value
    if type(value) in SCALARS or type(new) is not type(old):
        return new
    if isinstance(value, Mapping):
        members = {}
        for (key, item), old_key, new_key in zip(value.items(), old, new, strict=True):
            restored = _restored(item, old[old_key], new[new_key], change)
            members[key if new_key == old_key else new_key] = restored
        return _of_its_kind(value, members)
    if isinstance(value, list | tuple | set | frozenset):
        items = [_restored(*each, change) for each in zip(value, old, new, strict=True)]
        return getattr(value, "_make", type(value))(items)
    rebuilt = _validated(type(value), new)
    again = as_json(rebuilt)
    if again != new and _changes(again, change):  # a default or a computed field brings it back
        raise Unreadable(f"its {type(value).__name__} cannot be changed")
    return rebuilt


def _of_its_kind(mapping: Mapping[Any, Any], members: dict[Any, Any]) -> object:
    if not isinstance(mapping, dict) or type(mapping) is dict:
        return members
    twin = copy.copy(mapping)
    twin.clear()
    twin.update(members)
    return twin


def _validated(kind: type, data: object) -> object:
    # The cause is left out, since it quotes the data.
    with contextlib.suppress(ValueError, pydantic.PydanticUserError):
        return pydantic.TypeAdapter(kind).validate_json(json.dumps(data), by_name=True)
    raise Unreadable(f"its {kind.__name__} cannot hold what would replace a part of it")


def _attribute(value: object, change: Change) -> object:
    """An error may hold a connection or the like, which shows only by way of its text."""
    if isinstance(value, BaseException):
        rewrite_error(value, change)
        return value
    if isinstance(value, dict) and {"code", "message"} <= value.keys():  # of JSON-RPC
        changed = _changed_members(value, change, [])
        return {**value, **changed} if changed else value
    is_data = isinstance(value, str | bytes | Mapping | list | tuple | pydantic.BaseModel)
    return _value(value, change) if is_data or dataclasses.is_dataclass(value) else value


def _changes(data: object, change: Change) -> bool:
    return change(data) is not data
