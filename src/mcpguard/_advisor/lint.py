"""Checks a policy against a server's tools, for rules that do not do what they seem to."""

import difflib
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from .._conditions import validators
from .._conditions.arguments import json_type
from .._conditions.condition import Condition
from .._conditions.operators import Quantifier
from .._conditions.paths import Path
from .._engine.patterns import matcher
from .._engine.plan import Plan
from .._engine.policy import Policy
from .._engine.rule import Rule, Target, is_pattern
from .._rules.access import Allow, Deny, Hide
from .._rules.confirm import Confirm
from .._rules.deny_if import DenyIf
from .._rules.limits import Limit
from .._rules.require import Require
from .._rules.validate import Validate, ValidateOwn
from .._text import printable
from .._values import Finding, PolicyError
from .catalog import Tool, read_tools
from .finding import Survey, finding, named_by
from .gaps import gaps

_COMPARISONS = ("eq", "neq", "in", "not_in", "lt", "lte", "gt", "gte", "between", "within")
# The JSON Schema keywords that can tell one object from another.
_CHECKS = """properties required additionalProperties patternProperties unevaluatedProperties
    propertyNames minProperties maxProperties dependencies dependentRequired dependentSchemas
    allOf anyOf oneOf not if enum const $ref $dynamicRef"""


def lint(policy: Policy, tools: Any) -> list[Finding]:
    survey = Survey(policy, read_tools(tools))
    found = [*_unmatched(survey), *_dead(survey)]
    for target, rule in survey.rules:
        if guarded := survey.guarded(target, rule):
            found += _undeclared(rule, survey.matched(target, rule))
            found += _required(rule, guarded, survey.matched(target, rule))
            found += _defaults(rule, {tool: survey.plans[tool] for tool in guarded})
            found += [*_mistyped(rule, guarded), *_unpassable(rule, guarded)]
    return list(dict.fromkeys([*found, *gaps(survey)]))


def lint_alone(policy: Policy) -> list[Finding]:
    """What can be said without the server's tools."""
    names = dict.fromkeys(target for target, _ in policy if target and not is_pattern(target))
    return list(dict.fromkeys(_dead(Survey(policy, list(map(Tool, names))), whole=False)))


def _unmatched(survey: Survey) -> Iterator[Finding]:
    names, seen = [tool.name for tool in survey.tools], set()
    for target, rule in survey.rules:
        if target is not None and target not in seen and not survey.matched(target, rule):
            seen.add(target)
            advice = _advice(target, names)
            yield finding("no_match", rule.where, f"{target!r} matches no tool; {advice}")


def _advice(word: str, valid: Sequence[str]) -> str:
    word, names = word.lower(), {name.lower(): printable(name, 80) for name in valid}
    prefixed = sorted(filter(matcher(f"*{word}"), names), key=len)
    close = prefixed or difflib.get_close_matches(word, names, n=1, cutoff=0.7)
    return f"did you mean '{names[close[0]]}'?" if close else "correct it or remove it"


def _dead(survey: Survey, whole: bool = True) -> Iterator[Finding]:
    closers = {target for target, rule in survey.rules if _closes(rule)}
    for target, rule in survey.rules:
        matched = survey.matched(target, rule) if whole or _exact(target) else []
        # An entry that denies a tool also lists it, which is no mistake.
        meant = _closes(rule) or (isinstance(rule, Allow) and target in closers)
        if matched and not survey.guarded(target, rule) and not meant:
            why = "hidden, denied or not listed; allow what you mean to, or remove the rule"
            message = f"this never applies, as all that it covers (<tools>) is {why}"
            yield finding("dead_rule", rule.where, message, matched)
        if not isinstance(rule, Require) and (path := _contradicted(rule.conditions)):
            message = f"no value of {path} meets all its conditions; for 'or', write two rules"
            yield finding("dead_rule", rule.where, message)
        for condition in rule.conditions:
            if condition.placeholder is not None:
                message = f"{condition.placeholder} is not expanded; write the value itself"
                yield finding("placeholder", rule.where, message)
        schema = rule.source if isinstance(rule, Validate) else None
        if isinstance(schema, dict) and schema.keys().isdisjoint(_CHECKS.split()):
            message = "no keyword of this schema checks an argument; put them under 'properties'"
            yield finding("dead_rule", rule.where, message)
    for tool, plan in survey.callable.items():
        demands = [c for rule in plan.rules(Require) for c in rule.conditions]
        if path := _contradicted(demands, plan.rules(DenyIf)):
            where = next(rule.where for rule in plan.rules(Require) if path in rule.paths())
            message = f"no value of {path} passes all the rules on <tools>; loosen one of them"
            yield finding("always_refused", where, message, [tool])


def _exact(target: Target) -> bool:
    return target is not None and not is_pattern(target)


def _closes(rule: Rule) -> bool:
    return isinstance(rule, Hide | Deny) or (isinstance(rule, DenyIf) and not rule.conditions)


def _contradicted(conditions: Sequence[Condition], denials: Sequence[DenyIf] = ()) -> Path | None:
    """A path with no value that meets its conditions and escapes the denials. Verdicts change only
    at the values that the conditions name, so it is enough to try those, and one in each gap."""
    for path in dict.fromkeys(c.paths[0] for c in conditions if _compares(c, c.paths[0])):
        group = [c for c in conditions if _compares(c, path)]
        stops = [r.conditions for r in denials if all(_compares(c, path) for c in r.conditions)]
        stops *= not all(c.optional for c in group)
        named = [value for c in itertools.chain(group, *stops) for value in _operands(c)]
        numbers = sorted(n for n in named if json_type(n) == "number" and abs(n) < 1e300)
        between = [(low + high) / 2 for low, high in itertools.pairwise(numbers)]
        below = [f"{folder}/\1" for folder in named if isinstance(folder, str)]
        tried = [*named, *between, *below, -1e301, 1e301, True, False, "\0", ["\0"], {"\0": 0}]
        if not any(_meets(v, group) and not any(_meets(v, s) for s in stops) for v in tried):
            return path
    return None


