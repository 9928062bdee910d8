"""The contract, as slowly and plainly as it can be put. It shares no code with the engine.

A `call` is what paths lead into: {"args": ..., "caller": {"name": ...}, "server": ..., "time": ...}
It also has "now", and "before": the `Admitted` calls so far, and "defaults" if the
tool's schema has any.
A condition is read with the quantifier `all` where it widens, and `any` where it narrows.
"""

import math
import re
import shlex
from fractions import Fraction
from typing import NamedTuple
from urllib.parse import unquote


class Condition(NamedTuple):
    paths: list
    op: str
    value: object = None
    optional: bool = False
    value_from: str | None = None

    def reads(self):
        return [*self.paths, self.value_from] if self.value_from else self.paths


class After(NamedTuple):
    after: list
    window: int
    same: str | None = None
    same_from: list | None = None
    scope: str = "caller"
    server: str | None = None
    optional: bool = False


class Admitted(NamedTuple):
    tool: str
    call: dict
    """With its "result", if it succeeded and that was seen."""


class Section(NamedTuple):
    when: list
    unless: list
    """Exemptions, each a list of conditions."""

    def conditions(self):
        return [*self.when, *(condition for exemption in self.unless for condition in exemption)]


class Rule(NamedTuple):
    target: str | None
    verb: str
    terms: object = None
    section: Section | None = None


def runs_only(x, entries):
    """For words with no quotes. Real shells are the model for the rest of the language."""
    is_line = isinstance(x, str)
    commands = (
        [part.split(" ") for part in re.split(r" *(?:&&|\|\||;|\|) *", x)] if is_line else [x]
    )

    def fits(words, entry):
        return words == entry or (entry[-1] == "*" and words[: len(entry) - 1] == entry[:-1])

    return all(
        all(word.isalnum() for word in words) and any(fits(words, shlex.split(e)) for e in entries)
        for words in commands
    )


OPERATORS = {
    "eq": lambda x, v: x == v,
    "neq": lambda x, v: x != v,
    "in": lambda x, v: x in v,
    "not_in": lambda x, v: x not in v,
    "lt": lambda x, v: x < v,
    "lte": lambda x, v: x <= v,
    "gt": lambda x, v: x > v,
    "gte": lambda x, v: x >= v,
    "between": lambda x, v: v[0] <= x <= v[1],
    "regex": lambda x, v: bool(re.search(v.replace("$", r"\Z"), x)),
    "contains": lambda x, v: v in x,
}


class Unjudgeable(Exception):
    pass


def need(holds):
    if not holds:
        raise Unjudgeable


def kind(x):
    return "number" if type(x) in (int, float) and math.isfinite(x) else type(x).__name__


def values(x, steps, in_element=False):
    """None stands for an element that has no value there."""
    if x is None:
        return [None] if in_element else []
    if not steps:
        return [x]
    if steps[0] != "*":
        need(isinstance(x, dict))
        return values(x.get(steps[0]), steps[1:], in_element)
    need(isinstance(x, dict | list))
    below = x if isinstance(x, list) else [v for v in x.values() if v is not None]
    return [value for child in below for value in values(child, steps[1:], True)]


def with_defaults(call):
    sent = {name: value for name, value in call["args"].items() if value is not None}
    return call | {"args": call.get("defaults", {}) | sent}


def at(call, path, default=None):
    return (values(call, path.split(".")) or [default])[0]


def is_fact(path):
    return not path.startswith("args.")


def is_about_who(condition):
    if isinstance(condition, After):
        return False
    return all(path.startswith(("caller.", "server")) for path in condition.reads())


def is_of_use(value, op):
    """Whether the operator takes this value, which `value_from` has found."""
    if op in ("in", "not_in"):
        return isinstance(value, list) and len({kind(item) for item in value}) == 1
    if op in ("eq", "neq", "contains"):
        return kind(value) not in ("NoneType", "float")
    return kind(value) == "number"


class Item(NamedTuple):
    """A resource or a prompt, or a pattern for them."""

    kind: str
    name: str


def plainly_spelt(uri):
    path = re.split("[?#]", unquote(uri).lower())[0]
    return re.sub(r"\b0+(?=\d)", "", re.sub(r"/(\.?/)+", "/", path))


def is_unsafe(rules, called):
    if not isinstance(called, Item) or called.kind != "resource":
        return False
    patterns = {
        r.target.name for r in rules if isinstance(r.target, Item) and r.target.kind == "resource"
    }
    return ".." in unquote(called.name).split("/") and bool(patterns - {"*"})


def matches(target, tool, permits=False):
    if isinstance(target, Item) or isinstance(tool, Item):
        if not (isinstance(target, Item) and isinstance(tool, Item) and target.kind == tool.kind):
            return False
        as_sent = matches(target.name, tool.name)
        if tool.kind == "prompt":
            return as_sent
        if permits:
            return as_sent and matches(target.name, re.split("[?#]", tool.name)[0])
        return as_sent or matches(plainly_spelt(target.name), plainly_spelt(tool.name))
    return re.fullmatch((target or "*").replace("*", ".*").replace("?", "."), tool)


ANYTHING = object()


