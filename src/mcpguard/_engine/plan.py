"""The plan for one tool: its rules, compiled once into the steps of a call."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from .._conditions.criterion import Subject
from .._conditions.paths import Path, Schema
from .._refusal import unavailable
from . import arguments, sections
from .check import Check
from .definitions import Entries, flag_schema
from .rule import Attached, Rule
from .sections import ByCaller, Standing, is_certain
from .steps import SURVEY_STAGES, Run, Stage, Step

R = TypeVar("R", bound=Rule)

# Callers choose no standing, but each section that reads them can double the kinds of caller.
MAX_KINDS_OF_CALLER = 64


class Plan:
    """If it has `by_caller`, it stands for all callers: it holds every rule, and is `hidden` only
    if nobody is listed the tool. Calls and lists then go by the plan that `for_caller` gives."""

    def __init__(self, tool: str, attached: Sequence[Attached], default: str) -> None:
        self._tool, self.attached, self._default = tool, attached, default
        rules = [rule for _, rule in attached]
        self._hiding = [rule for rule in rules if rule.hides and is_certain(rule)]
        self._allows = [rule for rule in rules if rule.allows]
        self.hidden = bool(self._hiding) or (default == "deny" and not self._allows)
        self.flags = tuple(dict.fromkeys(flag for rule in rules for flag in rule.flags))
        self._paths = [path for rule in rules for path in rule.paths()]
        self._reads_all = any(rule.reads_all for rule in rules)

        self.by_caller = [
            ByCaller(reading)
            for reading in sections.readings_in(attached)
            if any(condition.is_about_who for condition in reading.section.conditions())
        ]
        self._kinds: dict[tuple[Standing, ...], Plan] = {}

        steps = [] if self.by_caller else self._steps()
        steps.sort(key=lambda step: step.stage)
        self.survey = tuple(step.run for step in steps if step.stage in SURVEY_STAGES)
        self.before: tuple[Run, ...] = (self._refuse_as_unknown,)
        if not self.hidden and not self.by_caller:
            self.before = tuple(step.run for step in steps if step.stage is not Stage.SURVEY)

    def for_caller(self, subject: Subject) -> "Plan":
        """The plan without the sections that the caller or the server rules out."""
        if not self.by_caller:
            return self
        standings = tuple([section.standing(subject) for section in self.by_caller])
        plan = self._kinds.get(standings)
        if plan is None:
            if len(self._kinds) >= MAX_KINDS_OF_CALLER:
                self._kinds = {}
            attached = list(sections.narrowed(self.attached, self.by_caller, standings))
            plan = self._kinds[standings] = Plan(self._tool, attached, self._default)
        return plan

    @property
    def needs_schema(self) -> bool:
        return arguments.NEED_SCHEMA.run in self.before

    def rules(self, kind: type[R]) -> list[R]:
        """Those of this kind that apply to every call."""
        return [rule for _, rule in self.attached if isinstance(rule, kind) and is_certain(rule)]

    def reads(self, argument: str) -> bool:
        return self._reads_all or any(path.steps[0] in (argument, "*") for path in self._paths)

    def own_flags(self, schema: Schema) -> tuple[str, ...]:
        """The confirm flags that the tool does not declare, and so must not be given."""
        return arguments.undeclared(self.flags, schema)

    def lists(self, entries: Entries | None) -> bool:
        if self.hidden:
            return False
        return entries is None or all(rule.lists(entries) for _, rule in self.attached)

    def offered(self, schema: Schema) -> Schema:
        """The tool's input schema as the model should see it."""
        added = {flag: flag_schema() for flag in self.own_flags(schema)}
        if not added:
            return schema
        return {**schema, "properties": (schema.get("properties") or {}) | added}

    def _steps(self) -> list[Step]:
        steps = list(dict.fromkeys(self._steps_of_rules()))
        if self._paths or self.flags or self._reads_all:
            named = [*self._paths, *(Path((flag,)) for flag in self.flags)]
            named += [path for _, rule in self.attached for path in rule.checked_names()]
            steps.append(arguments.copying(self.flags, named, arguments.RAISE_DOUBT in steps))
        return steps

    def _steps_of_rules(self) -> Iterator[Step]:
        uncertain = [attached for attached in self.attached if not is_certain(attached.rule)]
        if uncertain:
            needs_allow = self._default == "deny" and not any(map(is_certain, self._allows))
            yield from sections.choosing(sections.readings_in(uncertain), needs_allow)

        stateful = (each for _, rule in self.attached for each in rule.stateful_conditions())
        for condition, widens in dict.fromkeys(stateful):
            yield from condition.steps(widens)

        for target, rule in self.attached:
            reading = None if is_certain(rule) else sections.reading_of(rule)
            for step in rule.steps(self._tool, target):
                yield step if reading is None else sections.only_in(reading, step)

    def _refuse_as_unknown(self, check: Check) -> None:
        if not self._hiding:
            raise unavailable("default")
        rule = self._hiding[0]  # its reason is for the operator alone
        raise unavailable(f"{rule.where} ({rule.reason})" if rule.reason else rule.where)
