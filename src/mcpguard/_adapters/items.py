"""Takes a request about resources or prompts through the engine. Wrapped clients, wrapped servers
and the gateway all come this way.

Reading a resource and getting a prompt are calls. The other requests only show what there is: lists
are filtered and redacted, and to subscribe or to complete is refused for what is denied.
"""

import dataclasses
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .._conditions.facts import UNIDENTIFIED, Location
from .._conditions.uris import filled
from .._engine.check import Check
from .._engine.mistakes import Mistake
from .._engine.route import Connection, Route
from .._names import SCHEMAS, Item, Kind, arguments_of
from .._observe.log import log
from .._refusal import Refusal, unavailable
from .._values import DECISION_KEY, Decision, PolicyViolation
from . import wire
from .protocol import ITEM_CALLS, ITEM_LISTS, Json, WireRequest, arguments_in, dumped
from .wrapping import Wrap

Send = Callable[[Json, Check | None], Awaitable[Any]]
"""Passes a request's params on, and gives the result as a dict or as the SDK's model. It gets the
check that has admitted a call."""

# The specification has no code for a refusal. This one is for an unknown resource or prompt.
INVALID_PARAMS = -32602

_MAY_BE_READ_LATER = ("approval_required", "prerequisite_missing", "rate_limited")
# The protocol's own fields in a list's entry. Their names say nothing of their values, so a policy
# that hides what stands under `name` in a tool's data must not hide the name of every prompt.
_TEXT_FIELDS = ("uri", "uriTemplate", "name", "title", "description", "mimeType", "src")
_NESTED_FIELDS = ("arguments", "icons")
_NUMERIC_FIELDS = ("size", "required")
_MODEL_FIELDS = {*_TEXT_FIELDS, *_NESTED_FIELDS, "meta"}
_NO_KEYS = (
    "default: deny covers resources and prompts too; to allow them all, add "
    'resources: {"*": {}} and prompts: {"*": {}}'
)


def sdk_error(error: Json) -> Exception:
    """The error that the SDK raises in a client, and sends from a server."""
    from mcp import types
    from mcp.shared import exceptions

    kinds = vars(exceptions)
    made: Exception = (
        kinds["MCPError"](**error)
        if "MCPError" in kinds
        else kinds["McpError"](types.ErrorData(**error))
    )
    return made


