"""`max_in_flight`: at most so many calls run at once. Each holds a slot while its tool runs."""

import contextvars
import functools
import inspect
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, TypeVar

from .._conditions import words
from .._conditions.paths import Unjudgeable
from .._engine import charging
from .._engine.background import Apart
from .._engine.check import Check
from .._engine.ending import is_time_out
from .._engine.engine import Engine
from .._engine.rule import OwnCount, Rule, SharedCount, Target, is_pattern
from .._engine.steps import During, Stage, Step
from .._engine.watching import need_end
from .._refusal import Refusal
from .._stores.meters import Slots
from .._stores.protocol import Charge
from .._text import digest
from .counts import Counted, key_of, parse_per
from .forms import Amount, Form, Name, Seconds, one_of, one_value, optional
from .limits import PerKey
from .wait import wait_of

T = TypeVar("T")

LINGER_SECONDS = 30.0
"""How long a server is taken to work on, at most, after its call was given up."""

_held = contextvars.ContextVar[tuple[tuple[Engine, set[str]], ...]]("held", default=())
"""For each call whose tool this task is a part of, the keys of the slots that it still holds."""


@dataclass(frozen=True)
class MaxInFlight(Counted):
    meter: Slots

    @property
    def shared_count(self) -> SharedCount | None:
        if self.counter is None:
            return None
        return SharedCount(self.counter, 0, (self.meter, self.scope, self.per is None))

    def own_count(self, tool: str | None) -> OwnCount | None:
        if self.counter is not None:
            return None
        section = self.section and self.section.name
        family = digest(self.meter.kind, self.scope, tool, str(self.per or ""), section)
        return OwnCount(family, (self.meter.amount,))

    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        counted = tool if is_pattern(target) else target
        name, meter = self._name(counted), self.meter
        if own := self.own_count(counted):
            name, meter = digest(own.family, self.rank), replace(meter, former_name=name)
        key_for = key_of(name, self.scope, self.per, self.where)
        chosen = self.is_chosen

        def add_charge(check: Check) -> None:
            try:
                key = key_for(check)
            except Unjudgeable as problem:
                raise Refusal("invalid_arguments", str(problem), self.where) from None
            will_end = need_end(check, self)
            if not _is_held_already(check, key):
                check.charges.append(Charge(key, meter, 1, self, chosen))
                if will_end:
                    check.around_tool(During.SLOTS, _with_slots)

        yield Step(Stage.WATCH, add_charge)
        yield from self.counting_steps()

    def refusal(self, wait: int | None) -> Refusal:
        reason = f"At most {self.meter.amount} of these calls may run at once"
        return Refusal("too_many_in_flight", self.reason or reason, self.where)

    def _name(self, tool: str | None) -> str:
        """Stored slots are found by this, so the recipe is part of the storage format."""
        if self.counter is not None:
            return digest(self.meter.kind, self.scope, self.counter, self.per is not None)
        section = None if self.section is None else self.section.name
        terms = tool, self.meter.amount, str(self.per or ""), section
        return digest(self.meter.kind, self.scope, *terms)


def _is_held_already(check: Check, key: str) -> bool:
    """By this call further out, or by one whose tool makes this call and would wait for ever."""
    held = _held.get()
    return bool(held) and any(engine is check.engine and key in keys for engine, keys in held)


def _with_slots(check: Check, tool: Awaitable[T]) -> Awaitable[T]:
    holding = _holding(check, tool)
    if _may_use_a_thread(check.route.function) and not check.engine.shadow:
        return _apart(holding)
    return holding


async def _holding(check: Check, tool: Awaitable[T]) -> T:
    slots, keys = [], set()
    for charge in check.taken:
        if type(charge.meter) is Slots:
            slots.append(charge)
            keys.add(charge.key)
    token, linger = _held.set((*_held.get(), (check.engine, keys))), 0.0
    try:
        return await tool
    except BaseException as error:
        given_up = not isinstance(error, Exception) or is_time_out(error)
        if given_up and (check.route.connection.is_remote or not check.route.local):
            linger = LINGER_SECONDS
            check.route.connection.on_late_answer(functools.partial(_free_soon, check, slots))
        raise
    finally:
        _held.reset(token)
        keys.clear()  # a task that the tool has left behind still sees them
        waiting = charging.give_back(charging.store_of(check), slots, check.caller, linger)
        if waiting is not None:
            await waiting


async def _apart(holding: Awaitable[T]) -> T:
    """asyncio's cancellation would leave the thread running, and free its slot."""
    running = Apart(holding)
    try:
        await running.ended.wait()
    finally:
        await running.stop()
    return running.result()


def _may_use_a_thread(function: object) -> bool:
    while function is not None:
        code = getattr(function, "__code__", None)
        if code is None or not code.co_flags & inspect.CO_COROUTINE:
            return True
        function = getattr(function, "__wrapped__", None)
    return False


def _free_soon(check: Check, slots: list[Charge]) -> None:
    waiting = charging.store_of(check).give_back(slots, check.caller)
    if waiting is not None:
        Apart(waiting)


def max_in_flight(
    most: object, scope: object, counter: object, per: object, wait: object
) -> MaxInFlight:
    return MaxInFlight(
        Slots(words.amount(most)),
        scope=words.scope(scope),
        counter=None if counter is None else words.name(counter),
        per=None if per is None else parse_per(per),
        wait=wait_of(wait),
    )


class MaxInFlightForm(Form):
    max: Amount
    scope: Annotated[str, one_of(*words.SCOPES)] = "caller"
    counter: Name = optional()
    per: PerKey = optional()
    wait: Seconds = optional()

    def rule(self) -> Rule:
        return max_in_flight(self.max, self.scope, self.counter, self.per, self.wait)


MaxInFlightKey = Annotated[
    MaxInFlightForm, one_value("max", words.amount, Amount | MaxInFlightForm)
]
