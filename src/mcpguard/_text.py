"""Makes other people's text safe to show or to store. Knows nothing of rules or calls."""

import binascii
import hashlib
import json
from collections.abc import Callable, Iterable
from typing import Any

# What Python calls printable, though it shows as nothing: Unicode's default-ignorable marks and
# fillers, and its blank symbols.
_INVISIBLE = frozenset(
    map(
        chr,
        (
            *(0x34F, 0x115F, 0x1160, 0x17B4, 0x17B5, 0x2800, 0x3164, 0xFFA0, 0xFFFC),
            *(0x13441, 0x13442, 0x16FE4, 0x1D159),
            *(*range(0x180B, 0x1810), *range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)),
        ),
    )
)

# Setting up the general encoder costs more than the hash, so the usual parts of a key go round it.
_any_as_json = json.JSONEncoder(sort_keys=True, default=repr).encode
_AS_JSON: dict[type, Callable[[Any], str]] = {str: json.encoder.encode_basestring_ascii, int: repr}
_URL_SAFE = bytes.maketrans(b"+/", b"-_")


def printable(text: str, limit: int | None = None) -> str:
    """Escape whatever shows as nothing, or could move a cursor, break a line or reorder text."""
    if limit is not None and len(text) > limit:
        text = text[:limit] + "..."
    if text.isprintable() and (text.isascii() or _INVISIBLE.isdisjoint(text)):
        return text
    return "".join(
        char if char.isprintable() and char not in _INVISIBLE else ascii(char)[1:-1]
        for char in text
    )


def has_lone_surrogate(text: str) -> bool:
    """Whether the text holds a lone surrogate, which each server decodes in its own way."""
    if text.isascii():
        return False
    try:
        text.encode()
    except UnicodeEncodeError:
        return True
    return False


def escaped(value: Any) -> Any:
    """JSON data with every string made printable. Backslashes are doubled, so that strings which
    differ still do."""
    if isinstance(value, str):
        return printable(value.replace("\\", "\\\\"))
    if isinstance(value, dict):
        return {escaped(key): escaped(item) for key, item in value.items()}
    return list(map(escaped, value)) if isinstance(value, list) else value


def digest(*parts: object) -> str:
    """Name a sequence of JSON values in 22 characters. Stored keys depend on this recipe.

    It is URL-safe Base64 of half the SHA-256 of `json.dumps(parts, sort_keys=True, default=repr)`.
    """
    texts = []
    for part in parts:
        texts.append(_AS_JSON.get(type(part), _any_as_json)(part))
    hashed = hashlib.sha256(f"[{', '.join(texts)}]".encode()).digest()
    return binascii.b2a_base64(hashed[:16]).translate(_URL_SAFE)[:22].decode()


def suggest(word: str, valid: Iterable[str]) -> str:
    """Finish an error message with the spelling that was meant, or else with all valid ones.

    Only a slip of the fingers gets a guess. A word that is merely similar may mean something else,
    or the opposite: `not_regex`, `nin`, `disallow`, `millisecond`.
    """
    valid, word = list(valid), word.strip().lower()[:80]
    meant = [name for name in valid if _is_slip(word, name.lower())]
    if len(meant) == 1:
        return f"did you mean {meant[0]!r}?"
    return f"use one of: {', '.join(valid)}" if valid else "there are none"


def _is_slip(typed: str, name: str) -> bool:
    """Whether this is the name cut short, or with one letter missing, moved, added or wrong."""
    same = 0
    while same < len(typed) and name.startswith(typed[: same + 1]):
        same += 1
    typed_rest, name_rest = typed[same:], name[same:]
    if typed_rest == name_rest[1::-1] + name_rest[2:]:
        return True
    if same == 0:
        return False  # one letter in front can negate a word
    if typed_rest == name_rest[1:]:
        return True
    if not typed_rest:
        return same >= 3 and name_rest.isalpha()
    # Among words as short as `lt`, `in` and `eq`, any other letter makes another word.
    return len(typed) > 3 and typed_rest[1:] in (name_rest, name_rest[1:])


def embedded_json(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or array that a server would read out of this string, if there is one."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        parsed: dict[str, Any] | list[Any] = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return parsed
