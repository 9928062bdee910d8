"""Makes other people's text safe to show or to store. Knows nothing of rules or calls."""

import binascii
import enum
import functools
import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

MASK = "[masked]"
_LONGEST_NAME = 512  # characters that are read of a name, which a caller can make any length
_LABELS = ("name", "Name", "key", "Key")

_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase|code)|secret|credential|authorization|cookie|bearer"
    r"|(api|access|private|signing|encryption|license|ssh)_?key"
    r"|(token(_?value)?|jwt|dsn|connection_?string)$|(^|_)(pass|pwd?|pin|otp|auth)$"
)
_NAMES_A_SECRET = ("name", "path", "file")  # secret_name says which, and is none itself

_USER = r"://[^\s:/?#\\]*:(?!\d*[?#\\])"  # but not a host and port, with an "@" in the query
_ANY_PASSWORD = re.compile(rf"({_USER})[^\s/]+@")
# A mask must not hide from a person what they approve, and a shell reads a command into these
# signs. A bare `$` starts none, so it is masked where the text itself starts with the URL.
_ENDS_A_URL = r"""\s/?#\\'"`;&|(){}<>"""
PLAIN_PASSWORD = re.compile(
    rf"((^[\w+.:-]{{1,40}})?{_USER})(?(2)[^{_ENDS_A_URL}]+|[^{_ENDS_A_URL}$]+)@"
)

# Setting up the general encoder costs more than the hash, so the usual parts of a key go round it.
_any_as_json = json.JSONEncoder(sort_keys=True, default=repr).encode
_AS_JSON: dict[type, Callable[[Any], str]] = {str: json.encoder.encode_basestring_ascii, int: repr}
_URL_SAFE = bytes.maketrans(b"+/", b"-_")


def printable(text: str, limit: int | None = None) -> str:
    """Escape whatever could move a cursor, break a line or reorder text."""
    if limit is not None and len(text) > limit:
        text = text[:limit] + "..."
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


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


def masked(value: Any, in_url: re.Pattern[str] = _ANY_PASSWORD, depth: int = 64) -> Any:
    """Copy a value as strict JSON data, without its secrets."""
    if value is None or (isinstance(value, int) and value.bit_length() < 4096):
        return value
    if isinstance(value, str):
        return _masked_text(value, in_url, depth)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, dict | list) and depth == 0:
        return MASK
    if isinstance(value, dict):
        return {
            key: MASK if holds_secret(value, key) else masked(item, in_url, depth - 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [masked(item, in_url, depth - 1) for item in value]
    return f"<{type(value).__name__}>"


def holds_secret(fields: Mapping[Any, object], key: object) -> bool:
    """Whether the value under this key is a secret, by its own name or by a label beside it."""
    if key in ("value", "Value"):
        # Headers and environments often travel as {"name": "API_KEY", "value": "..."}.
        return any(_is_secret(fields.get(label)) for label in _LABELS)
    return _is_secret(key)


def embedded_json(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or array that a server would read out of this string, if there is one."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        parsed: dict[str, Any] | list[Any] = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return parsed


def _masked_text(text: str, in_url: re.Pattern[str], depth: int) -> str:
    inner = embedded_json(text)
    if inner is not None and (safe := masked(inner, in_url, depth)) != inner:
        return json.dumps(safe, ensure_ascii=False)
    return in_url.sub(rf"\1{MASK}@", text) if "@" in text else text


def _is_secret(name: object) -> bool:
    if isinstance(name, enum.Enum):
        name = name.value
    return isinstance(name, str) and _is_secret_name(name[-_LONGEST_NAME:])


@functools.lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    word = name.lower().replace("-", "_")
    return bool(_SECRET_NAME.search(word)) and not word.endswith(_NAMES_A_SECRET)
