"""Writes the rules of `naive.py` in each of the three forms. Each gives a guard."""

from mcpguard import After, Guard

FILE_KEYS = {
    "scope": "scope",
    "counter": "counter",
    "default_cost": "increment_default",
    "per": "per",
}


def in_file(default, rules, **options):
    """Each rule with a section gets one of its own, in the order of the rules."""
    policy = {"version": "1", "default": default, "timezone": "UTC", "sections": []}
    for rule in rules:
        block = policy
        if rule.section is not None:
            block = _section(rule.section)
            policy["sections"].append(block)
        _write(block, rule)
    return Guard.from_dict(policy, **options)


def in_code(default, rules, **options):
    guard = Guard(default=default, timezone="UTC", **options)
    for rule in rules:
        section = _narrowed(guard, rule.section)
        _apply(section.tools(rule.target) if rule.target else section.all_tools, rule)
    return guard


def in_decorators(default, rules, tools, **options):
    """The guard, and a function for each of the tools, which carries the rules on its name."""
    guard = in_code(default, [rule for rule in rules if rule.target not in tools], **options)
    handlers = {}
    for tool in tools:

        async def handler(**arguments): ...

        handlers[tool] = guard.protect(tool)(handler)
        for rule in (rule for rule in rules if rule.target == tool):
            handlers[tool] = _apply(_narrowed(guard, rule.section), rule)(handlers[tool])
    return guard, handlers


def _section(section):
    when = [_condition(condition) for condition in section.when]
    unless = [_conditions(exemption) for exemption in section.unless]
    return {key: items for key, items in (("when", when), ("unless", unless)) if items}


def _conditions(conditions):
    return {"conditions": [_condition(condition) for condition in conditions]}


def _condition(condition):
    written = condition._asdict()
    if "paths" in written:
        written["path"] = written.pop("paths")
    return {key: value for key, value in written.items() if value is not None}


def _arguments(condition):
    written = _condition(condition)
    return {"path": After(**written)} if "after" in written else written


def _write(block, rule):
    target, verb, terms, _ = rule
    if verb == "hide":
        block.setdefault("hide", []).append(target or "*")
        return
    holder, key = (block.setdefault("tools", {}), target) if target else (block, "all_tools")
    entry = holder.setdefault(key, {})
    if verb in ("allow", "deny"):
        entry["action"] = "deny" if entry.get("action") == "deny" else verb
    elif verb == "require_confirm":
        entry["confirm"] = True
    elif verb in ("quota", "rate_limit"):
        entry.setdefault("limits", []).append(_limit(verb, terms))
    elif verb == "require_approval":
        entry["approval"] = _conditions(terms)
    else:
        entry.setdefault(verb, []).append(_conditions(terms))


def _narrowed(guard, section):
    """In code, an exemption is one condition."""
    narrowed = guard
    for condition in section.when if section else ():
        narrowed = narrowed.when(**_arguments(condition))
    for (condition,) in section.unless if section else ():
        narrowed = narrowed.unless(**_arguments(condition))
    return narrowed


def _apply(verbs, rule):
    _, verb, terms, _ = rule
    if verb in ("require", "deny_if"):
        (condition,) = terms
        return getattr(verbs, verb)(**_arguments(condition))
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
