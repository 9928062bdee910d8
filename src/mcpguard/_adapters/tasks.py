"""Keeps a result from coming by another road, as a task's does, where a rule must see it."""

import dataclasses

from .._engine.check import Check
from .._engine.ending import Ending
from .._engine.results import fields_of
from .._engine.steps import Later, LaterStep
from .._refusal import Refusal
from .protocol import CAPABILITIES
from .request import Json, Request

_TASKS = "io.modelcontextprotocol/tasks"


def as_task(request: Request) -> Request:
    """Before 2026-07-28, the client asks for a task."""
    if request.params["task"] is None:
        return request
    return dataclasses.replace(request, route=dataclasses.replace(request.route, sees_end=False))


def in_line(params: Json, check: Check) -> Json:
    """Since then, a server may make a task of any call whose client says that it can follow one.
    So the server is not told, and a task that it makes all the same is withheld."""
    check.after_tool(_NO_TASK, _NO_TASK)
    try:
        meta = params["_meta"]
        capabilities = meta[CAPABILITIES]
        extensions = {**capabilities["extensions"]}
        del extensions[_TASKS]
    except (KeyError, TypeError):
        return params
    if check.engine.shadow:
        return params
    return {**params, "_meta": {**meta, CAPABILITIES: {**capabilities, "extensions": extensions}}}


def _refuse_a_task(check: Check, ending: Ending) -> None:
    if ending.outcome != "ok":
        return
    fields = fields_of(ending.result, on_wire=True) or {}
    is_task = fields.get("resultType") not in (None, "complete", "input_required")
    if is_task or ("task" in fields and "content" not in fields):
        reason = "The server runs it as a task, whose result the guard would not see"
        raise Refusal("result_withheld", reason)


_NO_TASK = LaterStep(Later.IN_LINE, _refuse_a_task)
