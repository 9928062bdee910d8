"""The plan for one tool: its rules, compiled once into the steps of a call."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from .._conditions.paths import Path, Schema
from .._values import unavailable
from . import arguments
from .check import Check
from .rule import Attached, Rule
from .steps import Run, Step

R = TypeVar("R", bound=Rule)

FLAG_DESCRIPTION = "Set to true to confirm that you mean to make this call."


class Plan:
    def __init__(self, tool: str, attached: Sequence[Attached], default: str) -> None:
        self.attached = attached
        rules = [rule for _, rule in attached]
        self._hiding = [rule for rule in rules if rule.hides]
        allowed = default == "allow" or any(rule.allows for rule in rules)
        self.hidden = bool(self._hiding) or not allowed
        self.flags = tuple(dict.fromkeys(flag for rule in rules for flag in rule.flags))
        self._paths = [path for rule in rules for path in rule.paths()]
        self._reads_all = any(rule.reads_all for rule in rules)

        self.before: tuple[Run, ...] = (self._refuse_as_unknown,)
        if not self.hidden:
            steps = sorted(dict.fromkeys(self._steps(tool)), key=lambda step: step.stage)
            self.before = tuple(step.run for step in steps)

    def rules(self, kind: type[R]) -> list[R]:
        return [rule for _, rule in self.attached if isinstance(rule, kind)]

    def reads(self, argument: str) -> bool:
        return self._reads_all or any(path.steps[0] in (argument, "*") for path in self._paths)

    def own_flags(self, schema: Schema) -> tuple[str, ...]:
        """The confirm flags that the tool does not declare, and so must not be given."""
        return arguments.undeclared(self.flags, schema)

    def offered(self, schema: Schema) -> Schema:
        """The tool's input schema as the model should see it."""
        added = {
            flag: {"type": "boolean", "description": FLAG_DESCRIPTION}
            for flag in self.own_flags(schema)
        }
        if not added:
            return schema
        return {**schema, "properties": (schema.get("properties") or {}) | added}

    def _steps(self, tool: str) -> Iterator[Step]:
        if self._paths or self.flags or self._reads_all:
            yield arguments.copying(self.flags)
        named = [*self._paths, *(Path((flag,)) for flag in self.flags)]
        named += [path for _, rule in self.attached for path in rule.checked_names()]
        if named:
            yield arguments.spelling(named)
        for target, rule in self.attached:
            yield from rule.steps(tool, target)

    def _refuse_as_unknown(self, check: Check) -> None:
        if not self._hiding:
            raise unavailable("default")
        rule = self._hiding[0]  # its reason is for the operator alone
        raise unavailable(f"{rule.where} ({rule.reason})" if rule.reason else rule.where)
