"""Finds tools that a pin would hide, and says what has changed in each."""

import json
from collections.abc import Iterator

from ..._engine.route import Definition
from ..._rules.pin import Pin, Pinned, fingerprint, parts_of
from ..._values import Finding
from ..finding import finding
from ..survey import Survey

_ABSENT = object()
_MOST_CHANGES = 8
_CONTEXT, _WIDTH = 20, 160


def changed_definitions(survey: Survey) -> Iterator[Finding]:
    for tool, plan in survey.plans.items():
        if plan.hidden:
            continue
        listed = Definition(tool.name, tool.wire, plan.flags)
        for pin in plan.rules(Pin):
            if listed not in pin.pinned:
                message = (
                    f"<tools> is hidden and refused, as {_what_differs(pin.pinned, listed)}; "
                    "to accept that, save the list again"
                )
                yield finding("definition_changed", pin.where, message, [tool])


def _what_differs(pinned: Pinned, listed: Definition) -> str:
    if listed.name not in pinned.by_name:
        return "it is not in the pinned list"
    if fingerprint(listed) is None:
        return "its definition cannot be read"
    now = parts_of(listed, listed.flags)
    saved = (parts_of(each, listed.flags) for each in pinned.by_name[listed.name])
    changes = min((list(_changes((), before, now)) for before in saved), key=len)
    if len(changes) > _MOST_CHANGES:
        changes[_MOST_CHANGES:] = [f"{len(changes) - _MOST_CHANGES} more parts differ"]
    return "; ".join(changes)


def _changes(steps: tuple[str, ...], before: object, now: object) -> Iterator[str]:
    place = ".".join(step[:80] for step in steps)
    if isinstance(before, dict) and isinstance(now, dict):
        for key in sorted({*before, *now}):
            yield from _changes((*steps, key), before.get(key, _ABSENT), now.get(key, _ABSENT))
    elif before is _ABSENT:
        yield f"{place} is new: {_excerpt(_text(now), 0)}"
    elif now is _ABSENT:
        yield f"{place} is gone"
    elif _text(before) != _text(now):
        old, new = _text(before), _text(now)
        # A long description may differ only at its end.
        alike = next((i for i, char in enumerate(old) if char != new[i : i + 1]), len(old))
        start = alike - _CONTEXT if alike > _WIDTH // 2 else 0
        yield f"{place} was {_excerpt(old, start)} and is {_excerpt(new, start)}"


def _text(value: object) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _excerpt(text: str, start: int) -> str:
    head = "..." if start else ""
    tail = "..." if len(text) > start + _WIDTH else ""
    return f"{head}{text[start : start + _WIDTH]}{tail}"