def _compares(condition: Condition, path: Path) -> bool:
    return condition.op in _COMPARISONS and condition.paths == (path,) and "*" not in path.steps


def _meets(value: Any, conditions: Sequence[Condition]) -> bool:
    return all(c.comparison.test(value, all, False) for c in conditions)


def _operands(condition: Condition) -> list[Any]:
    several = isinstance(condition.value, list) and condition.op not in ("eq", "neq")
    return condition.value if several else [condition.value]


def _undeclared(rule: Rule, tools: list[Tool]) -> Iterator[Finding]:
    for path in named_by(rule):
        if not any(path.declared(tool.schema) for tool in tools):
            names = sorted({f"args.{name}" for tool in tools for name in tool.arguments})
            advice = _advice(str(path), [name for name in names if name != str(path)])
            message = f"{path} is not an argument of <tools>; {advice}"
            yield finding("unknown_path", rule.where, message, tools)


def _required(rule: Rule, tools: list[Tool], matched: list[Tool]) -> Iterator[Finding]:
    """A rule over several tools may insist on an argument that only some of them take."""
    needs: list[tuple[tuple[Path, ...], str]] = []
    if isinstance(rule, Require):
        needs = [(c.paths, "make it optional") for c in rule.conditions if not c.absent(all)]
    elif isinstance(rule, DenyIf) and all(c.absent(any) for c in rule.conditions):
        needs = [(tuple(rule.paths()), "make it optional")]
    elif isinstance(rule, Limit):
        needs = [((rule.per,), "drop 'per'")] if rule.per else []
        if isinstance(rule.cost, Path) and rule.default_cost is None:
            needs.append(((rule.cost,), "give a default cost"))
    for paths, remedy in needs:
        takers = {tool for tool in matched if any(p.declared(tool.schema) for p in paths)}
        if takers and (lacking := [tool for tool in tools if tool not in takers]):
            message = f"this refuses every call to <tools>, for want of {paths[0]}; {remedy}"
            yield finding("always_refused", rule.where, f"{message}, or narrow the rule", lacking)


def _mistyped(rule: Rule, tools: list[Tool]) -> Iterator[Finding]:
    uses = [(path, c.comparison.types) for c in rule.conditions for path in c.paths]
    if isinstance(rule, Limit):
        uses += [(rule.cost, ("number",))] if isinstance(rule.cost, Path) else []
        uses += [(rule.per, ("string", "number", "boolean"))] if rule.per else []
    if isinstance(rule, Confirm):
        uses.append((Path((rule.flag,)), ("boolean",)))
    for path, wanted in uses:
        types = {tool: tool.types(*path.steps) for tool in tools}
        if wanted and (wrong := [t for t in tools if types[t] and types[t].isdisjoint(wanted)]):
            declared = " or ".join(sorted(types[wrong[0]]))
            fix = f"write {path}.*" if declared == "array" else "use that type in the rule"
            message = (
                f"the rule needs {path} to be of type {' or '.join(wanted)}, but in <tools> "
                f"it is of type {declared}, so calls that send it are refused; {fix}"
            )
            yield finding("wrong_type", rule.where, message, wrong)


def _defaults(rule: Rule, plans: dict[Tool, Plan]) -> Iterator[Finding]:
    """The guard sees what was sent. The server fills in its defaults afterwards."""
    for tool, path in itertools.product(plans, rule.paths()):
        demands = (c for other in plans[tool].rules(Require) for c in other.conditions)
        sent = [c.paths[0] for c in demands if len(c.paths) == 1 and not c.absent(all)]
        for default in tool.defaults(path, sent):
            if remedy := _escapes(rule, path, default):
                shown = printable(json.dumps(default, default=str), 80)
                message = f"<tools> takes {shown} for {path} when it is left out, unseen by"
                yield finding("unsafe_default", rule.where, f"{message} the rule; {remedy}", [tool])


def _escapes(rule: Rule, path: Path, default: Any) -> str | None:
    if isinstance(rule, Limit) and rule.cost == path and rule.default_cost is not None:
        cheap = json_type(default) == "number" and default > rule.default_cost
        return "raise the default cost to match" if cheap else None
    stops = not isinstance(rule, Require)
    quantifier: Quantifier = any if stops else all
    for c in rule.conditions:
        skipped = c.absent(quantifier) is not stops or len(c.paths) > 1
        caught = c.op != "exists" and c.comparison.test(default, quantifier, False) is stops
        if path in c.paths and skipped and caught:
            return f"require that {path} exists"
    return None


def _unpassable(rule: Rule, tools: list[Tool]) -> Iterator[Finding]:
    for condition in rule.conditions:
        choices = [tool.choices(*path.steps) for tool in tools for path in condition.paths]
        offered = [value for values in choices for value in values]
        if condition.op in ("eq", "in") and all(choices):
            named = _operands(condition)
            alike = json_type(named[0]) in map(json_type, offered)
            if alike and not any(value in offered for value in named):
                shown = printable(json.dumps(choices[0], default=str), 200)
                message = f"{condition.subject} never has this value in <tools>; use one of {shown}"
                yield finding("dead_rule", rule.where, message, tools)
    for tool in tools if isinstance(rule, ValidateOwn) and not rule.required_only else ():
        try:
            validators.for_tool(tool.schema)
        except PolicyError as error:
            message = f"this refuses every call to <tools>, as {error}; give a schema of your own"
            yield finding("always_refused", rule.where, message, [tool])
