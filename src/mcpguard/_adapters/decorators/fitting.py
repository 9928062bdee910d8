"""Makes a rule's paths lead into a function's parameters, or says why they cannot."""

from ..._engine.rule import Rule, renamed
from ..._rules.access import Deny
from ..._text import suggest
from ..._values import PolicyError
from .signature import Signature

_LOST_ALIAS = "names an alias or an InitVar that the handler's value does not keep"


def bound(rule: Rule, signature: Signature) -> Rule:
    """A decorator's rule. It was written for this function, so a path to nowhere is an error."""
    rule = renamed(rule, {name: (alias,) for name, alias in signature.aliases.items()})
    for path in () if signature.open_ended else rule.paths():
        if path.steps[0] not in (*signature.names, "*"):
            hint = suggest(path.steps[0], signature.names)
            raise PolicyError(f"{rule.where}: {path} names no parameter; {hint}")
        if len(path.steps) > 1 and signature.lacks(path):
            raise PolicyError(f"{rule.where}: {path} names no field; use the names in the schema")
        if signature.loses(path):
            raise PolicyError(f"{rule.where}: {path} {_LOST_ALIAS}")
    for flag in rule.flags:
        if flag not in signature.names and not flag.isidentifier():
            raise PolicyError(f"{rule.where}: the flag {flag!r} cannot be a parameter's name")
    return rule


def fitted(signature: Signature, rule: Rule) -> Rule:
    """Any rule on the function's tool. One that cannot be enforced there denies the tool."""
    if not any(rule.paths()):
        return rule
    rule = renamed(rule, signature.spellings)
    for path in rule.paths():
        if signature.loses(path):
            where = f"{rule.where}: {path} {_LOST_ALIAS}"
            return Deny(reason="A rule on this tool cannot be enforced", where=where)
    return rule
