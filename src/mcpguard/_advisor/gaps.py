"""Finds what a policy leaves open: risky tools with no rule, and ways round the rules it has."""

import re
from collections.abc import Iterator

from .._conditions.condition import Condition
from .._conditions.paths import Path
from .._engine.plan import Plan
from .._engine.rule import Rule
from .._rules.access import Allow
from .._rules.approval import Approval
from .._rules.deny_if import DenyIf
from .._rules.limits import Limit
from .._rules.require import Require
from .._rules.validate import Validate, ValidateOwn, ValidateWith
from .._values import Finding
from . import risk
from .catalog import Tool
from .finding import Survey, finding, is_barred, named_by
from .vocabulary import EXECUTE, READ

_ROLE = re.compile(r"^(?:source|src|target|destination|dest|dst|new|old|from|to|other)")
_FILES = ("path", "file", "filepath", "dir", "directory", "folder")
_PLACES = {*_FILES, "node", "host", "bucket"}
_BAGS = {"config", "configuration", "settings", "options", "params", "spec", "properties"}
_BOUNDS = ("lt", "lte", "gt", "gte")


def gaps(survey: Survey) -> Iterator[Finding]:
    kinds = {tool: risk.classify(tool).category for tool in survey.callable}
    # Where a person sees every call, nothing gets round them.
    exposed = {tool: plan for tool, plan in survey.callable.items() if not _supervised(plan)}
    changing = {tool: plan for tool, plan in exposed.items() if kinds[tool] != READ}
    for target, rule in survey.rules:
        guarded = survey.guarded(target, rule)
        for condition in rule.conditions:
            yield from _twins(rule, condition, {tool: survey.plans[tool] for tool in guarded})
            if condition.op == "within" and guarded:
                floor = min(risk.rank(kinds[tool]) for tool in guarded)
                peers = {t: plan for t, plan in exposed.items() if risk.rank(kinds[t]) >= floor}
                yield from _unconfined(rule, condition, guarded, peers)
            if condition.op in _BOUNDS:
                bounded = {tool: changing[tool] for tool in guarded if tool in changing}
                for path in condition.paths:
                    yield from _bags(rule, path, guarded, bounded)
        if isinstance(rule, Limit) and isinstance(rule.cost, Path) and guarded:
            yield from _unbudgeted(rule, rule.cost, guarded, changing)
    yield from _back_doors(survey, exposed)
    for tool, plan in exposed.items():
        if risk.rank(kinds[tool]) >= risk.rank(EXECUTE) and not _restricted(tool, plan):
            message = f"<tools> is {kinds[tool]}, and allowed with no rule that restricts it; "
            message += "hide it, limit it or require approval"
            yield finding("unrestricted", _opened_by(plan), message, [tool])


def _supervised(plan: Plan) -> bool:
    return any(not rule.conditions and rule.when is None for rule in plan.rules(Approval))


def _restricted(tool: Tool, plan: Plan) -> bool:
    """These are not enough: one count over all tools, a limit that charges nothing, the tool's
    own schema, and a rule on an argument that this tool lacks."""
    for target, rule in plan.attached:
        paths = named_by(rule)
        bears = not paths or any(path.declared(tool.schema) for path in paths)
        idle = isinstance(rule, Limit) and (rule.cost == 0 or (target is None and not paths))
        if bears and not idle and not isinstance(rule, Allow | ValidateOwn):
            return True
    return False


def _opened_by(plan: Plan) -> str:
    return next((rule.where for _, rule in plan.attached if isinstance(rule, Allow)), "default")


def _checked(plan: Plan) -> set[str]:
    """The arguments that some condition reads."""
    conditions = (c for _, rule in plan.attached for c in rule.conditions)
    return {path.steps[0] for condition in conditions for path in condition.paths}


def _twins(rule: Rule, condition: Condition, plans: dict[Tool, Plan]) -> Iterator[Finding]:
    names = [path.steps[0] for path in condition.paths if path.steps[1:] in ((), ("*",))]
    names = [name for name in names if any(name in tool.arguments for tool in plans)]
    for path, takers in _unread(condition, names, plans).items():
        message = f"the rule reads {condition.subject}, but not {path} of <tools>; add that path"
        yield finding("bypass", rule.where, message, takers)


def _unconfined(
    rule: Rule, condition: Condition, guarded: list[Tool], peers: dict[Tool, Plan]
) -> Iterator[Finding]:
    names = [*(path.steps[0] for path in condition.paths), *_FILES]
    others = {tool: plan for tool, plan in peers.items() if tool not in guarded}
    for path, takers in _unread(condition, names, others).items():
        message = f"{condition.subject} is confined here, but not {path} of <tools>; "
        yield finding("bypass", rule.where, message + "extend the rule, or hide them", takers)


