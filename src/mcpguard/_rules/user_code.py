"""Calls a user's function for a rule. Whatever goes wrong in it refuses the call."""

import inspect
from collections.abc import Callable

from .._engine.rule import Rule
from .._observe.log import log
from .._refusal import Refusal, broken
from .._values import Call, Code, Refuse

Predicate = Callable[[Call], object]

FAILED = "A check of the arguments failed"


async def consult(predicate: Predicate, call: Call, rule: Rule) -> object:
    try:
        answer = predicate(call)
        return await answer if inspect.isawaitable(answer) else answer
    except Refuse as refuse:
        code: Code = "denied" if refuse.code == "denied" else "invalid_arguments"
        reason = str(refuse) or rule.reason or FAILED
        raise Refusal(code, reason, rule.where) from None
    except Exception:
        log.exception("guard_error", rule=rule.where)
        raise broken(rule.where) from None