@dataclass
class ItemRequests:
    """The requests of one caller on one connection."""

    wrap: Wrap
    caller: str | None
    """None if the caller could not be identified."""
    connection: Connection
    location: Location
    modern: bool = False
    error: Callable[[Json], Exception] = sdk_error
    """Makes the exception that stands for a JSON-RPC error."""

    async def answer(
        self, method: str, params: Json, send: Send, continues: Check | None = None
    ) -> Any:
        """The result as `send` gives it, or as a dict if it has been changed."""
        if method in ITEM_CALLS:
            return await self._call(ITEM_CALLS[method], params, send, continues)
        if method in ITEM_LISTS:
            return await self._list(method, await send(params, None))
        await self.admit(method, params)
        result = await send(params, None)
        if method == "completion/complete":
            return self._completions(params, result)
        return await self._skill(params, result) if method == "skills/get" else result

    async def admit(self, method: str, params: Json) -> None:
        """Raise if a request that is no call is about something that is denied."""
        policy = await self.wrap.engine.current_policy()
        if method == "completion/complete":
            item = _completed(params)
            if policy.governs(item.kind) and not self._may_complete(item):
                await self._refuse(item, unavailable(None, item.kind))
            return
        for uri in _subscribed(method, params) if policy.governs("resource") else ():
            request = self.request("resource", {"uri": uri})
            request.route = dataclasses.replace(request.route, dry_run=True)
            refusal = (await self.wrap.engine.judge(request)).call.refusal
            if refusal is not None and refusal.code not in _MAY_BE_READ_LATER:
                await self._refuse(Item("resource", request.arguments["uri"]), refusal)

    def listed_model(self, item: Item, model: Any, *, is_template: bool = False) -> Any:
        """An entry that is a model of the SDK or of FastMCP as it is listed, or else None."""
        engine = self.wrap.engine
        if engine.shadow or not engine.policy.on_all_content:
            return model if engine.shadow or self._is_allowed(item, is_template) else None
        own = model.model_dump(mode="json", include=_MODEL_FIELDS, exclude_none=True)
        entry = self._listed(item, own, is_template)
        return None if entry is None else _with_changes(model, own, entry)

    def request(self, kind: Kind, params: Json) -> WireRequest:
        key = "uri" if kind == "resource" else "name"
        name = params.get(key)
        item = Item(kind, name if isinstance(name, str) else "")
        if kind == "resource" and "arguments" in params:  # they must not be taken for the call's
            params = {member: value for member, value in params.items() if member != "arguments"}
        route = Route(self.connection, self.location, self.wrap.server, SCHEMAS[kind])
        arguments = arguments_of(item, arguments_in(params))
        request = WireRequest(
            item, arguments, self.caller or UNIDENTIFIED, route, params=params, modern=self.modern
        )
        if not isinstance(name, str) and self.wrap.engine.policy.governs(kind):
            request.refuse(Refusal("denied", f"The request's '{key}' must be a string"))
        return request

    async def _call(self, kind: Kind, params: Json, send: Send, continues: Check | None) -> Any:
        engine = self.wrap.engine
        is_governed = (await engine.current_policy()).governs(kind)
        request = self.request(kind, params)
        request.continues = continues
        request.has_tickets = is_governed  # or there is nothing that a later round could pay twice
        results: list[tuple[Any, Json]] = []

        async def sending(params: Json, check: Check) -> Json:
            result = await send(params, check)
            results.append((result, _as_tool_result(kind, dumped(result))))
            return results[0][1]

        left = await wire.call(self.wrap, request, sending, self._error)
        if not results:  # it asks for approval
            return left
        own, as_read = results[0]
        result = own if left is as_read else _from_tool_result(kind, left, dumped(own))
        return _not_shared(result) if is_governed and not engine.shadow else result

    async def _list(self, method: str, result: Any) -> Any:
        kind, key, field = ITEM_LISTS[method]
        engine = self.wrap.engine
        if engine.shadow or not (await engine.current_policy()).governs(kind):
            return result
        # Some clients would take `Resources`, which no rule has seen, for the list.
        page = {k: v for k, v in dumped(result).items() if k == key or k.lower() != key.lower()}
        if key in page:
            page[key] = [
                listed
                for entry in (page[key] if isinstance(page[key], list) else ())
                if isinstance(entry, dict) and isinstance(name := entry.get(field), str)
                if (listed := self._listed(Item(kind, name), entry, field == "uriTemplate"))
            ]
        return _not_shared(page)

    def _listed(self, item: Item, entry: Json, is_template: bool) -> Json | None:
        """The entry without its secrets, or None to leave it out. One whose URI or name holds a
        secret is left out, since nobody could ask for it by what would remain."""
        if not self._is_allowed(item, is_template) or self._holds_a_secret(item.name):
            return None
        return self._redacted_entry(entry)

    async def _skill(self, params: Json, result: Any) -> Any:
        """The answer to `skills/get` holds an entry like those of the list of skills."""
        engine, own = self.wrap.engine, dumped(result)
        if engine.shadow or not engine.policy.on_all_content or "skill" not in own:
            return result
        skill = self._redacted_entry(_part(own, "skill"))
        if skill is None:
            await self._refuse(
                Item("resource", str(params.get("uri"))), unavailable(None, "resource")
            )
        return {**own, "skill": skill}

    def _redacted_entry(self, entry: Json) -> Json | None:
        """None if it cannot be redacted."""
        if not self.wrap.engine.policy.on_all_content:
            return entry
        try:
            return self._redacted_fields(entry)
        except Exception as error:  # only its type is logged, since it may quote the text
            log.error("guard_error", rule="list", cause=type(error).__name__)
            return None

    def _redacted_fields(self, entry: Json) -> Json:
        fields, others = {}, {}
        for key, value in entry.items():
            if key in _TEXT_FIELDS:
                fields[key] = self._redacted(value)
            elif key in _NESTED_FIELDS and isinstance(value, list):
                fields[key] = [self._redacted_fields(each) for each in value]
            elif key in _NUMERIC_FIELDS and isinstance(value, int):
                fields[key] = value
            else:
                others[key] = value
        return {**fields, **self._redacted(others)}

    def _redacted(self, data: Any) -> Any:
        for rule in self.wrap.engine.policy.on_all_content:
            data = rule.rewritten(data)
        return data

    def _holds_a_secret(self, data: object) -> bool:
        try:
            return self._redacted(data) is not data
        except Exception as error:
            log.error("guard_error", rule="list", cause=type(error).__name__)
            return True

    def _completions(self, params: Json, result: Any) -> Any:
        """Leave out the values that hold a secret or would lead to a denied URI."""
        item, engine = _completed(params), self.wrap.engine
        if engine.shadow or not engine.policy.governs(item.kind):
            return result
        completion = _part(dumped(result), "completion")
        values, variable = completion.get("values"), str(_part(params, "argument").get("name"))
        kept = [
            value
            for value in (values if isinstance(values, list) else ())
            if not self._holds_a_secret({variable: value})
            if item.kind == "prompt"
            or self._may_complete(Item("resource", filled(item.name, {variable: str(value)})))
        ]
        if kept == values:
            return result
        rest = {key: value for key, value in completion.items() if key != "total"}
        return {**dumped(result), "completion": {**rest, "values": kept}}

    def _may_complete(self, item: Item) -> bool:
        return self._is_allowed(item, item.kind == "resource" and "{" in item.name)

    def _is_allowed(self, item: Item, is_template: bool) -> bool:
        policy = self.wrap.engine.policy
        for each in policy.examples(item.name) if is_template else [item]:
            if policy.lists(each, self.caller, self.wrap.server, self.location):
                return True
        self._note_withheld()
        return False

    async def _refuse(self, item: Item, refusal: Refusal) -> None:
        """Refuse by way of the engine, which logs it and applies shadow mode."""
        request = self.request(item.kind, {"uri": item.name, "name": item.name})
        request.refuse(refusal)
        decision = await self.wrap.engine.authorize(request)
        if not decision.allowed:
            raise PolicyViolation(decision) if self.wrap.raises else self._error(decision)

    def _error(self, decision: Decision) -> Exception:
        if decision.rule == "default":
            self._note_withheld()
        data = {DECISION_KEY: wire.verdict_of(decision)}
        return self.error({"code": INVALID_PARAMS, "message": decision.message, "data": data})

    def _note_withheld(self) -> None:
        """A policy from before resources were covered would otherwise lose them without a word."""
        engine = self.wrap.engine
        if engine.policy.item_default == "deny" and not engine.policy.mentions_items:
            engine.services.mistakes.report(Mistake("resources_withheld", "default", _NO_KEYS, {}))


