"""Turns whatever a user names a caller with into the name that the engine carries."""

from .._conditions.arguments import snapshot
from .._conditions.facts import Identity
from .._refusal import Refusal
from .._values import Caller


def identified(caller: object) -> str | None:
    """None for what names nobody."""
    if isinstance(caller, str):
        return caller or None
    if not isinstance(caller, Caller):
        return None
    identity = Identity(caller.name)
    identity.scopes = list(caller.scopes)
    try:
        identity.claims = snapshot(dict(caller.claims))
    except Refusal:
        raise TypeError("a caller's claims must be JSON data of a modest size") from None
    return identity
