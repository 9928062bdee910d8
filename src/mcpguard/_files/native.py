"""Turns a policy in our own format, which includes PolicyLayer's, into rules."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from .._conditions.section import SectionCondition
from .._engine.policy import FileRules
from .._engine.rule import Attached, Rule, Target, is_pattern
from .._names import KINDS, Item, Kind, parse_name
from .._rules.access import Allow, Deny, Hide
from .._rules.approval import RequireApproval
from .._rules.breaker import Breaker
from .._values import PolicyError
from .forms import Form, Name, Reasoned, optional
from .groups import Groups, check_group
from .model import Entry, FileHeader, SectionHeader
from .problems import Place, Problems

_ALLOW_ALL = 'write tools: {"*": {}}'


class Outline(FileHeader):
    """The file without its entries. Those are parsed one by one, so that a mistake in one does
    not hide a disagreement between two others."""

    all_tools: Any = optional()
    tools: dict[Name, Any] = Field(default_factory=dict)
    resources: dict[Name, Any] = Field(default_factory=dict)
    prompts: dict[Name, Any] = Field(default_factory=dict)
    sections: list[Any] = Field(default_factory=list)


class SectionOutline(SectionHeader):
    all_tools: Any = optional()
    tools: dict[Name, Any] = Field(default_factory=dict)
    resources: dict[Name, Any] = Field(default_factory=dict)
    prompts: dict[Name, Any] = Field(default_factory=dict)


def translate(data: dict[str, Any], problems: Problems) -> FileRules:
    outline = problems.parse(Outline, data, ())
    members = outline.groups if outline else {}
    for name, group in members.items():
        with problems.at(("groups", name)):
            check_group(name, group)
    # Without an outline the groups are not known, and their uses are no further problems.
    groups = Groups(members, strict=bool(outline and data.keys() & {"groups", "sections"}))
    if outline is not None:
        problems.expand = Groups(members, strict=True).expand
    top = _Block((), None, groups, problems)
    attached = list(top.rules(data, outline.hide if outline else []))
    for i, written in enumerate(outline.sections if outline else []):
        attached += _section(written, ("sections", i), groups, problems)
    if outline is None:
        return FileRules("deny", attached)
    if (form := outline.breaker) is not None:
        where = problems.where(("breaker",))
        attached.append(
            Attached(None, Breaker(form.refusals, form.window, form.block, where=where))
        )
    return FileRules(
        outline.default,
        attached,
        outline.timezone,
        frozenset(members),
        mentions_items=bool(data.keys() & {"resources", "prompts"}),
    )


def tools_in(data: dict[str, Any], key: str = "tools") -> dict[str, Any]:
    tools = data.get(key)
    return tools if isinstance(tools, dict) else {}


def _section(written: Any, place: Place, groups: Groups, problems: Problems) -> Iterator[Attached]:
    outline = problems.parse(SectionOutline, written, place)
    if outline is None:
        return
    entries = outline.tools or outline.resources or outline.prompts
    if not (outline.hide or entries or outline.all_tools is not None):
        problems.add(place, "this section has no rule; add 'tools', 'hide' or 'all_tools'")
    if outline.all_tools == {}:
        problems.add((*place, "all_tools"), f"all_tools allows nothing; {_ALLOW_ALL}")
    section = None
    with problems.at(place):
        section = outline.condition(problems.where(place))
    if section is not None:
        yield from _Block(place, section, groups, problems).rules(written, outline.hide)


@dataclass(frozen=True)
class _Block:
    """What holds `hide` and the entries: the top level of the file, or a section."""

    place: Place
    section: SectionCondition | None
    groups: Groups
    problems: Problems

    def rules(self, data: dict[str, Any], hide: list[str]) -> Iterator[Attached]:
        for i, name in enumerate(hide):
            place = (*self.place, "hide", i)
            rule = Hide(where=self.problems.where(place), section=self.section)
            yield from (Attached(target, rule) for target in self._targets(name, place))
        for name, written in tools_in(data).items():
            yield from self._entry(name, written, (*self.place, "tools", name))
        if "all_tools" in data:
            yield from self._entry(None, data["all_tools"], (*self.place, "all_tools"))
        for kind in KINDS:
            for name, written in tools_in(data, f"{kind}s").items():
                yield from self._entry(name, written, (*self.place, f"{kind}s", name), kind)

    def _targets(self, name: str | None, place: Place, kind: Kind | None = None) -> list[Target]:
        with self.problems.at(place):
            if name is None or kind is None:
                return [None] if name is None else [*self.groups.expand(name)]
            if not self.groups.is_group(name):
                return [Item(kind, name)]
            members = map(parse_name, self.groups.expand(name))
            if items := [each for each in members if isinstance(each, Item) and each.kind == kind]:
                return [*items]
            raise PolicyError(f"no member of this group starts with '{kind}:'")
        return []

    def _entry(
        self, name: str | None, written: object, place: Place, kind: Kind | None = None
    ) -> Iterator[Attached]:
        problems = self.problems
        entry = problems.parse(Entry, written, place)
        if entry is None:
            return
        targets = self._targets(name, place, kind)
        for steps, rule, source in _rules(entry, self._allows(name, entry)):
            reason = source.reason or source.on_deny or entry.reason or entry.on_deny
            where = problems.where(place + steps)
            placed = dataclasses.replace(rule, reason=reason, where=where, section=self.section)
            yield from (Attached(target, placed) for target in targets)
        if name is None and entry.action == "allow":
            cure = _ALLOW_ALL if self.section else "set 'default' to 'allow'"
            problems.add((*place, "action"), f"all_tools allows nothing; {cure}")
        if entry.model_fields_set in ({"reason"}, {"on_deny"}):
            problems.add(place, "a reason alone refuses nothing; add the action 'deny', or a rule")

    def _allows(self, name: str | None, entry: Entry) -> bool:
        if name is None:
            return False
        if entry.action == "allow" or not entry.model_fields_set:
            return True
        # A limit on pve_* must not open pve_delete_vm, nor a limit for guests open a tool to them.
        return self.section is None and not is_pattern(name) and not self.groups.is_group(name)


def _rules(entry: Entry, allows: bool) -> Iterator[tuple[Place, Rule, Reasoned]]:
    """Each rule, with its place in the entry and the part that may hold its reason."""
    if allows:
        yield (), Allow(), entry
    if entry.action == "deny":
        yield ("action",), Deny(), entry
    if entry.action == "require_approval":
        timeout = entry.approval.timeout if entry.approval else 300
        yield ("action",), RequireApproval(timeout=timeout), entry
    for name, field in Entry.model_fields.items():
        key, value = field.alias or name, getattr(entry, name)
        if isinstance(value, Form):
            yield (key,), value.rule(), value
        elif isinstance(value, list):
            for i, form in enumerate(value):
                yield (key, i), form.rule(), form
