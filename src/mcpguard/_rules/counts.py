"""Works out which counts a call draws on, under which keys, and at what cost."""

from collections.abc import Sequence
from typing import Any

from .._conditions.arguments import json_type
from .._conditions.paths import Path, Schema, Unjudgeable, declared_types
from .._stores.protocol import Charge
from .._text import digest
from .._values import Refusal
from .rules import Limit, Target, is_pattern

LONGEST_PLAIN_CALLER = 64


class Counts:
    """The limits on one tool."""

    def __init__(self, tool: str, limits: Sequence[tuple[Target, Limit]]) -> None:
        self.limits = [rule for _, rule in limits]
        self._named = [(_name(tool if is_pattern(t) else t, rule), rule) for t, rule in limits]
        self._overlap = len({name for name, _ in self._named}) < len(limits)
        self.priced = any(isinstance(rule.cost, Path) for rule in self.limits)
        self.by_session = any(rule.scope == "session" for rule in self.limits)
        self._plain: list[Charge] | None = None
        """The usual limits, fixed and by caller: their charges, whose keys lack the caller."""
        if not self._overlap and all(map(_is_plain, self.limits)):
            self._plain = self.charges({}, "", None, None)

    def charges(
        self, arguments: dict[str, Any], caller: str, session: str | None, schema: Schema | None
    ) -> list[Charge]:
        if self._plain is not None and len(caller) <= LONGEST_PLAIN_CALLER:
            return [Charge(c.key + caller, c.meter, c.cost, c.label) for c in self._plain]
        charges = []
        for name, rule in self._named:
            try:
                cost = _cost(rule, arguments)
                per = rule.per and _per(rule.per, arguments, schema)
            except Unjudgeable as problem:
                raise Refusal("invalid_arguments", str(problem), rule.where) from None
            if cost:
                key = _key(name, rule.scope, caller, session, per)
                chosen = per is not None or rule.scope == "session"
                charges.append(Charge(key, rule.meter, cost, rule, chosen))
        if self._overlap:  # each count once, at its largest cost
            return list({c.key: c for c in sorted(charges, key=lambda c: c.cost)}.values())
        return charges


def rate_limited(charge: Charge, wait: int | None) -> Refusal:
    meter, rule = charge.meter, charge.label
    assert isinstance(rule, Limit)
    if wait is None:
        reason = f"It costs more than the limit of {meter} can ever admit"
        return Refusal("rate_limited", rule.reason or reason, rule.where)
    reason = f"The limit of {meter} is used up"
    if isinstance(rule.cost, Path):  # a smaller call may yet fit
        reason = f"The limit of {meter} has too little left for this {rule.cost}"
    return Refusal("rate_limited", rule.reason or reason, rule.where, wait / 1e6)


def _is_plain(rule: Limit) -> bool:
    return rule.scope == "caller" and rule.per is None and isinstance(rule.cost, int)


def _name(tool: str | None, rule: Limit) -> str:
    """Stored counts are found by this, so the recipe is part of the storage format."""
    meter = rule.meter
    shape = meter.kind, meter.window, rule.scope
    if rule.counter is not None:
        return digest(*shape, rule.counter, rule.per is not None)
    terms = str(rule.cost), rule.default_cost, str(rule.per or "")
    return digest(*shape, tool, meter.amount, meter.size, *terms)


def _key(name: str, scope: str, caller: str, session: str | None, per: object) -> str:
    if scope == "session" and session is not None:
        return f"{name}@{session}" if per is None else f"{name}@#{digest(session, per)}"
    holder = "" if scope == "global" else caller
    if per is not None:
        return f"{name}#{digest(holder, per)}"
    return f"{name}:{holder}" if len(holder) <= LONGEST_PLAIN_CALLER else f"{name}#{digest(holder)}"


def _cost(rule: Limit, arguments: dict[str, Any]) -> int:
    if isinstance(rule.cost, int):
        return rule.cost
    (value,) = rule.cost.values(arguments) or [rule.default_cost]
    if value is None or json_type(value) != "number" or value < 0:
        raise Unjudgeable(f"{rule.cost} must be sent as a JSON number, zero or more")
    return int(-(-value // 1))


def _per(path: Path, arguments: dict[str, Any], schema: Schema | None) -> object:
    """The value that picks the count, spelt one way: 105, 105.0 and "0105" may be one VM."""
    (value,) = path.values(arguments) or [None]
    kind, types = json_type(value), declared_types(path.declared(schema or {}))
    whole = kind == "number" and value == int(value)
    fits = not types or kind in types or (whole and "integer" in types)
    if kind not in ("string", "number", "boolean") or not fits:
        wanted = " or ".join(sorted(types)) or "string, number or boolean"
        raise Unjudgeable(f"{path} must be sent as a JSON {wanted}")
    if kind == "string" and types != {"string"}:
        value = _as_number(value)
    return (
        int(value) if json_type(value) in ("number", "boolean") and value == int(value) else value
    )


def _as_number(text: str) -> object:
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text
