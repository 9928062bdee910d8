"""Turns a policy in our own format, which includes PolicyLayer's, into rules."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from .._conditions.condition import Condition
from .._rules import rules
from .._rules.rules import Attached, Rule, Target, is_pattern
from . import model
from .problems import Place, Problems


class Outline(model.Header):
    """The file without its entries. Those are parsed one by one, so that a mistake in one does
    not hide a disagreement between two others."""

    all_tools: Any = model.optional()
    tools: dict[model.Name, Any] = Field(default_factory=dict)


def translate(data: dict[str, Any], problems: Problems) -> tuple[str, list[Attached]]:
    outline = problems.parse(Outline, data, ())
    attached = hidden(outline, problems)
    entries: list[tuple[Target, Place, object]] = [
        (name, ("tools", name), entry) for name, entry in tools_in(data).items()
    ]
    if "all_tools" in data:
        entries.append((None, ("all_tools",), data["all_tools"]))
    for target, place, written in entries:
        if (entry := problems.parse(model.Entry, written, place)) is None:
            continue
        for steps, rule, source in _rules(target, entry):
            reason = source.reason or source.on_deny or entry.reason or entry.on_deny
            where = problems.where(place + steps)
            attached.append((target, dataclasses.replace(rule, reason=reason, where=where)))
        if target is None and entry.action == "allow":
            problems.add((*place, "action"), "all_tools allows nothing; set 'default' to 'allow'")
        if entry.model_fields_set in ({"reason"}, {"on_deny"}):
            problems.add(place, "a reason alone refuses nothing; add the action 'deny', or a rule")
    return outline.default if outline else "deny", attached


def tools_in(data: dict[str, Any]) -> dict[str, Any]:
    return tools if isinstance(tools := data.get("tools"), dict) else {}


def hidden(header: model.Header | None, problems: Problems) -> list[Attached]:
    names = enumerate(header.hide if header else [])
    return [(name, rules.Hide(where=problems.where(("hide", i)))) for i, name in names]


def _rules(target: Target, entry: model.Entry) -> Iterator[tuple[Place, Rule, model.Reasoned]]:
    action = entry.action
    # A limit on pve_* must not open pve_delete_vm, so a pattern allows only when it says no more.
    if target and (not is_pattern(target) or not entry.model_fields_set or action == "allow"):
        yield (), rules.Allow(), entry
    if action == "deny":
        yield ("action",), rules.Deny(), entry
    if action == "require_approval":
        timeout = entry.approval.timeout if entry.approval else 300
        yield ("action",), rules.Approval(timeout=timeout), entry
    for i, require in enumerate(entry.require):
        yield ("require", i), rules.Require(_built(require.conditions)), require
    for i, deny_if in enumerate(entry.deny_if):
        yield ("deny_if", i), rules.DenyIf(_built(deny_if.conditions)), deny_if
    for i, limit in enumerate(entry.limits):
        yield ("limits", i), limit.built(), limit
    if entry.rate_limit:
        yield ("rate_limit",), entry.rate_limit.built(), entry.rate_limit
    if entry.confirm:
        yield ("confirm",), rules.Confirm(entry.confirm.flag), entry.confirm
    if entry.check:
        yield ("validate",), rules.validate(entry.check.json_schema), entry.check
    if asked := entry.approval:
        yield ("approval",), rules.Approval(_built(asked.conditions), None, asked.timeout), asked


def _built(conditions: list[model.Condition]) -> tuple[Condition, ...]:
    return tuple(condition.built() for condition in conditions)
