"""Reads what a tool gave: an MCP result in any of its shapes, any other value, or an error.

It knows the SDK's and FastMCP's classes by name, and imports neither.
"""

import dataclasses
import json
from collections.abc import AsyncIterator, Iterator, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

import pydantic
import pydantic_core

from .._conditions.arguments import SCALARS
from .._engine.check import Ending
from .._observe.audit import error_flag
from .._refusal import Unreadable
from .._values import Result

Fields = dict[str, Any]

MAX_DEPTH = 128

WIRE_NAMES = {
    "structured_content": "structuredContent",
    "is_error": "isError",
    "meta": "_meta",
    "result_type": "resultType",
}
_READ = ("content", "structuredContent", "isError")
_FOLDED = frozenset(map(str.casefold, _READ))
_RESULT_KEYS = frozenset({"content", *WIRE_NAMES, *WIRE_NAMES.values()})
BLOCK_TYPES = ("text", "image", "audio", "resource", "resource_link")

_PACKAGES = ("mcp", "mcp_types", "fastmcp")
_RESULTS = ("CallToolResult", "ToolResult", "InputRequiredResult")
_UNFINISHED = ("InputRequiredResult", "InputRequiredToolResult", "CreateTaskResult")
_MEDIA = ("Image", "Audio", "File", "ImageContent", "AudioContent", "BlobResourceContents")
_BLOCKS = ("TextContent", "ImageContent", "AudioContent", "EmbeddedResource", "ResourceLink")


class Parts(NamedTuple):
    """What rules read of a result. Nothing in it is shared with the result itself."""

    texts: list[str]
    structured: object = None
    """An object whose only key is `result` has given way to that key's value."""
    has_structured: bool = False
    is_error: bool = False

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    def result(self) -> Result:
        data = self.structured if self.has_structured else _unwrapped(_parsed(self.texts))
        return Result(text=self.text, is_error=self.is_error, data=data)


class _Read:
    """What the steps at one ending have read of it so far."""

    parts: Parts | None = None
    result: Result | None = None


def parts_in(ending: Ending) -> Parts:
    """What the tool returned or raised. Raises Unreadable."""
    read = ending.state(_Read)
    if read.parts is None and ending.error is not None:
        read.parts = parts_of_error(ending.error)
    read.parts = read.parts or parts_of(ending.result, ending.on_wire)
    return read.parts


def result_in(ending: Ending) -> Result:
    """The same as a user's function gets it. Steps share this value, so none may change it."""
    read = ending.state(_Read)
    read.result = read.result or parts_in(ending).result()
    return read.result


def has_completed(ending: Ending) -> bool:
    """Whether the tool has done its work. Only a client's request has rounds, so for any other call
    a request for input is its outcome too. Clients take `isError: 1` for true."""
    result = ending.result
    return ending.outcome == "ok" and not (is_unfinished(result) or error_flag(result))


def is_time_out(error: BaseException) -> bool:
    """Whether an error is a time-out. Most libraries have a class for it, and mcp 1.x a code."""
    names = [kind.__name__.lower() for kind in type(error).__mro__]
    if any("timeout" in name or name == "tooslowerror" for name in names):
        return True
    return getattr(getattr(error, "error", None), "code", None) == HTTPStatus.REQUEST_TIMEOUT


def on_the_wire(value: Any) -> Any:
    """A tool or a list of the SDK or of FastMCP as JSON data. Anything else stays as it is."""
    if hasattr(value, "to_mcp_tool"):  # a FastMCP server's own tool
        value = value.to_mcp_tool()
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=True, mode="json", exclude_none=True)
    return value


def parts_of(value: object, on_wire: bool) -> Parts:
    """Raises Unreadable."""
    fields = fields_of(value, on_wire)
    if fields is None:
        data = as_json(value)
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        return Parts([] if data is None else [text], _unwrapped(data), has_structured=True)
    is_error = fields.get("isError")
    if not isinstance(is_error, bool | None):
        raise Unreadable("isError is no boolean")
    texts = [text for block in blocks_in(fields) for text in _texts_in(block)]
    structured = as_json(fields.get("structuredContent"))
    return Parts(texts, _unwrapped(structured), structured is not None, bool(is_error))


def parts_of_error(error: BaseException) -> Parts:
    if isinstance(error, BaseExceptionGroup):
        texts = [text for member in error.exceptions for text in parts_of_error(member).texts]
        return Parts([str(error), *texts], is_error=True)
    return Parts([str(error)], is_error=True)


def causes_of(error: BaseException) -> Iterator[BaseException]:
    """All the errors behind this one, and in it if it is a group."""
    seen, left = {id(error)}, [error]
    while left:
        last = left.pop()
        members = last.exceptions if isinstance(last, BaseExceptionGroup) else ()
        for cause in last.__cause__, last.__context__, *members:
            if cause is not None and id(cause) not in seen:
                seen.add(id(cause))
                left.append(cause)
                yield cause


