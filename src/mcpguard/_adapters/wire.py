"""A `tools/call` in its wire shape, which both SDK majors and the gateway share."""

from collections.abc import Awaitable, Callable
from typing import Any

from .._engine.approvals import Question, unreachable
from .._engine.check import Check
from .._engine.ending import Withheld
from .._engine.engine import Engine
from .._observe.audit import Outcome, outcome_of
from .._values import DECISION_KEY, Decision, PolicyViolation
from . import tasks
from .request import Json, Request
from .wrapping import Wrap

Send = Callable[[Json], Awaitable[Any]]
"""Passes a request's params on, and gives the result as a dict or as the SDK's model."""


def dumped(message: Any) -> Json:
    if isinstance(message, dict):
        return message
    data: Json = message.model_dump(by_alias=True, mode="json", exclude_none=True)
    return data


def is_modern(version: object) -> bool:
    """Whether this protocol version has rounds in place of requests from server to client."""
    return isinstance(version, str) and version >= "2026-07-28"


async def call_tool(
    wrap: Wrap,
    request: Request,
    send: Callable[[Json, Check], Awaitable[Any]],
    raises: bool = False,
) -> Any:
    """The tool's result as `send` gives it, or else our own as a dict."""
    engine = wrap.engine
    if "task" in request.params:
        request = tasks.as_task(request)
    if "requestState" in request.params or "inputResponses" in request.params:
        request = await wrap.rounds.resume(request)
    try:
        check = await _judge(engine, request)
    except Question as question:
        asked = await wrap.rounds.ask(request, question)
        if asked is not None:
            return asked
        check = await _judge(engine, request.refused(unreachable()))

    if check.admitted:
        params, forward = request.params, check.forward()
        sent = params.get("arguments")
        if sent is not None and sent is not forward:
            params = {**params, "arguments": forward}
        outcome = _round_outcome if request.modern else outcome_of
        if check.needs_end:
            params = tasks.in_line(params, check)
        try:
            result = await engine.run(check, send(params, check), outcome, on_wire=True)
        except Withheld:
            result = None
        # It may yet have been refused further in, on the values that the server made of it.
        if check.decision is None or check.decision.allowed:
            if request.modern and _unfinished(result):
                return await wrap.rounds.suspend(request, check, dumped(result))
            return result

    if raises or wrap.raises:
        raise PolicyViolation(check.refusal)
    result = refused(check.refusal)
    return {**result, "resultType": "complete"} if request.modern else result


def refused(decision: Decision) -> Json:
    verdict: Json = {"code": decision.code, "retry_after": decision.retry_after}
    if decision.started:
        verdict["started"] = True
    content = [{"type": "text", "text": decision.message}]
    return {"content": content, "isError": True, "_meta": {DECISION_KEY: verdict}}


def _judge(engine: Engine, request: Request) -> Awaitable[Check]:
    tool, arguments, caller, route = request.tool, request.arguments, request.caller, request.route
    if request.earlier is None:
        return engine.admit(tool, arguments, caller, route)
    return engine.reenter(request.earlier, tool, arguments, caller, route)


def _unfinished(result: object) -> bool:
    if isinstance(result, dict):
        return result.get("resultType") == "input_required"
    return getattr(result, "result_type", None) == "input_required"


def _round_outcome(result: object) -> Outcome | None:
    return None if _unfinished(result) else outcome_of(result)
