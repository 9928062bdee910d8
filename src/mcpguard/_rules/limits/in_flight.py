"""`max_in_flight`: at most so many calls run at once. Each holds a slot while its tool runs."""

import contextvars
import inspect
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import anyio

from ..._conditions import parsing
from ..._conditions.facts import Location
from ..._engine.check import Check, During
from ..._engine.rule import Context, OwnCount, Services, SharedCount, Target
from ..._engine.steps import Run, Stage, Step, need_end
from ..._refusal import Refusal
from ..._stores.meters import Slots
from ..._stores.protocol import Charge
from ..._text import digest
from ..concurrency import DetachedTask, left_behind
from ..results import is_time_out
from .counts import Counted, Label, key_of, parse_per, parse_wait
from .waiting import WaitingRoom

T = TypeVar("T")

LINGER_SECONDS = 30.0
"""How long a server is taken to work on, at most, after its call was given up."""


@dataclass(frozen=True)
class MaxInFlight(Counted):
    meter: Slots

    @property
    def shared_count(self) -> SharedCount | None:
        if self.counter is None:
            return None
        return SharedCount((self.counter, 0), (self.meter, self.scope, self.per is None))

    def own_count(self, tool: Target) -> OwnCount | None:
        if self.counter is not None:
            return None
        section = self.section and self.section.name
        family = digest(self.meter.kind, self.scope, tool, str(self.per or ""), section)
        return OwnCount(family, (self.meter.amount,))

    def describe(self) -> tuple[str, str]:
        terms = self._terms(None if self.per is None else f"for each {self.per}")
        return "Limit", ", ".join((f"{self.meter.amount} at once", *terms))

    def steps(self, context: Context) -> Iterator[Step]:
        name, meter = self._named(context, self.meter, self._name)
        key_for, is_chosen = key_of(name, self), self.is_chosen
        label, holder = Label(self, context.services), _Holder(context.services)

        def adding_charge(stops_threads: bool) -> Run:
            def add_charge(check: Check) -> None:
                key = key_for(check)
                will_end = need_end(check, self.where)
                if not holder.has(key):
                    check.charges.append(Charge(key, meter, 1, label, is_chosen))
                    if will_end:
                        is_apart = stops_threads and _may_use_a_thread(check.route.function)
                        check.around_tool(
                            During.SLOTS, holder.detached if is_apart else holder.hold
                        )

            return add_charge

        yield Step(Stage.WATCH, adding_charge(True), in_shadow=adding_charge(False))
        yield context.services.charger.step

    def refusal(self, wait: int | None) -> Refusal:
        reason = f"At most {self.meter.amount} of these calls may run at once"
        return Refusal("too_many_in_flight", self.reason or reason, self.where)

    def _name(self, tool: Target) -> str:
        if self.counter is not None:
            return digest(self.meter.kind, self.scope, self.counter, self.per is not None)
        section = None if self.section is None else self.section.name
        terms = tool, self.meter.amount, str(self.per or ""), section
        return digest(self.meter.kind, self.scope, *terms)


class _HeldKeys:
    def __init__(self) -> None:
        self.by_call = contextvars.ContextVar[tuple[set[str], ...]]("held", default=())
        """For each call of one guard whose tool this task is part of, the slots that it holds."""


class _Holder:
    """Holds a call's slots for as long as any of its work goes on. That includes a wait or a
    question that a check further in brings about, which also counts towards a time limit."""

    def __init__(self, services: Services) -> None:
        self._charger = services.charger
        self._held = services.state(_HeldKeys).by_call
        self._room = services.state(WaitingRoom)

    def has(self, key: str) -> bool:
        """Whether the slot is held by this call further out, or by one whose tool makes this call
        and would wait for it for ever. Such a nested call takes no slot of its own, even if its
        parent ends first."""
        held = self._held.get()
        return bool(held) and any(key in keys for keys in held)

    async def hold(self, check: Check, tool: Awaitable[T]) -> T:
        slots = [charge for charge in check.taken if type(charge.meter) is Slots]
        keys, linger = {charge.key for charge in slots}, 0.0
        unfinished: list[anyio.Event] = []
        held_token = self._held.set((*self._held.get(), keys))
        left_token = left_behind.set((*left_behind.get(), unfinished))
        try:
            return await tool
        except BaseException as error:
            is_given_up = not isinstance(error, Exception) or is_time_out(error)
            if is_given_up and check.location is not Location.IN_PROCESS:
                linger = LINGER_SECONDS
                check.route.connection.on_late_answer(lambda: self._free(check, slots))
            raise
        finally:
            self._held.reset(held_token)
            left_behind.reset(left_token)
            keys.clear()  # a task that the tool has left behind still sees them
            if unfinished:
                DetachedTask(self._free_after(unfinished, check, slots, linger))
            elif (freeing := self._free(check, slots, linger)) is not None:
                await freeing.wait()

    async def detached(self, check: Check, tool: Awaitable[T]) -> T:
        """Hold in a task of its own. asyncio's cancellation would leave the tool's thread running,
        and free its slot."""
        running = DetachedTask(self.hold(check, tool))
        try:
            await running.ended.wait()
        finally:
            await running.stop()
        return running.result()

    def _free(
        self, check: Check, slots: list[Charge], linger: float = 0.0
    ) -> DetachedTask[None] | None:
        waiting = self._charger.store_of(check).give_back(slots, check.caller, linger)

        def wake() -> None:
            for charge in () if linger else slots:
                self._room.wake(charge.key)

        async def wake_when_freed(freeing: Awaitable[None]) -> None:
            await freeing
            wake()

        if waiting is not None:  # no shield holds against asyncio's cancellation
            return DetachedTask(wake_when_freed(waiting))
        wake()
        return None

    async def _free_after(
        self, unfinished: list[anyio.Event], check: Check, slots: list[Charge], linger: float
    ) -> None:
        try:
            while unfinished:
                await unfinished.pop().wait()
        finally:
            self._free(check, slots, linger)


def _may_use_a_thread(function: object) -> bool:
    while function is not None:
        code = getattr(function, "__code__", None)
        if code is None or not code.co_flags & inspect.CO_COROUTINE:
            return True
        function = getattr(function, "__wrapped__", None)
    return False


def max_in_flight(
    most: object, scope: object, counter: object, per: object, wait: object
) -> MaxInFlight:
    return MaxInFlight(
        Slots(parsing.amount(most)),
        scope=parsing.scope(scope),
        counter=None if counter is None else parsing.name(counter),
        per=None if per is None else parse_per(per),
        wait=parse_wait(wait),
    )
