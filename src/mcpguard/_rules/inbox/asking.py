"""A call's side of the inbox: it leaves a request or joins one, and waits a while for an answer."""

import json
import math
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import anyio

from ..._conditions.arguments import SCALARS
from ..._engine.check import Check
from ..._engine.rule import Services, stable_repr
from ..._engine.steps import JudgeAgain
from ..._masking import PLAIN_PASSWORD, masked
from ..._names import Item
from ..._refusal import Refusal
from ..._stores.protocol import StorageDown, StorageFull
from ..._text import digest
from ..approval import RequireApproval, StoredApprover, declined, timed_out, unreachable
from ..limits.waiting import stopwatch
from .requests import Asked, InboxFull, Requests, Standing

PATIENCE = 45.0
"""Seconds for which a call waits. Hosts give up on it after 60."""
LONGEST_REQUEST = 86_400
MAX_SHOWN = 65_536
"""Characters of JSON."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25


@dataclass
class _Waiting:
    """How long one call has waited in the inbox, and when the request that it joined expires."""

    elapsed: Callable[[], float] | None = None
    expires: float = math.inf


class Inbox(StoredApprover):
    async def ask(
        self,
        services: Services,
        check: Check,
        rules: Sequence[RequireApproval],
        shortest: RequireApproval,
    ) -> None:
        requests, asked = Requests(services.charger.store.records()), _asked(check, rules)
        waiting = check.call.state(_Waiting)
        elapsed = waiting.elapsed = waiting.elapsed or stopwatch(services.clock)
        try:
            standing = await requests.look(asked)
            if standing.request is None and not standing.is_covered:
                if standing.now >= waiting.expires:
                    raise timed_out(shortest.where)
                standing = await requests.open(asked, shortest.timeout or LONGEST_REQUEST)
            request = standing.request
            if standing.is_covered:
                if request is not None and request.state == "pending":
                    await requests.withdraw(asked)
                # Not in `call.approved`, which would also answer any rule that matches later on.
                check.call.approved_in_advance = True
                return
            assert request is not None
            if request.state == "denied":
                raise declined(request.reason or shortest.reason, shortest.where)
            if request.state == "approved":
                # The other rules have just passed the call, so the approval is not spent in vain.
                if await requests.use_up(asked):
                    check.call.approved += (check.given,)
            else:
                waiting.expires = request.expires
                if not await _wait_for_change(requests, asked, standing, elapsed):
                    raise Refusal(
                        "approval_pending", "A person has been asked to approve it", shortest.where
                    )
        except InboxFull:
            reason = "It needs a person's approval, and too many requests are open already"
            raise Refusal("approval_unavailable", reason, shortest.where) from None
        except (StorageDown, StorageFull):
            raise unreachable(shortest.where) from None
        raise JudgeAgain


async def _wait_for_change(
    requests: Requests, asked: Asked, before: Standing, elapsed: Callable[[], float]
) -> bool:
    """Return False if the call's patience runs out first."""
    pause = _FIRST_PAUSE
    while (left := PATIENCE - elapsed()) > 0:
        await anyio.sleep(min(pause, left))
        pause = min(1.5 * pause, _LONGEST_PAUSE)
        try:
            standing = await requests.look(asked)
        except (StorageDown, StorageFull):  # the request outlasts an outage
            continue
        if standing.is_covered or _outline(standing) != _outline(before):
            return True
    return False


def _outline(standing: Standing) -> tuple[str, str] | None:
    return None if standing.request is None else (standing.request.id, standing.request.state)


def _asked(check: Check, rules: Sequence[RequireApproval]) -> Asked:
    caller, server, where = str(check.caller), check.known_server(), rules[0].where
    try:
        exact = json.dumps(check.arguments, sort_keys=True, default=_secret_value)
    except (TypeError, ValueError):
        reason = "It needs a person's approval, and its arguments cannot be shown to one"
        raise Refusal("approval_unavailable", reason, where) from None
    arguments = masked(check.arguments, PLAIN_PASSWORD)
    if len(json.dumps(arguments, ensure_ascii=False)) > MAX_SHOWN:
        reason = "It needs a person's approval, and is too large to be shown to one"
        raise Refusal("approval_unavailable", reason, where)
    name, kind = str(check.tool), []
    if isinstance(check.tool, Item):  # a lasting approval must not cover a tool of the same name
        name, kind = masked(name, PLAIN_PASSWORD), [check.tool.kind]
    return Asked(
        call_digest=digest(caller, server, check.tool, exact),
        caller=caller,
        server=server,
        tool=name,
        arguments=arguments,
        rule="; ".join(dict.fromkeys(rule.where for rule in rules)),
        rule_digests=[digest(stable_repr(rule), _terms_of_when(rule), *kind) for rule in rules],
    )


def _secret_value(value: Any) -> object:
    """pydantic's secrets all print alike. Of any other object, nobody can say what it holds."""
    if not hasattr(value, "get_secret_value"):
        raise TypeError
    return repr(value.get_secret_value())


def _terms_of_when(rule: RequireApproval) -> object:
    """What tells a rule's function from any other, in every process that has the same code.

    That is its code and the plain values that it reads. One that holds anything else could mean
    anything, and so counts as unchanged only in this process.
    """
    function = rule.when
    if function is None:
        return None
    if not isinstance(function, types.FunctionType):
        return rule.nonce
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    held += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    if not all(type(value) in SCALARS for value in held):
        return rule.nonce
    return [held, _terms_of_code(function.__code__, function.__globals__)]


def _terms_of_code(code: types.CodeType, scope: dict[str, Any]) -> list[object]:
    terms: list[object] = [code.co_code.hex(), code.co_names]
    terms += [scope[name] for name in code.co_names if type(scope.get(name, ...)) in SCALARS]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            terms.append(_terms_of_code(constant, scope))
        else:  # a set has another order in each process
            terms.append(sorted(map(repr, constant)) if type(constant) is frozenset else constant)
    return terms
