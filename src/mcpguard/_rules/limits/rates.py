"""`rate_limit` and `quota`: a count that each call is charged against."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from limits import RateLimitItem

from ..._conditions import parsing
from ..._conditions.arguments import as_number, json_type
from ..._conditions.facts import Fact, Operand, single_operand
from ..._conditions.paths import Path, Unjudgeable
from ..._engine.check import Check
from ..._engine.rule import Context, Need, OwnCount, SharedCount, Target
from ..._engine.steps import Stage, Step
from ..._names import SCHEMAS
from ..._refusal import Refusal
from ..._stores.meters import Bucket, Quota
from ..._stores.protocol import Charge
from ..._text import digest
from ..._values import PolicyError
from .counts import Counted, Label, key_of, parse_per, parse_wait, uncountable


class Count(NamedTuple):
    """A count that a call would draw on."""

    keys: tuple[str, ...]
    """Its key, or each that it may have if only the tool's schema could tell."""
    meter: Bucket | Quota
    rule: Counted


class Surveyed:
    """The counts that a survey of one call has found."""

    counts: tuple[Count, ...] = ()


@dataclass(frozen=True)
class Limit(Counted):
    meter: Bucket | Quota
    cost: int | Operand
    default_cost: int | None
    refund: bool

    def needs(self) -> Iterator[Need]:
        yield from super().needs()
        if isinstance(self.cost, Path) and self.default_cost is None:
            yield Need((self.cost,), "give a default cost")

    def types_wanted(self) -> Iterator[tuple[Path, tuple[str, ...]]]:
        yield from super().types_wanted()
        if isinstance(self.cost, Path):
            yield self.cost, ("number",)

    @property
    def shared_count(self) -> SharedCount | None:
        if self.counter is None:
            return None
        terms = self.meter, self.scope, self.per is None
        return SharedCount((self.counter, self.meter.window), terms, self.refund)

    def own_count(self, tool: Target) -> OwnCount | None:
        if self.counter is not None:
            return None
        meter, section = self.meter, self.section and self.section.name
        terms = str(self.cost), self.default_cost, str(self.per or ""), section
        family = digest(meter.kind, meter.window, self.scope, tool, *terms)
        return OwnCount(family, (meter.amount, meter.size))

    def restricts(self, target: Target) -> bool:
        """One count over all tools is no bound on any one of them."""
        return self.cost != 0 and (target is not None or any(self.paths()))

    def describe(self) -> tuple[str, str]:
        cost = None if self.cost == 1 else f"cost {self.cost}"
        per = None if self.per is None else f"for each {self.per}"
        terms = self._terms(cost, per, "refunded on failure" if self.refund else None)
        return "Limit", ", ".join((str(self.meter), *terms))

    def steps(self, context: Context) -> Iterator[Step]:
        name, meter = self._named(context, self.meter, self._name)
        shared = self.shared_count
        refunds = self.refund if shared is None else context.counts[shared.key].refunds
        label = Label(self, context.services, refunds)
        key_for, text_key_for = key_of(name, self), key_of(name, self, as_text=True)
        price, is_chosen = self.cost, self.is_chosen
        fixed_cost, cost_of = (
            (price, None) if isinstance(price, int) else (0, self._cost_from(price))
        )

        def add_charge(check: Check) -> None:
            cost = fixed_cost if cost_of is None else cost_of(check)
            key = key_for(check)
            if cost:
                check.charges.append(Charge(key, meter, cost, label, is_chosen))

        def afford(check: Check) -> None:
            if any(charge.label is label and charge.cost > meter.size for charge in check.charges):
                reason = f"It costs more than the limit of {meter} can ever admit"
                raise Refusal("rate_limited", self.reason or reason, self.where)

        def survey(check: Check) -> None:
            try:  # With no schema at hand, "105" may be counted as a number or as text.
                keys = key_for(check), text_key_for(check)
            except Refusal:
                if check.arguments:  # with none, nothing was given that could pick a count
                    raise
            else:
                check.state(Surveyed).counts += (Count(keys, meter, self),)

        yield Step(Stage.SURVEY, survey)
        yield Step(Stage.PRICE, add_charge)
        if cost_of is not None:
            yield Step(Stage.AFFORD, afford)
        yield context.services.charger.step
        if refunds:
            from .refund import keeping_receipts

            yield keeping_receipts(label)

    def refusal(self, wait: int | None) -> Refusal:
        retry_after = None if wait is None else wait / 1e6
        return Refusal("rate_limited", self._used_up, self.where, retry_after)

    @functools.cached_property
    def _used_up(self) -> str:
        if self.reason:
            return self.reason
        if isinstance(self.cost, Path):  # a smaller call may yet fit
            return f"The limit of {self.meter} has too little left for this {self.cost}"
        return f"The limit of {self.meter} is used up"

    def _name(self, tool: Target) -> str:
        meter = self.meter
        shape = meter.kind, meter.window, self.scope
        if self.counter is not None:
            return digest(*shape, self.counter, self.per is not None)
        terms = [str(self.cost), self.default_cost, str(self.per or "")]
        if self.section is not None:
            terms.append(self.section.name)
        return digest(*shape, tool, meter.amount, meter.size, *terms)

    def _cost_from(self, source: Operand) -> Callable[[Check], int]:
        def of_fact(check: Check) -> int:
            assert isinstance(source, Fact)
            found = source.values(check)
            cost = None if found is None else _as_cost(next(iter(found), self.default_cost))
            if cost is None:
                raise uncountable(source, self.where)
            return cost

        def of_argument(check: Check) -> int:
            assert isinstance(source, Path)
            try:
                sent = source.values(check.arguments)
                if check.schema is SCHEMAS["prompt"]:  # its arguments can only be sent as text
                    sent = [as_number(each) if isinstance(each, str) else each for each in sent]
                cost = _as_cost(next(iter(sent), self.default_cost))
                if cost is None:
                    raise Unjudgeable(f"{source} must be sent as a JSON number, zero or more")
                readings = () if sent else check.with_defaults
                defaults = [value for filled in readings for value in source.values(filled)]
            except Unjudgeable as problem:
                raise Refusal("invalid_arguments", str(problem), self.where) from None
            return max([cost, *filter(None, map(_as_cost, defaults))])

        return of_argument if isinstance(source, Path) else of_fact


