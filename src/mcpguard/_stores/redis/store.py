"""The store in Redis: its keys, and what its scripts are sent. `link.py` does the sending."""

import asyncio
import functools
from collections.abc import Sequence
from importlib.resources import files

from limits.aio.storage import RedisStorage

from ..._values import PolicyError
from ..keys import hashed, namespace
from ..outage import Outage
from ..protocol import Charge, Claim, Shortfall
from ..tickets import MAX_TICKETS, TICKETS_PER_CALLER
from .connect import clients_of, open_storage
from .link import Link, Script

_TICKETS = Script(files(__package__).joinpath("tickets.lua").read_bytes())
_CLEAR = Script(b"return redis.call('DEL', unpack(KEYS))")
_CLAIMS: tuple[Claim, ...] = ("unknown", "valid", "expired")


class RedisStore:
    shared = True

    def __init__(
        self,
        storage: str | RedisStorage,
        *,
        name: str,
        shadow: bool,
        timeout: float,
        outage: Outage,
    ) -> None:
        self._storage, self._timeout, self._outage = storage, timeout, outage
        opened = self._open()
        clients_of(opened)  # a storage that cannot be used raises now, and not at a call
        self._cluster = opened.MODE == "CLUSTER"
        self._prefix = f"mcpguard:1:{namespace(name, shadow)}:".encode()
        self._by_caller_only = True
        self._placed = False
        """Whether any key has been given its place on a Cluster."""
        self._links: dict[asyncio.AbstractEventLoop, Link] = {}

    async def take(self, charges: Sequence[Charge], caller: str, spend: bool) -> Shortfall | None:
        lane = self._lane(caller)
        keys, call = [], b"[1" if spend else b"[0"
        for charge in charges:
            meter = charge.meter
            key, terms = _encoded(
                charge.key, meter.kind, meter.amount, meter.window, meter.size, charge.cost
            )
            keys.append(lane + key)
            call += terms
        refusal = await self._link().charge(lane, keys, call + b"]")
        if refusal is None:
            return None
        position, wait = refusal
        return Shortfall(charges[position], wait)

    async def clear(self, keys: Sequence[str], caller: str) -> None:
        if keys:
            await self._link().run(_CLEAR, [self._lane(caller) + hashed(key) for key in keys])

    async def issue(self, ticket: str, seconds: float, *, caller: str = "") -> None:
        keys = [self._prefix + b"tickets"]
        if caller:  # The hash tag puts this key on the shard of the first.
            keys.append(b"%b:{%b}:%b" % (keys[0], keys[0], hashed(caller)))
        life = round(seconds * 1000)
        await self._link().run(_TICKETS, keys, ticket, life, MAX_TICKETS, TICKETS_PER_CALLER)

    async def claim(self, ticket: str) -> Claim:
        return _CLAIMS[int(await self._link().run(_TICKETS, [self._prefix + b"tickets"], ticket))]

    def arrange(self, by_caller_only: bool) -> None:
        if self._placed and by_caller_only != self._by_caller_only:
            raise PolicyError(
                "on Redis Cluster, adding the first global or session count, or removing the last, "
                "moves every count to a new key and so empties it; restart to make this change"
            )
        self._by_caller_only = by_caller_only

    async def aclose(self) -> None:
        if self._links and (link := self._links.pop(_running_loop(), None)):
            await link.aclose(connections=isinstance(self._storage, str))

    def _lane(self, caller: str) -> bytes:
        """The start of a call's keys. On a Cluster they share a hash tag, and so a shard."""
        if not self._cluster:
            return self._prefix
        self._placed = True
        holder = caller if self._by_caller_only else ""
        return b"%b{%.8b}:" % (self._prefix, hashed(self._prefix.decode() + holder))

    def _link(self) -> Link:
        # A connection belongs to the event loop that opened it.
        loop = _running_loop()
        link = self._links.get(loop)
        if link is None:
            for old in list(self._links):
                if old.is_closed():
                    self._links.pop(old, None)
            link = Link(clients_of(self._open()), self._cluster, self._timeout, self._outage)
            self._links[loop] = link
        return link

    def _open(self) -> RedisStorage:
        if isinstance(self._storage, str):
            return open_storage(self._storage, self._timeout)
        return self._storage


def _running_loop() -> asyncio.AbstractEventLoop:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError("Redis storage needs asyncio; under trio, use 'memory://'") from None


@functools.lru_cache(maxsize=4096)
def _encoded(
    key: str, kind: str, amount: int, window: int, size: int, cost: int
) -> tuple[bytes, bytes]:
    """A count's key and terms for charge.lua, with products too big for a double divided."""
    if kind == "quota":
        return hashed(key), b",[%d,%d,%d]" % (amount, cost, window)
    spans = divmod(cost * window, amount) + divmod(size * window, amount)
    return hashed(key), b",[%d,%d,%d,%d,%d]" % (amount, *spans)
