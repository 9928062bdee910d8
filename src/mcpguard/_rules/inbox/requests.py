"""The inbox as it is stored, and all the changes that can be made to it. Nothing here waits for a
person, or knows a rule.

There are three kinds of record. Each request has one, under a digest of its call. An index lists
the requests. And each caller, server and tool has one for the approvals that last for a time. A
waiting call reads only the first and the last, however full the inbox is.
"""

import dataclasses
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from ..._stores.protocol import Records
from ..._stores.records import Draft, as_connection_error, change
from ..._text import digest, escaped, printable
from ..._values import Approval

MAX_REQUESTS = 2_000
REQUESTS_PER_CALLER = 100

_INDEX = "inbox"
_REQUESTS_PER_READ = 100


class InboxFull(Exception):
    """The caller has its share of the inbox."""


@dataclass(frozen=True, kw_only=True)
class Asked:
    """A call that needs approval, without its secrets."""

    call_digest: str
    caller: str
    server: str | None
    tool: str
    arguments: dict[str, Any]
    rule: str
    rule_digests: list[str]
    """One for each rule that asks for approval of it."""

    @property
    def key(self) -> str:
        return _request_key(self.call_digest)

    @property
    def lasting_key(self) -> str:
        return f"lasting approvals {digest(self.caller, self.server, self.tool)}"


@dataclass(frozen=True, kw_only=True)
class Request(Asked):
    id: str
    deadline: float
    state: Literal["pending", "approved", "denied"] = "pending"
    reason: str | None = None
    lasts_until: float | None = None
    """The end of an approval that was given for a time, and that no call uses up."""

    @property
    def expires(self) -> float:
        return self.deadline if self.lasts_until is None else self.lasts_until


class Standing(NamedTuple):
    """What the inbox holds for one call."""

    now: float
    request: Request | None
    is_covered: bool
    """Whether an approval that lasts for a time covers it, and nobody has denied this very call."""


class _Listed(NamedTuple):
    """The index is a JSON object with one of these under each id, the oldest first."""

    call_digest: str
    caller_digest: str
    expires: float


class Requests:
    """Its methods for calls raise StorageDown or StorageFull, and those for people raise
    ConnectionError."""

    def __init__(self, records: Records) -> None:
        self._records = records

    async def look(self, asked: Asked) -> Standing:
        return _standing(Draft(await self._records.read([asked.key, asked.lasting_key])), asked)

    async def open(self, asked: Asked, seconds: float) -> Standing:
        """Make a request for this call, unless it has one. Raises InboxFull."""

        def edit(draft: Draft) -> Standing:
            standing = _standing(draft, asked)
            if standing.request is not None or standing.is_covered:
                return standing
            index, caller = _index_in(draft), digest(asked.caller)
            # As with `FairSemaphore`, a caller gets a place while it holds fewer than are free.
            held = sum(listed.caller_digest == caller for listed in index.values())
            if held >= min(REQUESTS_PER_CALLER, MAX_REQUESTS - len(index)):
                raise InboxFull
            # A new id each time, so that an answer never reaches a later request for the same call.
            request = Request(**vars(asked), id=secrets.token_hex(6), deadline=draft.now + seconds)
            _put(draft, request)
            return standing._replace(request=request)

        return await change(self._records, _keys(asked), edit)

    async def use_up(self, asked: Asked) -> bool:
        """Take the approval of this very call. Of calls that race for it, one gets True."""

        def edit(draft: Draft) -> bool:
            request = _request_in(draft, asked.key)
            if request is None or request.state != "approved" or request.lasts_until is not None:
                return False
            _put(draft, dataclasses.replace(request, deadline=0))
            return True

        return await change(self._records, _keys(asked), edit)

    async def withdraw(self, asked: Asked) -> None:
        """Drop a request that needs no answer any more."""

        def edit(draft: Draft) -> None:
            request = _request_in(draft, asked.key)
            if request is not None and request.state == "pending":
                _put(draft, dataclasses.replace(request, deadline=0))

        await change(self._records, _keys(asked), edit)

    async def approvals(self) -> list[Approval]:
        with as_connection_error():
            index = await change(self._records, [_INDEX], _index_in)
            return [_shown(request) for request in await self._read(index.values())]

    async def answer(
        self, request_id: str, approved: bool, seconds: float | None, reason: str | None
    ) -> None:
        unknown = LookupError(f"no request has the id {request_id!r:.80}; it may have expired")

        def edit(draft: Draft) -> None:
            request = _request_in(draft, found[0].key)
            if request is None or request.id != request_id:
                raise unknown
            state: Literal["approved", "denied"] = "approved" if approved else "denied"
            until = None if seconds is None else draft.now + seconds
            _put(draft, dataclasses.replace(request, state=state, reason=reason, lasts_until=until))

        with as_connection_error():
            index = await change(self._records, [_INDEX], _index_in)
            found = await self._read([index[request_id]] if request_id in index else [])
            if not found:
                raise unknown
            await change(self._records, _keys(found[0]), edit)

    async def _read(self, wanted: Collection[_Listed]) -> list[Request]:
        keys = [_request_key(listed.call_digest) for listed in wanted]
        requests: list[Request] = []
        for start in range(0, len(keys), _REQUESTS_PER_READ):
            batch = keys[start : start + _REQUESTS_PER_READ]
            draft = Draft(await self._records.read(batch))
            requests += filter(None, (_request_in(draft, key) for key in batch))
        return requests