def _part(message: Json, key: str) -> Json:
    found = message.get(key)
    return found if isinstance(found, dict) else {}


def _with_changes(model: Any, own: Json, redacted: Json) -> Any:
    """A copy of the model with the fields that redaction has changed, or the model if none has."""
    changes = {key: value for key, value in redacted.items() if value != own.get(key)}
    for key in changes.keys() & _NESTED_FIELDS:
        nested = zip(getattr(model, key), own[key], redacted[key], strict=True)
        changes[key] = [_with_changes(*each) for each in nested]
    return model.model_copy(update=changes) if changes else model


def _subscribed(method: str, params: Json) -> Iterator[object]:
    if method != "subscriptions/listen":
        yield params.get("uri")
    elif (uris := _part(params, "notifications").get("resourceSubscriptions")) is not None:
        yield from uris if isinstance(uris, list) else [None]


def _completed(params: Json) -> Item:
    """The prompt that is to be completed, or the template with the values chosen so far."""
    reference = _part(params, "ref")
    if reference.get("type") == "ref/prompt":
        return Item("prompt", str(reference.get("name")))
    variable = _part(params, "argument").get("name")
    chosen = _part(_part(params, "context"), "arguments")
    values = {name: str(value) for name, value in chosen.items() if name != variable}
    return Item("resource", filled(str(reference.get("uri")), values))


def _not_shared(result: Any) -> Any:
    """A cache that others share must not hand them what only this caller may have."""
    fields = dumped(result)
    is_public = fields.get("cacheScope", "private") != "private"
    return {**fields, "cacheScope": "private"} if is_public else result


def _as_tool_result(kind: Kind, result: Json) -> Json:
    """The same content in the shape of a tool's result, which is what rules read."""
    key = "contents" if kind == "resource" else "messages"
    entries = result.get(key, [])
    is_ambiguous = any(name != key and name.casefold() in (key, "content") for name in result)
    if is_ambiguous or not isinstance(entries, list) or not all(type(e) is dict for e in entries):
        return {**result, "content": False}  # a rule that reads this withholds it
    if kind == "resource":
        blocks = [{"type": "resource", "resource": entry} for entry in entries]
        return {**result, key: None, "content": blocks}
    rest = [{**entry, "content": None} for entry in entries]
    return {**result, key: rest, "content": [entry.get("content") for entry in entries]}


def _from_tool_result(kind: Kind, changed: Json, own: Json) -> Json:
    key = "contents" if kind == "resource" else "messages"
    result = {name: value for name, value in changed.items() if name in own}
    if changed["content"] is False:  # so only a ticket has been added
        return {**own, "requestState": changed["requestState"]}
    if key in own and kind == "resource":
        result[key] = [block["resource"] for block in changed["content"]]
    elif key in own:
        pairs = zip(changed[key], changed["content"], strict=True)
        result[key] = [{**message, "content": block} for message, block in pairs]
    if "requestState" in changed:
        result["requestState"] = changed["requestState"]
    return result
