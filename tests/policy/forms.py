"""Writes the rules of `naive.py` in each of the three forms. Each gives a guard."""

from mcpguard import Guard

FILE_KEYS = {
    "scope": "scope",
    "counter": "counter",
    "default_cost": "increment_default",
    "per": "per",
}


def in_file(default, rules, **options):
    policy = {"version": "1", "default": default, "hide": [], "tools": {}}
    for target, verb, terms in rules:
        if verb == "hide":
            policy["hide"].append(target or "*")
            continue
        holder, key = (policy["tools"], target) if target else (policy, "all_tools")
        entry = holder.setdefault(key, {})
        if verb in ("allow", "deny"):
            entry["action"] = "deny" if entry.get("action") == "deny" else verb
        elif verb == "require_confirm":
            entry["confirm"] = True
        elif verb in ("quota", "rate_limit"):
            entry.setdefault("limits", []).append(_limit(verb, terms))
        else:
            keys = "path", "op", "value", "optional"
            written = {"conditions": [dict(zip(keys, c, strict=True)) for c in terms]}
            if verb == "require_approval":
                entry["approval"] = written
            else:
                entry.setdefault(verb, []).append(written)
    return Guard.from_dict(policy, **options)


def in_code(default, rules, **options):
    guard = Guard(default=default, **options)
    for target, verb, terms in rules:
        _apply(guard.tools(target) if target else guard.all_tools, verb, terms)
    return guard


def in_decorators(default, rules, tools, **options):
    """The guard, and a function for each of the tools, which carries the rules on its name."""
    guard = in_code(default, [rule for rule in rules if rule[0] not in tools], **options)
    handlers = {}
    for tool in tools:

        async def handler(**arguments): ...

        handlers[tool] = guard.protect(tool)(handler)
        for _, verb, terms in (rule for rule in rules if rule[0] == tool):
            handlers[tool] = _apply(guard, verb, terms)(handlers[tool])
    return guard, handlers


def _apply(verbs, verb, terms):
    if verb in ("require", "deny_if"):
        ((*condition, optional),) = terms
        return getattr(verbs, verb)(*condition, optional=optional)
    if verb in ("quota", "rate_limit"):
        shape = (terms["amount"], terms["window"]) if verb == "quota" else _bucket(terms)
        return getattr(verbs, verb)(*shape, **{key: terms[key] for key in (*FILE_KEYS, "cost")})
    return getattr(verbs, verb)()


def _bucket(terms):
    return f"{terms['amount']}/{terms['window']} seconds", terms["size"]


def _limit(verb, terms):
    limit = {key: terms[name] for name, key in FILE_KEYS.items() if terms[name] is not None}
    limit["increment_from" if isinstance(terms["cost"], str) else "increment"] = terms["cost"]
    if verb == "quota":
        return limit | {"max": terms["amount"], "window": terms["window"]}
    return limit | dict(zip(("rate", "burst"), _bucket(terms), strict=True))