def _request_key(call_digest: str) -> str:
    return f"request {call_digest}"


def _keys(asked: Asked) -> list[str]:
    return [_INDEX, asked.key, asked.lasting_key]


def _request_in(draft: Draft, key: str) -> Request | None:
    fields = draft.get(key)
    request = None if fields is None else Request(**fields)
    return request if request is not None and draft.now < request.expires else None


def _index_in(draft: Draft) -> dict[str, _Listed]:
    index = {key: _Listed(*fields) for key, fields in (draft.get(_INDEX) or {}).items()}
    return {key: listed for key, listed in index.items() if draft.now < listed.expires}


def _lasting_in(draft: Draft, asked: Asked) -> dict[str, tuple[list[str], float]]:
    """By the id of its request, the rules that each lasting approval answers, and its end."""
    lasting = draft.get(asked.lasting_key) or {}
    return {key: (rules, until) for key, (rules, until) in lasting.items() if draft.now < until}


def _standing(draft: Draft, asked: Asked) -> Standing:
    request, asking = _request_in(draft, asked.key), set(asked.rule_digests)
    is_covered = any(asking.issubset(rules) for rules, _ in _lasting_in(draft, asked).values())
    if request is not None and request.state != "pending":
        # The person has seen this very call, whichever rules ask about it now.
        is_covered = request.lasts_until is not None
    return Standing(draft.now, request, is_covered)


def _put(draft: Draft, request: Request) -> None:
    """Write a request to all three records, or take it out of them if it has expired."""
    index, lasting = _index_in(draft), _lasting_in(draft, request)
    lasting.pop(request.id, None)
    if draft.now < request.expires:
        draft.put(request.key, vars(request), request.expires)
        index[request.id] = _Listed(request.call_digest, digest(request.caller), request.expires)
        if request.lasts_until is not None:
            lasting[request.id] = request.rule_digests, request.lasts_until
    else:
        draft.delete(request.key)
        index.pop(request.id, None)
    for key, entries in ((_INDEX, index), (request.lasting_key, lasting)):
        if entries:
            draft.put(key, entries, max(entry[-1] for entry in entries.values()))
        else:
            draft.delete(key)


def _shown(request: Request) -> Approval:
    return Approval(
        id=request.id,
        tool=printable(request.tool),
        arguments=escaped(request.arguments),
        caller=printable(request.caller),
        server=request.server and printable(request.server),
        rule=printable(request.rule),
        expires=datetime.fromtimestamp(request.expires, UTC),
        state=request.state,
    )