def held(x, steps):
    """The values in an earlier call. Where it has another shape, it may have held anything."""
    if x is None or not steps:
        return [] if x is None else [x]
    if isinstance(x, dict):
        below = [v for key, v in x.items() if steps[0] in (key, "*")]
    elif isinstance(x, list) and steps[0] == "*":
        below = x
    else:
        return [ANYTHING]
    return [value for child in below for value in held(child, steps[1:])]


def is_same(x, y, widens):
    if x is ANYTHING:
        return not widens
    if widens:
        return kind(x) == kind(y) and x == y
    x, y = (int(v) if isinstance(v, str) and v.isdigit() else v for v in (x, y))
    return x == y


def came_before(condition, call, widens):
    earlier = [
        other
        for tool, other in call["before"]
        if any(matches(name, tool, widens) for name in condition.after)
        and call["now"] - other["now"] < condition.window
        and (condition.scope == "global" or other["caller"]["name"] == call["caller"]["name"])
        and (condition.server in (None, other["server"]) or not (widens or other["server"]))
        and (condition.server or not widens or other["server"] in (None, call["server"]))
        and ("result" in other or not widens)
    ]
    if condition.same is None:
        return bool(earlier)
    known = []
    for other in earlier:
        for path in condition.same_from or [condition.same]:
            unread = path.startswith("result") and other.get("result") is None
            known += [ANYTHING] if unread else held(other, path.split("."))

    def one(x):
        if x is None:
            return widens and condition.optional
        return any(is_same(value, x, widens) for value in known)

    answers = [one(x) for x in values(call, condition.same.split(".")) or [None]]
    return all(answers) if widens else any(answers)


def holds(condition, call, quantifier):
    if isinstance(condition, After):
        return came_before(condition, call, widens=quantifier is all)
    paths, op, value, optional, value_from = condition
    in_doubt = quantifier is any
    if value_from:
        value = at(call, value_from)
        if not is_of_use(value, op):
            need(is_fact(value_from))
            return in_doubt

    def one(x):
        if op == "exists":
            need(kind(x) != "float")  # NaN
            return (x is not None) == value
        if x is None:
            return optional if quantifier is all else op in ("neq", "not_in") and not optional
        if op == "command_in":
            need(all(kind(word) == "str" for word in (x if isinstance(x, list) else [x])))
            return runs_only(x, value)
        wanted = kind(value[0] if op in ("in", "not_in", "between") else value)
        if op == "contains" and isinstance(x, list):
            need(all(kind(item) == wanted for item in x))
            return value in x
        need(kind(x) == wanted and (op != "contains" or wanted == "str"))
        if op == "contains" and quantifier is all and any(map(is_fact, condition.reads())):
            return x == value
        return OPERATORS[op](x, value)

    def on(call):
        if len(paths) > 1 and all("*" in path for path in paths):  # keys of the same elements
            elements = zip(*(values(call, path.split(".")) for path in paths), strict=True)
            found = [x for keys in elements for x in [k for k in keys if k is not None] or [None]]
            return quantifier([one(x) for x in found or [None]])
        answers = []
        for path in paths:
            try:
                found = values(call, path.split("."))
                need(found or optional or op == "exists" or not is_fact(path))
                if not is_fact(path):  # the server reads JSON text in an argument of no type
                    need(found != ["null"] and (op == "exists" or found != ['["a"]']))
                answers += [one(x) for x in found]
            except Unjudgeable:
                need(is_fact(path))
                answers.append(in_doubt)
        return quantifier(answers or [one(None)])

    if optional or op == "exists":
        return on(call)
    return quantifier([on(call), on(with_defaults(call))])


def is_past_mending(condition, call):
    """Whether a condition of `require` fails whatever the arguments are."""
    if isinstance(condition, After) or judged([condition], call, all) is not False:
        return False
    if not condition.value_from:
        return any(map(is_fact, condition.paths))
    if is_fact(condition.value_from):
        usable = is_of_use(at(call, condition.value_from), condition.op)
        return not usable or any(map(is_fact, condition.paths))
    return any(is_fact(path) and at(call, path) is None for path in condition.paths)


def judged(conditions, call, quantifier):
    """True, False, or None where a value cannot be judged."""
    try:
        return all([holds(condition, call, quantifier) for condition in conditions])  # noqa: C419
    except Unjudgeable:
        return None


def standing(rule, call):
    """What is left of a rule's section once the caller and the server are known, or None if they
    rule it out."""
    for_when, for_unless = (all, any) if rule.verb == "allow" else (any, all)
    when, unless = rule.section or Section([], [])

    def rest(conditions):
        return [condition for condition in conditions if not is_about_who(condition)]

    exemptions = [rest(e) for e in unless if judged(filter(is_about_who, e), call, for_unless)]
    if not judged(filter(is_about_who, when), call, for_when) or [] in exemptions:
        return None
    return Section(rest(when), exemptions)


def applies(rule, call):
    """True, False, or None where an argument cannot be judged."""
    for_when, for_unless = (all, any) if rule.verb == "allow" else (any, all)
    when, unless = standing(rule, call)
    met = judged(when, call, for_when)
    exempt = [judged(exemption, call, for_unless) for exemption in unless]
    if None in (met, *exempt):
        return None
    return met and not any(exempt)