def fields_of(value: Any, on_wire: bool) -> Fields | None:
    """An MCP result's fields under their names on the wire, or None for any other value."""
    if is_a(value, "ServerResult"):  # 1.x has an envelope round it
        value = value.root
    if isinstance(value, dict) and (on_wire or _looks_like_a_result(value)):
        own: Fields = value
    elif is_a(value, *_RESULTS) or (on_wire and isinstance(value, pydantic.BaseModel)):
        own = attributes(value)
    elif on_wire:
        raise Unreadable("it is no object")
    else:
        return _loose_fields(value)
    fields = {WIRE_NAMES.get(name, name): field for name, field in own.items()}
    # Some clients take `Content` for `content`, and some take the later of two spellings.
    misspelt = any(name not in _READ and name.casefold() in _FOLDED for name in fields)
    if misspelt or len(fields) < len(own):
        raise Unreadable("it spells a field in two ways")
    return fields


def is_unfinished(value: object) -> bool:
    """Whether it asks for input or stands for a task, so that the tool's result is yet to come."""
    if isinstance(value, dict):
        return value.get("resultType") in ("input_required", "task")
    return is_a(value, *_UNFINISHED)


def attributes(value: Any) -> Fields:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {**(value.model_extra or {}), **vars(value)}


def blocks_in(fields: Fields) -> list[Fields]:
    """The blocks of content, as on the wire."""
    content = fields.get("content")
    if not isinstance(content, list | None):
        raise Unreadable("its content is no list")
    blocks = [_dumped(block) for block in content or ()]
    if not all(isinstance(block, dict) for block in blocks):
        raise Unreadable("a block of its content is no object")
    return blocks


def as_json(value: Any, depth: int = MAX_DEPTH) -> Any:
    """A copy of a Python value as the SDK would send it, with None for images and other blobs."""
    if type(value) in SCALARS:
        return value
    if depth == 0:
        raise Unreadable(f"it is more than {MAX_DEPTH} levels deep")
    if isinstance(value, Mapping):
        copied = {_key(key): as_json(item, depth - 1) for key, item in value.items()}
        if len(copied) < len(value):
            raise Unreadable("two of its keys read alike")
        return copied
    if isinstance(value, list | tuple | set | frozenset):
        return [as_json(item, depth - 1) for item in value]
    if isinstance(value, Iterator | AsyncIterator):  # to read it would use it up
        raise Unreadable("it holds an iterator")
    if is_a(value, *_MEDIA):
        return None
    try:
        return pydantic_core.to_jsonable_python(value, by_alias=True)
    except ValueError:
        if isinstance(value, bytes | bytearray):
            return None
        raise Unreadable(f"it holds a {type(value).__name__}, which has no JSON form") from None


def is_a(value: object, *names: str) -> bool:
    """Whether it is of one of these classes of the SDK or of FastMCP."""
    for kind in type(value).__mro__:
        if kind.__name__ in names and kind.__module__.partition(".")[0] in _PACKAGES:
            return True
    return False


def _looks_like_a_result(value: Fields) -> bool:
    content = value.get("content")
    if not (isinstance(content, list) and _RESULT_KEYS.issuperset(value)):
        return False
    return all(isinstance(block, dict) and block.get("type") in BLOCK_TYPES for block in content)


def _loose_fields(value: object) -> Fields | None:
    """A tool may return blocks, and a server of 1.x pairs them with the structured content."""
    if is_a(value, *_BLOCKS):
        return {"content": [value]}
    if _are_blocks(value):
        return {"content": value}
    if isinstance(value, tuple) and len(value) == 2:
        content, structured = value
        if _are_blocks(content) and isinstance(structured, dict):
            return {"content": content, "structuredContent": structured}
    return None


def _are_blocks(value: object) -> bool:
    if not (isinstance(value, list) and value):
        return False
    return all(is_a(block, *_BLOCKS) for block in value)


def _dumped(block: Any) -> Any:
    if isinstance(block, pydantic.BaseModel):
        return block.model_dump(by_alias=True, mode="json", exclude_none=True)
    return block


def _texts_in(block: Fields) -> Iterator[str]:
    for holder in block, block.get("resource"):
        text = holder.get("text") if isinstance(holder, dict) else None
        if isinstance(text, str):
            yield text
        elif text is not None:
            raise Unreadable("the text of a block is no string")


def _key(key: object) -> str:
    return key if type(key) is str else str(as_json(key))


def _parsed(texts: list[str]) -> object:
    try:
        values = [json.loads(text) for text in texts]
    except (ValueError, RecursionError):
        return None
    return values[0] if len(values) == 1 else values or None


def _unwrapped(data: object) -> object:
    return data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