def _unread(
    condition: Condition, names: list[str], plans: dict[Tool, Plan]
) -> dict[Path, list[Tool]]:
    """Arguments that carry the same thing as one of these names, and that no condition reads."""
    found: dict[Path, list[Tool]] = {}
    own = {path.steps[0] for path in condition.paths}
    for tool, plan in plans.items():
        checked = _checked(plan)
        for other in tool.arguments if "*" not in checked else ():
            steps = (other, "*") if tool.types(other) == {"array"} else (other,)
            alike = other in own or tool.types(*steps).intersection(condition.comparison.types)
            if other not in checked and alike and any(_same_thing(n, other) for n in names):
                found.setdefault(Path(steps), []).append(tool)
    return found


def _same_thing(name: str, other: str) -> bool:
    """For a rule on `vmid`: `source_vmid`, `vmids` and `newid`. On `path`: `destination`."""
    name, other = ("".join(risk.words(text)).removesuffix("s") for text in (name, other))
    rest = _ROLE.sub("", other)
    role = rest != other and (name.endswith("id") if rest == "id" else not rest and name in _PLACES)
    return role or name in (other, rest)


def _unbudgeted(
    rule: Limit, cost: Path, guarded: list[Tool], tools: dict[Tool, Plan]
) -> Iterator[Finding]:
    name = cost.steps[-1]
    unpaid = {
        tool: plan
        for tool, plan in tools.items()
        if not any(
            isinstance(limit.cost, Path)
            and limit.cost.steps[-1] == name
            and limit.cost.declared(tool.schema)
            for limit in plan.rules(Limit)
        )
    }
    if takers := [t for t in unpaid if cost.steps[0] in t.arguments and cost.declared(t.schema)]:
        message = (
            f"{cost} can be set outside this budget, by <tools>; charge the same counter there"
        )
        yield finding("bypass", rule.where, message, takers)
    yield from _bags(rule, cost, guarded, unpaid)


def _bags(rule: Rule, path: Path, ruled: list[Tool], tools: dict[Tool, Plan]) -> Iterator[Finding]:
    """Open objects, such as `config`, on tools that act on the same things as the rule's."""
    name = path.steps[-1]
    kin = {other for tool in ruled if path.declared(tool.schema) for other in tool.arguments}
    for tool, plan in tools.items():
        if kin.isdisjoint(tool.arguments) or risk.is_raw_api(tool):
            continue
        for bag in sorted(_BAGS.intersection(tool.arguments)):
            inside = Path((bag, name))
            read = any(inside in other.paths() for _, other in plan.attached)
            if "object" in tool.types(bag) and inside.declared(tool.schema) and not read:
                message = f"<tools> may take {name} as {inside}, out of this rule's sight; "
                yield finding("bypass", rule.where, message + "add a rule on that path", [tool])


def _back_doors(survey: Survey, exposed: dict[Tool, Plan]) -> Iterator[Finding]:
    """Tools that can do what the other tools do."""
    on_arguments = any(_checked(plan) for plan in survey.callable.values())
    ruled = {t for t, plan in survey.plans.items() if is_barred(plan) or _restricted(t, plan)}
    for tool, plan in exposed.items():
        if risk.is_raw_api(tool) and ruled - {tool}:
            free = [name for name in tool.arguments if "method" in name.lower()]
            what = "sends any request to the API"
        else:
            free, what = risk.code_arguments(tool) * on_arguments, "runs any code"
        validated = any(isinstance(rule, Validate | ValidateWith) for _, rule in plan.attached)
        if free and not _pinned(plan).intersection(free) and not validated:
            message = f"<tools> {what}, which gets round the rules on other tools; "
            message += f"hide it, or require approval or known values of args.{free[0]}"
            yield finding("bypass", _opened_by(plan), message, [tool])


def _pinned(plan: Plan) -> set[str]:
    """The arguments that must have permitted values. A list of forbidden ones is never whole."""
    negative = ("neq", "not_in")
    pins = [c for rule in plan.rules(Require) for c in rule.conditions if c.op not in negative]
    stops = (c for rule in (*plan.rules(DenyIf), *plan.rules(Approval)) for c in rule.conditions)
    pins += [c for c in stops if c.op in negative]
    return {path.steps[0] for c in pins if c.op != "exists" for path in c.paths}