def rules_for(rules, tool, call):
    matching = [rule for rule in rules if matches(rule.target, tool, rule.verb == "allow")]
    return [rule for rule in matching if standing(rule, call) is not None]


def is_listed(default, rules, tool, call):
    verbs = {rule.verb for rule in rules_for(rules, tool, call)}
    if is_unsafe(rules, tool) or (isinstance(tool, Item) and _is_always_denied(rules, tool, call)):
        return False
    return "hide" not in verbs and (default == "allow" or "allow" in verbs)


def _is_always_denied(rules, item, call):
    denials = [rule for rule in rules_for(rules, item, call) if rule.verb == "deny"]
    return any(standing(rule, call) == Section([], []) for rule in denials)


def charge(rule, tool, call):
    target, verb, terms, section = rule
    cost, per = terms["cost"], None
    if isinstance(cost, str):
        need(kind(cost := at(call, cost, terms["default_cost"])) == "number" and cost >= 0)
        cost = max(cost, at(with_defaults(call), terms["cost"], 0))
    if terms["per"]:
        need(kind(per := at(call, terms["per"])) in ("number", "str", "bool"))
        per = int(per) if isinstance(per, str) and per.isdigit() else per
    within = section and (
        _in_any_order(section.when),
        frozenset(map(_in_any_order, section.unless)),
    )
    counted = target if isinstance(target, Item) and target.kind == "resource" else tool
    name = terms["counter"] or (target and counted, verb, *terms.values(), within)
    count = name, terms["window"], terms["scope"] == "global" or call["caller"]["name"], per
    return (count, verb, terms["amount"], terms["window"], terms["size"]), math.ceil(cost)


def _in_any_order(conditions):
    return frozenset(map(repr, conditions))


def wait(verb, amount, window, size, spent, now, cost):
    if cost > size:
        return math.inf
    if verb == "quota":
        moments = sorted([now, *(then + window for then, _ in spent if then + window > now)])
        fits = (
            t for t in moments if cost + sum(c for then, c in spent if then + window > t) <= size
        )
        return next(fits) - now
    tokens, last = size, 0
    for then, taken in [*spent, (now, 0)]:
        tokens, last = min(size, tokens + Fraction(then - last) * amount / window) - taken, then
    return max(0, Fraction(cost - tokens) * window / amount)


COUNTED = {"denied", "invalid_arguments", "prerequisite_missing", "confirmation_required"}
COUNTED |= {"approval_denied", "rate_limited"}


def under_breaker(breaker, past, now, caller, decide):
    """The verdict of `decide()`, unless the caller is blocked. `past` has, for each caller, when
    its block ends and when it has been refused since."""
    refusals, window, block = breaker
    until, times = past.get(caller, (now, []))
    if now < until:
        return "blocked", until - now
    code, retry_after = decide()
    times = [*times, now] if code in COUNTED else times
    trips = sum(now - then < window for then in times) >= refusals
    past[caller] = (now + block, []) if trips else (until, times)
    return code, retry_after


def decide(default, rules, history, now, tool, call, approves):
    """The code and retry_after of one call. An admitted call's charges are added to `history`."""
    if not is_listed(default, rules, tool, call):
        return "denied", None
    readings = [(rule, applies(rule, call)) for rule in rules_for(rules, tool, call)]
    rules = [rule for rule, applying in readings if applying]
    verbs = {rule.verb for rule in rules}

    def answers(verb, quantifier):
        return [judged(rule.terms, call, quantifier) for rule in rules if rule.verb == verb]

    allows = [applying for rule, applying in readings if rule.verb == "allow"]
    if "deny" in verbs or (default == "deny" and set(allows) == {False}):
        return "denied", None
    demands = [condition for rule in rules if rule.verb == "require" for condition in rule.terms]
    if True in answers("deny_if", any) or any(is_past_mending(c, call) for c in demands):
        return "denied", None
    try:
        need(None not in [applying for _, applying in readings])
        need(None not in answers("deny_if", any) + answers("require_approval", any))
        need(judged([c for c in demands if not isinstance(c, After)], call, all))
        need(None not in answers("require", all))
        limits = [rule for rule in rules if rule.verb in ("quota", "rate_limit")]
        charges = [charge(rule, tool, call) for rule in limits]
    except Unjudgeable:
        return "invalid_arguments", None
    if not all(answers("require", all)):
        return "prerequisite_missing", None
    if "require_confirm" in verbs and call["args"].get("confirm") is not True:
        return "confirmation_required", None
    due = {count: max(cost for same, cost in charges if same == count) for count, _ in charges}
    waits = [wait(*count[1:], history.get(count, []), now, cost) for count, cost in due.items()]
    if longest := max(waits, default=0):
        return "rate_limited", None if longest == math.inf else math.ceil(longest * 10**6) / 10**6
    if any(answers("require_approval", any)) and not approves:
        return "approval_denied", None
    for count, cost in due.items():
        history.setdefault(count, []).append((now, cost))
    return "allowed", None