def _as_cost(value: object) -> int | None:
    if not isinstance(value, int | float) or json_type(value) != "number" or value < 0:
        return None
    return int(-(-value // 1))  # rounded up, and exact for an integer of any size


def bucket(rate: object, burst: object) -> Bucket:
    if isinstance(rate, RateLimitItem):
        rate = f"{rate.amount}/{rate.get_expiry()} seconds"
    amount, seconds = parsing.rate(rate)
    size = amount if burst is None else parsing.amount(burst)
    if size * seconds / amount > parsing.MAX_SECONDS:
        raise PolicyError("this burst would take more than 100 years to refill")
    return Bucket(amount, round(seconds * 1e6), size)


def quota(most: object, window: object) -> Quota:
    amount = parsing.amount(most)
    return Quota(amount, round(parsing.window(window) * 1e6), amount)


def limit(
    meter: Bucket | Quota,
    scope: object,
    counter: object = None,
    cost: object = 1,
    default_cost: object = None,
    per: object = None,
    refund: object = False,
    wait: object = None,
) -> Limit:
    if not isinstance(refund, bool):
        raise PolicyError(f"refund is True or False, not {parsing.shown(refund)}")
    price = single_operand(cost) if isinstance(cost, str) else parsing.cost(cost)
    if isinstance(price, Fact) and price.json_type not in (None, "number"):
        raise PolicyError(f"{price} is no number, so it cannot be a cost")
    fallback = None if default_cost is None else parsing.cost(default_cost)
    if isinstance(price, int) and fallback is not None:
        raise PolicyError("a default cost needs a cost that is a path")
    fixed = price if isinstance(price, int) else fallback or 0
    if fixed > meter.size:
        raise PolicyError(f"a cost of {fixed} can never fit in a limit that holds {meter.size}")
    return Limit(
        meter,
        price,
        fallback,
        refund,
        scope=parsing.scope(scope),
        counter=None if counter is None else parsing.name(counter),
        per=None if per is None else parse_per(per),
        wait=parse_wait(wait),
    )
