"""The contract, as slowly and plainly as it can be put. It shares no code with the engine.

A rule is (target, verb, terms). A condition is (paths, op, value, optional).
"""

import math
import re
from fractions import Fraction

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


def values(x, steps):
    if not steps or x is None:
        return [] if steps else [x]
    if isinstance(x, dict):
        below = [v for key, v in x.items() if steps[0] in (key, "*") and v is not None]
    else:
        need(isinstance(below := x, list) and steps[0] == "*")
    return [value for child in below for value in values(child, steps[1:])]


def holds(condition, arguments, quantifier):
    paths, op, value, optional = condition

    def one(x):
        if op == "exists":
            return (x is not None) == value
        if x is None:
            return optional if quantifier is all else op in ("neq", "not_in") and not optional
        wanted = kind(value[0] if isinstance(value, list) else value)
        if op == "contains" and isinstance(x, list):
            need(all(kind(item) == wanted for item in x))
        else:
            need(kind(x) == wanted and (op != "contains" or wanted == "str"))
        return OPERATORS[op](x, value)

    found = [x for path in paths for x in values({"args": arguments}, path.split("."))]
    return quantifier([one(x) for x in found or [None]])


def judged(conditions, arguments, quantifier):
    """True, False, or None where a value cannot be judged."""
    try:
        return all([holds(condition, arguments, quantifier) for condition in conditions])  # noqa: C419
    except Unjudgeable:
        return None


def charge(target, verb, terms, tool, arguments, caller):
    def at(path, default=None):
        return (values({"args": arguments}, path.split(".")) or [default])[0]

    cost, per = terms["cost"], None
    if isinstance(cost, str):
        need(kind(cost := at(cost, terms["default_cost"])) == "number" and cost >= 0)
    if terms["per"]:
        need(kind(per := at(terms["per"])) in ("number", "str", "bool"))
        per = int(per) if isinstance(per, str) and per.isdigit() else per
    name = terms["counter"] or (target and tool, verb, *terms.values())
    count = name, terms["window"], terms["scope"] == "global" or caller, per
    return (count, verb, terms["amount"], terms["window"], terms["size"]), math.ceil(cost)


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


def decide(default, rules, history, now, tool, arguments, caller, approves):
    """The code and retry_after of one call. An admitted call is added to the history."""
    rules = [
        r for r in rules if re.fullmatch((r[0] or "*").replace("*", ".*").replace("?", "."), tool)
    ]
    verbs = {verb for _, verb, _ in rules}

    def answers(verb, quantifier):
        return [judged(terms, arguments, quantifier) for _, v, terms in rules if v == verb]

    if verbs & {"hide", "deny"} or (default == "deny" and "allow" not in verbs):
        return "denied", None
    if True in answers("deny_if", any):
        return "denied", None
    try:
        need(None not in answers("deny_if", any) + answers("require_approval", any))
        need(all(answers("require", all)))
        limits = [rule for rule in rules if rule[1] in ("quota", "rate_limit")]
        charges = [charge(*rule, tool, arguments, caller) for rule in limits]
    except Unjudgeable:
        return "invalid_arguments", None
    if "require_confirm" in verbs and arguments.get("confirm") is not True:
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
