"""The keys and authors of marks. Stored history is found by them, so their recipe is part of the
storage format.

A key is a digest of the path that was read, whose call it was, and one value. The mark under it
lists its authors: which tools, on which servers, held that value.
"""

import functools
import hashlib
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._conditions.arguments import as_number, canonical
from ..._conditions.comparison import PERMITS, Effect
from ..._conditions.paths import Unjudgeable
from ..._engine.check import Check
from ..._names import Item, Name
from ..._stores.meters import PREVIOUS, Mark
from ..._text import embedded_json

MAX_VALUES = 10_000

Ages = Mapping[str, int]
"""For each author of a mark, how many microseconds ago it wrote."""

_quoted = json.encoder.encode_basestring_ascii
_as_json = json.JSONEncoder(sort_keys=True).encode
_BOOLEANS: dict[str, object] = {"true": 1, "false": 0}


@dataclass(frozen=True, slots=True)
class MarkKeys:
    """Makes the keys for one path of earlier calls. Marks that permit are kept apart from those
    that restrict, since they are written at other times and compare values in another way."""

    effect: Effect
    path: str
    """As it was written, or empty where only the call itself matters."""
    scope: str
    _prefix: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        kind = "succeeded" if self.effect is PERMITS else "admitted"
        object.__setattr__(self, "_prefix", f"{kind} {_quoted(self.path)}")

    def key(self, check: Check, spelt: str = "") -> str:
        """The key for one value. With none it is that of the call as such, which under a path
        stands for any value."""
        session = check.route.connection.session() if self.scope == "session" else None
        if self.scope == "global":
            text = f"{self._prefix} global {spelt}"
        elif session is not None:
            text = f"{self._prefix} session {_quoted(session)} {spelt}"
        else:
            text = f"{self._prefix} caller {_quoted(check.caller)} {spelt}"
        return (_cached_hash if len(text) < 256 else _hash)(text)

    def spelt(self, value: object) -> str:
        """One text for all the values that are the same. Raises Unjudgeable for what has no JSON
        form, and ValueError for a number too long to write."""
        if type(value) is int:  # the usual id, at a tenth of the encoder's cost
            return str(value)
        return _as_json(canonical(value) if self.effect is PERMITS else _as_any_server_reads(value))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


_cached_hash = functools.lru_cache(maxsize=1_024)(_hash)


class Author(NamedTuple):
    server: str | None
    names: tuple[Name, ...]
    """The tool's name and that of its decorated function, or else the patterns that a resource or a
    prompt has matched."""


@functools.lru_cache(maxsize=1_024)
def mark_by(author: Author, life: int, keeps_previous: bool = False) -> Mark:
    items = [name for name in author.names if isinstance(name, Item)]
    name = json.dumps([author.server, *([] if items else author.names)], separators=(",", ":"))
    if items:  # after the list, where a release that knows only tools does not look
        name += json.dumps(items, separators=(",", ":"))
    return Mark(name, life, keeps_previous)


def stand_in_by(author: Author, life: int) -> Mark:
    """A mark of one call, which can be withdrawn while others of its tool are under way."""
    return Mark(f"{mark_by(author, life).source}#{secrets.token_hex(8)}", life, keeps_previous=True)


@functools.lru_cache(maxsize=1_024)
def read_author(text: str) -> Author | None:
    """The author that a mark names, or None if the storage has had no room to tell it apart."""
    text, read = text.removeprefix(PREVIOUS), json.JSONDecoder().raw_decode
    try:
        (server, *names), end = read(text)
        if text.startswith("[", end):
            names = [Item(*pair) for pair in read(text, end)[0]]
    except (ValueError, TypeError):
        return None
    return Author(server, tuple(names))


def _as_any_server_reads(value: object, depth: int = 64) -> object:
    """`"0105"`, `105.0` and `105` may be one VM, JSON text may be read as what it holds, and
    JavaScript reads `[105]` as 105."""
    if depth == 0:
        raise Unjudgeable("A value is nested too deeply")
    if isinstance(value, str):
        inner = embedded_json(value)
        if inner is not None:
            return _as_any_server_reads(inner, depth - 1)
        return _BOOLEANS.get(value.lower(), as_number(value))
    if isinstance(value, dict):
        return {key: _as_any_server_reads(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        items = [_as_any_server_reads(item, depth - 1) for item in value]
        return items[0] if len(items) == 1 else items
    return int(value) if isinstance(value, bool) else canonical(value)
