"""Blocks, which refuse every call of one caller or of everyone. They are no part of the policy.

All of a guard's blocks are one record in its storage, so that a call needs only the latest copy.
"""

import json
import math
from collections.abc import Awaitable
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from .._observe.log import log
from .._refusal import Refusal
from .._stores.protocol import BLOCKS, Reading, Records
from .._stores.records import Draft, as_connection_error, change
from .._values import Block


class StoredBlock(NamedTuple):
    """The record is a JSON list of these, the oldest first."""

    caller: str | None
    until: float | None
    reason: str | None
    by: Literal["operator", "breaker"]
    rule: str | None = None
    """Where the breaker was written."""

    @property
    def end(self) -> float:
        return math.inf if self.until is None else self.until


ByCaller = dict[str | None, StoredBlock]


def refusals_key(caller: str) -> str:
    """The record in which the breaker counts a caller's refusals."""
    return f"refusals {caller}"


def blocks_in(draft: Draft) -> ByCaller:
    """The blocks that have not ended."""
    blocks = (StoredBlock(*fields) for fields in draft.get(BLOCKS) or ())
    return {block.caller: block for block in blocks if draft.now < block.end}


def put_blocks(draft: Draft, blocks: ByCaller) -> None:
    if blocks:
        draft.put(BLOCKS, list(blocks.values()), max(block.end for block in blocks.values()))
    else:
        draft.delete(BLOCKS)


class Blocks:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._parsed: tuple[str | None, ByCaller] = None, {}

    def refuse_if_blocked(self, caller: str) -> Awaitable[None] | None:
        reading = self._records.recent_blocks()
        if reading is None:
            return None
        if isinstance(reading, Reading):
            self._judge(caller, reading)
            return None
        return self._judge_when_read(caller, reading)

    async def block(self, caller: str | None, seconds: float | None, reason: str | None) -> None:
        def edit(draft: Draft) -> None:
            until = None if seconds is None else draft.now + seconds
            block = StoredBlock(caller, until, reason, "operator")
            put_blocks(draft, blocks_in(draft) | {caller: block})

        with as_connection_error():
            await change(self._records, [BLOCKS], edit)

    async def unblock(self, caller: str | None) -> bool:
        counts = [] if caller is None else [refusals_key(caller)]

        def edit(draft: Draft) -> bool:
            blocks = blocks_in(draft)
            was_blocked = blocks.pop(caller, None) is not None
            put_blocks(draft, blocks)
            for key in counts:
                draft.delete(key)
            return was_blocked

        with as_connection_error():
            return await change(self._records, [BLOCKS, *counts], edit)

    async def standing(self) -> list[Block]:
        with as_connection_error():
            blocks = await change(self._records, [BLOCKS], blocks_in)
        return [
            Block(
                caller=caller,
                until=None if until is None else datetime.fromtimestamp(until, UTC),
                reason=reason,
                by=by,
            )
            for caller, until, reason, by, _ in blocks.values()
        ]

    async def _judge_when_read(self, caller: str, reading: Awaitable[Reading | None]) -> None:
        if (read := await reading) is not None:
            self._judge(caller, read)

    def _judge(self, caller: str, reading: Reading) -> None:
        blocks = self._parse(reading.texts[BLOCKS] or "[]")
        if caller not in blocks and None not in blocks:
            return
        block = max((blocks[who] for who in (caller, None) if who in blocks), key=lambda b: b.end)
        if reading.now < block.end:
            raise _refusal(block, reading.now)

    def _parse(self, text: str) -> ByCaller:
        known, blocks = self._parsed
        if text != known:
            try:
                blocks = {fields[0]: StoredBlock(*fields) for fields in json.loads(text)}
            except (ValueError, TypeError, LookupError):  # the last list stands, as in an outage
                log.error("blocks_not_read", cause="the record is damaged")
            self._parsed = text, blocks
        return blocks


def _refusal(block: StoredBlock, now: float) -> Refusal:
    if block.by == "breaker":
        why = "This caller is blocked, because too many of its calls were refused"
    else:
        why = f"An operator has blocked {'all calls' if block.caller is None else 'this caller'}"
        why += f". {block.reason}" if block.reason else ""
    refusal = Refusal("blocked", why, block.rule or "block")
    if block.until is not None:
        refusal.retry_after = round(block.until - now, 3)
    return refusal
