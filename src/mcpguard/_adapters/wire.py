"""A `tools/call` and a `tools/list` in their wire shape, which both SDK majors share."""

from collections.abc import Awaitable, Callable
from typing import Any

from .._conditions.paths import Schema
from .._engine.approvals import Question
from .._engine.check import Attempt
from .._engine.engine import Pipeline
from .._engine.plan import Plan
from .._engine.policy import Decorated
from .._observe.audit import outcome_of
from .._observe.log import log
from .._rules.rules import paths_of
from .._values import Decision, PolicyViolation
from .wrapping import Wrap

Json = dict[str, Any]
Send = Callable[[Json], Awaitable[Any]]

MAX_PAGES = 1_000


def dumped(message: Any) -> Json:
    if isinstance(message, dict):
        return message
    data: Json = message.model_dump(by_alias=True, mode="json", exclude_none=True)
    return data


def is_modern(version: object) -> bool:
    """Whether this protocol version has rounds in place of requests from server to client."""
    return isinstance(version, str) and version >= "2026-07-28"


async def call_tool(wrap: Wrap, attempt: Attempt, params: Json, send: Send, modern: bool) -> Any:
    """The tool's result as `send` gives it, or else our own as a dict."""
    pipeline = wrap.pipeline
    if "requestState" in params or "inputResponses" in params:
        params = await wrap.rounds.resume(attempt, params)
    try:
        refusal = await pipeline.judge(attempt)
    except Question as question:
        if asked := await wrap.rounds.ask(attempt, question):
            return asked
        refusal = await pipeline.judge(attempt)
    if refusal is None:
        if (sent := params.get("arguments")) is not None and sent is not attempt.forward:
            params = {**params, "arguments": attempt.forward}
        result = await pipeline.run(attempt, send(params), _round_outcome if modern else outcome_of)
        refusal = attempt.decision  # from a check further in, on the coerced values
        if refusal is None or refusal.allowed:
            if modern and unfinished(result):
                return await wrap.rounds.suspend(attempt, dumped(result))
            return result
    if wrap.raises or attempt.must_raise:
        raise PolicyViolation(refusal)
    return refused(refusal) | ({"resultType": "complete"} if modern else {})


def refused(decision: Decision) -> Json:
    return {
        "content": [{"type": "text", "text": decision.message}],
        "isError": True,
        "_meta": {
            "mcpguard/decision": {"code": decision.code, "retry_after": decision.retry_after}
        },
    }


def offer(
    pipeline: Pipeline, name: str, schema: Schema, handlers: tuple[Decorated, ...] = ()
) -> Schema | None:
    """The schema to list for a tool, or None if the tool is hidden."""
    plan = pipeline.policy.plan(name, handlers)
    offered = None if plan.hidden else plan.offered(schema)
    if offered is not None:
        _warn_of_missing_paths(pipeline, name, plan, offered)
    return schema if pipeline.shadow else offered


def schemas_in(listing: Json) -> dict[str, Schema]:
    """What is malformed is left out, for the SDK to complain of."""
    tools = listing.get("tools")
    return {
        tool["name"]: tool["inputSchema"]
        for tool in (tools if isinstance(tools, list) else ())
        if isinstance(tool, dict)
        and isinstance(tool.get("name"), str)
        and isinstance(tool.get("inputSchema"), dict)
    }


def filtered(
    pipeline: Pipeline, listing: Json, handlers: dict[str, tuple[Decorated, ...]] | None = None
) -> Json:
    """One page of a list. It keeps its cursor, even when nothing else is left."""
    if not isinstance(listing.get("tools"), list):
        return listing
    tools = []
    for tool in listing["tools"]:
        for name, schema in schemas_in({"tools": [tool]}).items():
            offered = offer(pipeline, name, schema, (handlers or {}).get(name, ()))
            tools += [] if offered is None else [{**tool, "inputSchema": offered}]
    if pipeline.shadow:
        return listing
    # A cache that others share must not serve this list in place of theirs, nor theirs for it.
    private = {"cacheScope": "private"} if "cacheScope" in listing else {}
    return {**listing, "tools": tools, **private}


async def find_schema(tool: str, page: Callable[[str | None], Awaitable[Any]]) -> Schema | None:
    """Turn the pages of a list, given their cursors, until the tool shows."""
    cursor: str | None = None
    seen: set[str | None] = set()
    try:
        while cursor not in seen and len(seen) < MAX_PAGES:
            seen.add(cursor)
            listing = dumped(await page(cursor))
            if (schema := schemas_in(listing).get(tool)) is not None:
                return schema
            cursor = listing.get("nextCursor")
    except Exception as error:
        log.warning("schema_unavailable", tool=tool, cause=type(error).__name__)
    return None


def unfinished(result: Any) -> bool:
    if isinstance(result, dict):
        return result.get("resultType") == "input_required"
    return getattr(result, "result_type", None) == "input_required"


def _round_outcome(result: Any) -> str | None:
    return None if unfinished(result) else outcome_of(result)


def _warn_of_missing_paths(pipeline: Pipeline, name: str, plan: Plan, schema: Schema) -> None:
    for target, rule in plan.attached:
        for path in paths_of(rule) if target == name else ():
            if (key := (name, rule.where, path)) not in pipeline.warned and not path.declared(
                schema
            ):
                pipeline.warned.add(key)
                log.warning("undeclared_path", tool=name, path=str(path), rule=rule.where)
