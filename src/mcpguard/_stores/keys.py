"""How shared storage spells names and keys. Both recipes are part of its stored format."""

import hashlib
from urllib.parse import quote


def namespace(name: str, shadow: bool) -> str:
    """Guards of one name share counts, but a shadow guard must not spend an enforcing one's."""
    quoted = quote(name, safe="")
    return f"{quoted}+shadow" if shadow else quoted


def hashed(text: str) -> bytes:
    """32 hexadecimal digits, so that no caller, tool or argument is stored."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32].encode()
