"""What every store does, and the values that it takes and gives. A store knows no rule, and has no
opinion on what becomes of a call when it fails: it only raises."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from .meters import Meter

Claim = Literal["valid", "expired", "unknown"]


@dataclass(slots=True)
class Charge:
    """What one call takes from one count."""

    key: str
    meter: Meter
    cost: int
    """From 1 to the meter's size."""
    label: object = None
    """For the use of whoever made the charge. No store reads it."""
    chosen: bool = False
    """Whether the caller picks the key, as through `per` or a session, and so can make many."""


class Shortfall(NamedTuple):
    """Of the charges that do not fit, the one with the longest wait."""

    charge: Charge
    wait: int | None
    """Microseconds, or None if no wait is known to help."""


class StorageDown(Exception):
    """The storage is failing: an outage. A charge that was sent may still have been made."""


class StorageFull(Exception):
    """There is no room, or this process is overloaded; `str` says which. A caller can bring that
    about, so it is never an outage, and always refuses the call."""


class Store(Protocol):
    shared: bool
    """Whether other processes see what it holds."""

    def take(
        self, charges: Sequence[Charge], caller: str, spend: bool
    ) -> Shortfall | Awaitable[Shortfall | None] | None:
        """Spend all of the charges or none; without `spend`, only ask. Their keys must differ.

        Only a store that must wait returns an awaitable, so a call in memory makes no coroutine.
        """

    async def clear(self, keys: Sequence[str], caller: str) -> None:
        """Forget what has been spent from these counts."""

    async def issue(self, ticket: str, seconds: float, *, caller: str = "") -> None:
        """Keep a ticket that can be claimed once, for so long. A caller that is named and has too
        many loses its own oldest."""

    async def claim(self, ticket: str) -> Claim: ...

    def arrange(self, by_caller_only: bool) -> None:
        """Learn whether every key is by caller. Only a Redis Cluster cares."""

    async def aclose(self) -> None:
        """Let work in progress finish, and close connections. A later call opens them again."""
