"""Makes other people's text safe to show or to store. Knows nothing of rules or calls."""

import base64
import difflib
import hashlib
import json
import math
import re
from collections.abc import Iterable
from typing import Any

MASK = "[masked]"

_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase|code)|secret|credential|authorization|cookie|bearer"
    r"|(api|access|private|signing|encryption|license|ssh)_?key"
    r"|(token(_?value)?|jwt|dsn|connection_?string)$|(^|_)(pass|pwd?|pin|otp|auth)$"
)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,256}:)[^\s/@]{1,256}@")


def printable(text: str, limit: int | None = None) -> str:
    """Escape whatever could move a cursor, break a line or reorder text."""
    if limit is not None and len(text) > limit:
        text = text[:limit] + "..."
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def digest(*parts: object) -> str:
    """Name a sequence of JSON values in 22 characters. Stored keys depend on this recipe."""
    text = json.dumps(parts, sort_keys=True, default=repr)
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()[:16])[:22].decode()


def suggest(word: str, valid: Iterable[str]) -> str:
    """Finish an error message with the nearest valid spelling, or else with all of them."""
    valid, word = list(valid), word.strip().lower()[:80]
    close = difflib.get_close_matches(word, valid, n=1)
    close = close or [name for name in valid if word and name.startswith(word)]
    if close:
        return f"did you mean {close[0]!r}?"
    return f"use one of: {', '.join(valid)}" if valid else "there are none"


def masked(value: Any, depth: int = 64) -> Any:
    """Copy a value as strict JSON data, without its secrets."""
    if isinstance(value, dict | list) and depth == 0:
        return MASK
    if isinstance(value, dict):
        # Headers and environments often travel as {"name": "API_KEY", "value": "..."}.
        labelled = _is_secret(value.get("name", value.get("key")))
        return {
            key: MASK if _is_secret(key) or (labelled and key == "value") else masked(v, depth - 1)
            for key, v in value.items()
        }
    if isinstance(value, list):
        return [masked(item, depth - 1) for item in value]
    if isinstance(value, str):
        return _masked_text(value, depth)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or (isinstance(value, int) and value.bit_length() < 4096):
        return value
    return f"<{type(value).__name__}>"


def embedded_json(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or array that a server would read out of this string, if there is one."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        parsed: dict[str, Any] | list[Any] = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return parsed


def _masked_text(text: str, depth: int) -> str:
    if (inner := embedded_json(text)) is not None and (safe := masked(inner, depth)) != inner:
        return json.dumps(safe, ensure_ascii=False)
    return _URL_PASSWORD.sub(rf"\1{MASK}@", text)


def _is_secret(name: object) -> bool:
    return isinstance(name, str) and bool(_SECRET_NAME.search(name.lower().replace("-", "_")))
