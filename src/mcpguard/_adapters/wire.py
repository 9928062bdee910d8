"""Takes a call that comes as a request through the engine, and answers with the verdict. Wrapped
clients, wrapped servers and the gateway all come this way."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from .._engine.check import Check, End, Ending, EndStep
from .._engine.engine import Refused
from .._engine.route import AskNextRound
from .._observe.audit import outcome_of
from .._refusal import Refusal
from .._rules.approval import unreachable
from .._rules.results import fields_of
from .._values import DECISION_KEY, Decision, Outcome, PolicyViolation
from .protocol import CAPABILITIES, Json, WireRequest, dumped
from .wrapping import Wrap

Send = Callable[[Json], Awaitable[Any]]
"""Passes a request's params on, and gives the result as a dict or as the SDK's model."""

_TASKS = "io.modelcontextprotocol/tasks"


async def call(
    wrap: Wrap,
    request: WireRequest,
    send: Callable[[Json, Check], Awaitable[Any]],
    error: Callable[[Decision], Exception] | None = None,
) -> Any:
    """Return the tool's result as `send` gives it, or else the guard's own as a dict. Where a
    result has no room for a refusal, `error` makes the exception to raise."""
    engine = wrap.engine
    request.on_wire = True
    if request.modern:
        request.outcome_of = _outcome_of_round
    if request.params.get("task") is not None:  # before 2026-07-28, the client asks for a task
        request.route = dataclasses.replace(request.route, sees_end=False)
    if "requestState" in request.params or "inputResponses" in request.params:
        await wrap.rounds.resume(request)
    admitted: list[tuple[Check, float]] = []

    def run(check: Check) -> Awaitable[Any]:
        admitted.append((check, engine.charger.now() if request.modern else 0))
        params = request.params
        if check.is_copied and params.get("arguments") is not None:
            params = {**params, "arguments": check.forward()}
        if check.call.needs_end:
            check.call.add_end_step(_NO_TASK, _NO_TASK)
            params = params if engine.shadow else _without_tasks(params)
        return send(params, check)

    try:
        try:
            result = await engine.call(request, run)
        except AskNextRound as asking:
            if (question := await wrap.rounds.ask(request, asking.question)) is not None:
                return question
            request.refuse(unreachable(None))
            result = await engine.call(request, run)
    except Refused as refused:
        decision = refused.decision
    else:
        if request.modern and _asks_for_input(result) and request.has_tickets:
            return await wrap.rounds.suspend(request, *admitted[0], dumped(result))
        return result
    if wrap.raises:
        raise PolicyViolation(decision)
    if error is not None:
        raise error(decision)
    result = refusal_result(decision)
    return {**result, "resultType": "complete"} if request.modern else result


def verdict_of(decision: Decision) -> Json:
    verdict: Json = {"code": decision.code, "retry_after": decision.retry_after}
    if decision.started:
        verdict["started"] = True
    return verdict


def refusal_result(decision: Decision) -> Json:
    content = [{"type": "text", "text": decision.message}]
    return {"content": content, "isError": True, "_meta": {DECISION_KEY: verdict_of(decision)}}


def _asks_for_input(result: object) -> bool:
    if isinstance(result, dict):
        return result.get("resultType") == "input_required"
    return getattr(result, "result_type", None) == "input_required"


def _outcome_of_round(result: object) -> Outcome | None:
    return None if _asks_for_input(result) else outcome_of(result)


def _without_tasks(params: Json) -> Json:
    """Since 2026-07-28, a server may make a task of any call whose client can follow one, and the
    result would then not come back this way. So where a rule must see it, the server is not
    told."""
    try:
        meta = params["_meta"]
        capabilities = meta[CAPABILITIES]
        extensions = {**capabilities["extensions"]}
        del extensions[_TASKS]
    except (KeyError, TypeError):
        return params
    return {**params, "_meta": {**meta, CAPABILITIES: {**capabilities, "extensions": extensions}}}


def _refuse_a_task(check: Check, ending: Ending) -> None:
    """Withhold a task that the server has made all the same."""
    if ending.outcome != "ok":
        return
    fields = fields_of(ending.result, on_wire=True) or {}
    is_task = fields.get("resultType") not in (None, "complete", "input_required")
    if is_task or ("task" in fields and "content" not in fields):
        reason = "The server runs it as a task, whose result the guard would not see"
        raise Refusal("result_withheld", reason)


_NO_TASK = EndStep(End.PROTOCOL, _refuse_a_task)
