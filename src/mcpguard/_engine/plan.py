"""The plan for one tool: its rules, sorted once into the steps of a call, and those steps that
need nothing but the arguments."""

from collections.abc import Sequence
from typing import Any, TypeVar

from .._conditions import validators
from .._conditions.paths import Schema, Unjudgeable, properties
from .._conditions.words import MAX_NAME
from .._rules.counts import Counts
from .._rules.rules import (
    Allow,
    Approval,
    Attached,
    Confirm,
    Deny,
    DenyIf,
    Hide,
    Limit,
    Require,
    Rule,
    Validate,
    ValidateOwn,
    ValidateWith,
    paths_of,
)
from .._values import Refusal, unavailable

R = TypeVar("R", bound=Rule)

FLAG_DESCRIPTION = "Set to true to confirm that you mean to make this call."


class Plan:
    def __init__(self, tool: str, attached: Sequence[Attached], default: str) -> None:
        def rules(kind: type[R]) -> tuple[R, ...]:
            return tuple(rule for _, rule in attached if isinstance(rule, kind))

        self.attached = attached
        self.hidden = bool(rules(Hide)) or (default == "deny" and not rules(Allow))
        self.barred = self.hidden or bool(rules(Deny))
        self._bars = rules(Hide) if self.hidden else rules(Deny)
        self.deny_ifs, self.requires = rules(DenyIf), rules(Require)
        self.validates, self.own = rules(Validate), rules(ValidateOwn)
        self.predicates, self.confirms = rules(ValidateWith), rules(Confirm)
        self.approvals = rules(Approval)
        self.counts = Counts(tool, [(t, r) for t, r in attached if isinstance(r, Limit)])

        self.flags = tuple(dict.fromkeys(rule.flag for rule in self.confirms))
        self.waits = bool(self.predicates or self.approvals)
        self.needs_types = bool(self.own) or any(rule.per for rule in self.counts.limits)
        self.needs_schema = self.needs_types or bool(self.flags)
        self.reads_arguments = bool(
            self.waits
            or self.needs_schema
            or self.validates
            or any(path for _, rule in attached for path in paths_of(rule))
        )
        self.instant = len(tool) <= MAX_NAME and not (
            self.barred or self.waits or self.needs_types or self.counts.priced
        )
        self._own_check: tuple[Schema, validators.Validator] | None = None

    def denial(self) -> Refusal:
        if not self._bars:
            return unavailable("default")
        rule = self._bars[0]
        if self.hidden:  # its reason is for the operator alone
            return unavailable(f"{rule.where} ({rule.reason})" if rule.reason else rule.where)
        return Refusal("denied", rule.reason or "The policy denies this tool", rule.where)

    def check(self, arguments: dict[str, Any], schema: Schema | None, local: bool) -> None:
        rule: Rule
        unjudged = None  # held back, so that the code does not depend on the order of the rules
        for rule in self.deny_ifs:
            try:
                if _matches(rule, arguments, local):
                    raise Refusal("denied", rule.reason or _forbidden(rule, arguments), rule.where)
            except Unjudgeable as problem:
                unjudged = unjudged or (rule, str(problem))
        if unjudged:
            raise _invalid(*unjudged)
        try:
            for rule in self.requires:
                for condition in rule.conditions:
                    if not condition.judge(arguments, all, local):
                        missing = condition.op != "exists" and condition.is_absent(arguments)
                        demand = condition.demand + ", and is missing" * missing
                        raise _invalid(rule, rule.reason or demand)
        except Unjudgeable as problem:
            raise _invalid(rule, str(problem)) from None
        if self.validates or self.own:
            self._validate(arguments, schema)

    def approvals_for(self, arguments: dict[str, Any], local: bool) -> list[Approval]:
        """The approval rules whose conditions match."""
        matching = []
        for rule in self.approvals:
            try:
                if _matches(rule, arguments, local):
                    matching.append(rule)
            except Unjudgeable as problem:
                raise _invalid(rule, str(problem)) from None
        return matching

    def check_confirmed(self, arguments: dict[str, Any]) -> None:
        for rule in self.confirms:
            if arguments.get(rule.flag) is not True:
                reason = f"{rule.reason.rstrip('.')}. " if rule.reason else ""
                how = f"The argument '{rule.flag}' must be the boolean true"
                raise Refusal("confirmation_required", reason + how, rule.where)

    def own_flags(self, schema: Schema) -> tuple[str, ...]:
        """The confirm flags that the tool does not declare, and so must not be given."""
        missing: tuple[str, ...] = ()
        for flag in self.flags:
            if flag not in (schema.get("properties") or ()) and flag not in properties(schema):
                missing += (flag,)
        return missing

    def offered(self, schema: Schema) -> Schema:
        """The tool's input schema as the model should see it."""
        flag = {"type": "boolean", "description": FLAG_DESCRIPTION}
        added = {name: dict(flag) for name in self.own_flags(schema)}
        return (
            {**schema, "properties": (schema.get("properties") or {}) | added} if added else schema
        )

    def _validate(self, arguments: dict[str, Any], schema: Schema | None) -> None:
        for rule in self.validates:
            if wrong := rule.check(arguments):
                raise _invalid(rule, rule.reason or wrong)
        for own in self.own:
            if wrong := self._against_own(own, arguments, schema):
                raise _invalid(own, own.reason or wrong)

    def _against_own(
        self, rule: ValidateOwn, arguments: dict[str, Any], schema: Schema | None
    ) -> str | None:
        if schema is None:
            raise Refusal("guard_error", "The tool's input schema is not known", rule.where)
        if rule.required_only:
            missing = [name for name in schema.get("required", ()) if arguments.get(name) is None]
            return f"args.{missing[0]} must be present" if missing else None
        compiled = self._own_check
        if compiled is None or (compiled[0] is not schema and compiled[0] != schema):
            compiled = self._own_check = schema, validators.for_tool(schema)
        return compiled[1](arguments)


def _matches(rule: DenyIf | Approval, arguments: dict[str, Any], local: bool) -> bool:
    matched = True
    for condition in rule.conditions:  # all of them, since any may prove unjudgeable
        matched &= condition.judge(arguments, any, local)
    return matched


def _forbidden(rule: DenyIf, arguments: dict[str, Any]) -> str:
    absent = ", ".join(c.subject for c in rule.conditions if c.is_absent(arguments))
    sent = ", ".join(c.subject for c in rule.conditions if not c.is_absent(arguments))
    what = f"what was sent for {sent}" if sent else "this call"
    return f"The policy forbids {what}" + (absent and f" without {absent}")


def _invalid(rule: Rule, reason: str) -> Refusal:
    return Refusal("invalid_arguments", reason, rule.where)
