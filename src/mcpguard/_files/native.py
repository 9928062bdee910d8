"""Turns a policy in our own format, which includes PolicyLayer's, into rules."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from .._engine.rule import Attached, Rule, Target, is_pattern
from .._rules.access import Allow, Deny, Hide
from .._rules.approval import Approval
from .._rules.forms import Form, Name, Reasoned, optional
from .model import Entry, Header
from .problems import Place, Problems


class Outline(Header):
    """The file without its entries. Those are parsed one by one, so that a mistake in one does
    not hide a disagreement between two others."""

    all_tools: Any = optional()
    tools: dict[Name, Any] = Field(default_factory=dict)


def translate(data: dict[str, Any], problems: Problems) -> tuple[str, list[Attached]]:
    outline = problems.parse(Outline, data, ())
    attached = hidden(outline, problems)
    for name, written in tools_in(data).items():
        attached += _entry(name, written, ("tools", name), problems)
    if "all_tools" in data:
        attached += _entry(None, data["all_tools"], ("all_tools",), problems)
    return outline.default if outline else "deny", attached


def tools_in(data: dict[str, Any]) -> dict[str, Any]:
    tools = data.get("tools")
    return tools if isinstance(tools, dict) else {}


def hidden(header: Header | None, problems: Problems) -> list[Attached]:
    names = enumerate(header.hide if header else [])
    return [Attached(name, Hide(where=problems.where(("hide", i)))) for i, name in names]


def _entry(target: Target, written: object, place: Place, problems: Problems) -> Iterator[Attached]:
    entry = problems.parse(Entry, written, place)
    if entry is None:
        return
    for steps, rule, source in _rules(target, entry):
        reason = source.reason or source.on_deny or entry.reason or entry.on_deny
        where = problems.where(place + steps)
        yield Attached(target, dataclasses.replace(rule, reason=reason, where=where))
    if target is None and entry.action == "allow":
        problems.add((*place, "action"), "all_tools allows nothing; set 'default' to 'allow'")
    if entry.model_fields_set in ({"reason"}, {"on_deny"}):
        problems.add(place, "a reason alone refuses nothing; add the action 'deny', or a rule")


def _rules(target: Target, entry: Entry) -> Iterator[tuple[Place, Rule, Reasoned]]:
    """Each rule, with its place in the entry and the part that may hold its reason."""
    # A limit on pve_* must not open pve_delete_vm, so a pattern allows only when it says no more.
    says_allow = entry.action == "allow" or not entry.model_fields_set
    if target is not None and (says_allow or not is_pattern(target)):
        yield (), Allow(), entry
    if entry.action == "deny":
        yield ("action",), Deny(), entry
    if entry.action == "require_approval":
        timeout = entry.approval.timeout if entry.approval else 300
        yield ("action",), Approval(timeout=timeout), entry
    for name, field in Entry.model_fields.items():
        key, value = field.alias or name, getattr(entry, name)
        if isinstance(value, Form):
            yield (key,), value.rule(), value
        elif isinstance(value, list):
            for i, form in enumerate(value):
                yield (key, i), form.rule(), form
