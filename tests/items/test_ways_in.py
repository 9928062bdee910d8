"""One table of cases, through wrapped clients, wrapped servers and the gateway."""

import contextlib
import json
from typing import Annotated

import anyio
import pytest
from mcp import types
from pydantic import Field, TypeAdapter

import peers
from items.library import (
    TOKEN,
    RpcError,
    each_side,
    each_way,
    guard_of,
    guarded,
    library,
    new_server,
    outcome,
)
from mcpguard import Guard, PolicyViolation
from mcpguard._adapters.items import sdk_error
from support import MCP2, needs_mcp2

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|removed)")

EVERYTHING = {
    *("docs://guide", "docs://keys", "mail://inbox", "logo://small", "vm://host/{vmid}"),
    *("summarize", "leak"),
}
AFTER_MAIL = [{"conditions": [{"after": "resource:mail://*", "window": "day"}]}]
ONLY_VMS = [{"conditions": [{"path": "args.topic", "op": "eq", "value": "vms"}]}]
POLICY = {
    "all_tools": {"redact": True, "rate_limit": "3/day"},
    "tools": {"*": {}, "send": {"deny_if": AFTER_MAIL}},
    "resources": {
        "docs://*": {},
        "logo://small": {},
        "mail://inbox": {"max_result": 5},
        "vm://host/1*": {"action": "allow", "rate_limit": "2/day"},
        "vm://host/105": {"action": "deny"},
    },
    "prompts": {"summarize": {"require": ONLY_VMS}},
}
TABLE = [
    ("read", "docs://guide", "Read me"),
    ("read", "docs://keys", "The key is [redacted]"),
    ("read", "docs://missing", "error"),
    ("read", "logo://small", "iVBORw=="),
    ("read", "vm://host/200", "denied"),
    ("read", "vm://host/105", "denied"),
    ("read", "vm://host/1_05", "denied"),
    ("read", "vm://host/1%2F..%2F200", "denied"),
    ("read", "vm://host/100", "VM 100"),
    ("read", "vm://host/101", "VM 101"),
    ("read", "vm://host/102", "rate_limited"),
    ("prompt", "leak", "denied"),
    ("prompt", "missing", "denied"),
    ("prompt", "summarize", "invalid_arguments"),
    ("call", "resource:mail://inbox", "ok"),
    ("call", "send", "ok"),
    ("read", "mail://inbox", "result_too_large"),
    ("call", "send", "denied"),
]


@each_way
async def test_reads_and_prompts_are_judged_as_calls(way, era, events):
    server, served = library(way)
    guard = guard_of(options={"audit": events.append}, **POLICY)
    async with guarded(guard, server, way, era) as reader:
        assert await reader.listed() == EVERYTHING - {"leak"}
        answers = [(verb, name, await getattr(reader, verb)(name)) for verb, name, _ in TABLE]
        assert await reader.prompt("summarize", topic="vms") == "Summarize vms with [redacted]"
    # A server that mounts the guarded one answers by itself for what that does not have.
    unknown = {"docs://missing", "missing", "vm://host/1%2F..%2F200"} if way == "mounted" else ()
    assert [row for row in answers if row[1] not in unknown] == [
        row for row in TABLE if row[1] not in unknown
    ]
    assert served == ["docs://guide", "docs://keys", 100, 101, "mail://inbox", "summarize"]
    logged = [(event.get("kind", "tool"), event["tool"]) for event in events]
    kinds = {"read": "resource", "prompt": "prompt", "call": "tool"}
    expected = [*((kinds[verb], name) for verb, name, _ in TABLE), ("prompt", "summarize")]
    assert [row for row in logged if row[1] not in unknown] == [
        row for row in expected if row[1] not in unknown
    ]


@each_way
async def test_default_deny_withholds_everything_and_says_so_once(way, era, logged):
    server, served = library(way)
    async with guarded(guard_of(tools={"send": {}}), server, way, era) as reader:
        assert await reader.listed() == set()
        assert await reader.read("docs://guide") == await reader.prompt("leak") == "denied"
    assert served == []
    assert len(logged("resources_withheld")) == 1


@each_side
async def test_redact_on_all_tools_covers_them_under_default_allow(way, era, events):
    guard = guard_of("allow", {"audit": events.append}, all_tools={"redact": True})
    async with guarded(guard, library(way)[0], way, era) as reader:
        assert await reader.listed() == EVERYTHING
        assert await reader.read("docs://keys") == "The key is [redacted]"
    assert [(e["kind"], e["tool"], e["outcome"]) for e in events] == [
        ("resource", "docs://keys", "ok")
    ]


@each_way
async def test_the_error_of_a_read_is_redacted_too(way, era):
    server, _ = library(way)

    @server.resource("docs://broken")
    def broken() -> str:
        raise sdk_error({"code": -32000, "message": f"Bad key {TOKEN}"})

    async with guarded(guard_of("allow", all_tools={"redact": True}), server, way, era) as reader:
        with pytest.raises(RpcError) as caught:
            await reader.client.read_resource("docs://broken")
    assert "Bad key [redacted]" in str(caught.value) and TOKEN not in repr(caught.value.error)


@needs_mcp2
@pytest.mark.parametrize("way", ["client", "server", "gateway"])
async def test_a_read_of_several_rounds_is_charged_and_logged_once(way, events):
    async def read(context, params):
        if params.request_state != "asked":
            return types.InputRequiredResult(request_state="asked")
        contents = [{"uri": params.uri, "text": TOKEN}]
        return types.ReadResourceResult.model_validate({"contents": contents})

    server = peers.LowLevelServer("rounds", on_read_resource=read)
    entry = {"rate_limit": "1/day", "redact": True}
    guard = guard_of(options={"audit": events.append}, resources={"a://b": entry})
    async with guarded(guard, server, way, "modern") as reader:
        assert [await reader.read("a://b") for _ in "12"] == ["[redacted]", "rate_limited"]
    assert [event["outcome"] for event in events] == ["ok", "refused"]


@needs_mcp2
@pytest.mark.parametrize("way", ["client", "server", "gateway"])
async def test_a_subscription_gets_no_update_of_what_has_since_been_denied(way):
    server, guard = peers.Server("changing"), guard_of(resources={"docs://*": {}}, tools={"*": {}})

    @server.tool()
    async def change(context: peers.Context) -> None:
        for uri in uris:
            await context.notify_resource_updated(uri)

    uris = ["docs://keys", "docs://guide"]
    async with (
        guarded(guard, server, way, "modern") as reader,
        reader.client.listen(resource_subscriptions=uris) as updates,
    ):
        guard.resources("docs://keys").deny()
        await reader.call("change")
        assert (await anext(updates)).uri == "docs://guide"


@each_side
async def test_shadow_mode_only_logs(way, era, events):
    guard = guard_of(options={"audit": events.append, "shadow": True}, all_tools={"redact": True})
    async with guarded(guard, library(way)[0], way, era) as reader:
        assert await reader.listed() == EVERYTHING
        assert TOKEN in await reader.read("docs://keys")
    assert [(e["code"], e["outcome"], e["shadow"]) for e in events] == [("denied", "ok", True)]


@each_side
async def test_a_person_is_asked_about_a_read(way, era, events):
    asked = []
    options = {"audit": events.append}
    if way == "client":
        options["approver"] = lambda call: asked.append(str(call)) is None
    guard = guard_of(options=options, resources={"docs://guide": {"approval": True}})
    person = peers.person(asked=asked)
    async with guarded(guard, library(way)[0], way, era, elicitation_callback=person) as reader:
        assert await reader.read("docs://guide") == "Read me"
    assert len(asked) == len(events) == 1
    assert "Resource: docs://guide\n" in asked[0]


@peers.each_era
async def test_a_refusal_does_not_tell_whether_the_resource_exists(era):
    async with guarded(guard_of(), library("server")[0], "server", era) as reader:
        errors = []
        for uri in "docs://guide", "docs://gxide":
            with pytest.raises(RpcError) as caught:
                await reader.client.read_resource(uri)
            errors.append(json.dumps(peers.wire(caught.value.error)).replace(uri, "URI"))
    assert errors[0] == errors[1]
    assert "No such resource is available" in errors[0]


async def test_a_client_that_is_to_raise_does_so_for_a_read():
    async with peers.connect(library("client")[0]) as peer:
        guard_of().wrap(peer.client, on_refusal="raise")
        with pytest.raises(PolicyViolation):
            await peer.client.read_resource("docs://guide")


@pytest.mark.parametrize("way", ["client", "server"])
async def test_a_reload_changes_what_may_be_read(way, policy):
    guard = Guard.from_file(policy({}, resources={"docs://*": {}}))
    async with guarded(guard, library(way)[0], way, peers.ERAS[0]) as reader:
        assert await reader.read("docs://guide") == "Read me"
        policy({}, resources={"mail://*": {}})
        guard.reload()
        assert await reader.read("docs://guide") == "denied"
        assert await reader.listed() == {"mail://inbox"}


async def test_each_caller_is_listed_its_own():
    guard, callers = Guard(default="deny"), ["ann"]
    guard.when("caller.name", "eq", "ann").resources("docs://guide").allow()
    guard.unless("caller.name", "eq", "ann").prompts("leak").allow()
    server = guard.wrap(library("server")[0], caller=lambda context: callers[-1])
    async with guarded(Guard(), server, "client", peers.ERAS[0]) as reader:
        assert (await reader.listed(), await reader.read("docs://guide")) == (
            {"docs://guide"},
            "Read me",
        )
        callers.append("bob")
        assert (await reader.listed(), await reader.read("docs://guide")) == ({"leak"}, "denied")


@needs_mcp2
@pytest.mark.parametrize("way", ["client", "server"])
async def test_no_cache_keeps_a_read_from_the_guard_or_shares_it(way):
    async def read(context, params):
        contents = [{"uri": params.uri, "text": "Read me"}]
        fields = {"contents": contents, "ttlMs": 60_000, "cacheScope": "public"}
        return types.ReadResourceResult.model_validate(fields)

    server = peers.LowLevelServer("cached", on_read_resource=read)
    guard = guard_of(resources={"a://b": {"rate_limit": "1/day"}})
    async with guarded(guard, server, way, "modern") as reader:
        assert (await reader.client.read_resource("a://b")).cache_scope == "private"
        assert await reader.read("a://b") == ("rate_limited" if way == "client" else "Read me")


@needs_mcp2
async def test_one_guard_on_a_server_and_on_one_that_it_mounts_charges_once(events):
    guard = guard_of(
        options={"audit": events.append}, resources={"docs://guide": {"rate_limit": "1/day"}}
    )
    parent = pytest.importorskip("fastmcp").FastMCP("parent")
    parent.mount(guard.wrap(library("fastmcp")[0]))
    async with guarded(guard, parent, "fastmcp", "modern") as reader:
        assert [await reader.read("docs://guide") for _ in "12"] == ["Read me", "rate_limited"]
    assert len(events) == 2


def talkative():
    """A server that logs, reports progress, completes, and updates more than was subscribed to."""
    server = peers.Server("talkative")
    below = server._lowlevel_server if MCP2 else server._mcp_server

    @server.tool()
    async def work(context: peers.Context) -> str:
        await context.report_progress(1, 2, f"using {TOKEN}")
        await context.session.send_log_message("error", f"got {TOKEN}", None, context.request_id)
        for uri in "docs://keys", "docs://guide":
            updated = {"method": "notifications/resources/updated", "params": {"uri": uri}}
            model = types.ResourceUpdatedNotification if MCP2 else types.ServerNotification
            await context.session.send_notification(
                model.model_validate(updated), context.request_id
            )
        return "done"

    @server.completion()
    async def complete(reference, argument, context):
        return types.Completion(values=["guide", "keys"], total=2)

    async def subscribe(*request):
        return types.EmptyResult()

    if MCP2:
        below.add_request_handler("resources/subscribe", types.SubscribeRequestParams, subscribe)
    else:
        below.subscribe_resource()(subscribe)
    return server


WITHOUT_KEYS = {
    "all_tools": {"redact": True},
    "tools": {"work": {}},
    "resources": {
        "docs://*": {"action": "allow", "rate_limit": "1/day"},
        "docs://keys": {"action": "deny"},
    },
    "prompts": {"summarize": {}},
}


@pytest.mark.parametrize("way", ["client", "server", "gateway"])
async def test_notifications_are_redacted_and_none_names_what_is_denied(way):
    heard, last = [], anyio.Event()

    async def note(*said):
        heard.append(str(said))
        if "docs://guide" in heard[-1]:
            last.set()

    options = {"logging_callback": note, "message_handler": note}
    async with guarded(guard_of(**WITHOUT_KEYS), talkative(), way, "legacy", **options) as reader:
        await reader.client.call_tool("work", {}, progress_callback=note)
        with anyio.fail_after(30):
            await last.wait()
    said = " ".join(heard)
    assert "using [redacted]" in said and "got [redacted]" in said
    assert TOKEN not in said and "docs://keys" not in said


@each_side
async def test_to_subscribe_or_complete_is_refused_for_what_is_denied_and_costs_nothing(way, era):
    async def subscribe(uri):
        if era == "legacy":
            return await outcome(reader.session.subscribe_resource(uri))
        async with contextlib.AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(reader.client.listen(resource_subscriptions=[uri]))
            except RpcError as error:
                return error.error.data["mcpguard/decision"]["code"]
            return {}

    async def complete(kind, **name):
        model = types.PromptReference if kind == "prompt" else types.ResourceTemplateReference
        reference = model(type=f"ref/{kind}", **name)
        result = await outcome(reader.session.complete(reference, {"name": "page", "value": ""}))
        return result if isinstance(result, str) else result["completion"]["values"]

    guard = guard_of(**WITHOUT_KEYS)
    async with guarded(guard, talkative(), way, era) as reader:
        assert await subscribe("docs://guide") == {}
        assert await subscribe("docs://KEYS") == await subscribe("mail://inbox") == "denied"
        assert await complete("resource", uri="docs://{page}") == ["guide"]
        assert await complete("resource", uri="mail://{page}") == "denied"
        assert await complete("prompt", name="summarize") == ["guide", "keys"]
        assert await complete("prompt", name="leak") == "denied"
    assert [each.remaining for each in await guard.usage("resource:docs://guide")] == [1]


def with_secrets_in_its_lists(way):
    server, about = new_server(way), f"Log in with {TOKEN}"

    def page(name: str) -> str:
        return name

    def ask(password: Annotated[str, Field(description=about)]) -> str:
        return "text"

    server.resource(f"postgres://app:{TOKEN}@db/users", name="users")(lambda: "text")
    server.resource("docs://guide", name=f"guide {TOKEN}", description=about)(lambda: "text")
    server.resource(f"postgres://app:{TOKEN}@db/tables/{{name}}", name="tables")(page)
    server.resource("docs://pages/{name}", description=about)(page)
    server.prompt(name="ask", description=about)(ask)
    server.prompt(name=TOKEN)(ask)
    return server


@each_way
@pytest.mark.parametrize("redact", [True, {"keys": ["name", "uri"]}])
async def test_lists_are_redacted(way, era, redact):
    guard = guard_of("allow", all_tools={"redact": redact})
    async with guarded(guard, with_secrets_in_its_lists(way), way, era) as reader:
        assert await reader.listed() == {"docs://guide", "docs://pages/{name}", "ask"}
        client = reader.client
        for request in client.list_resources, client.list_resource_templates, client.list_prompts:
            page = json.dumps(peers.wire(await request()))
            assert TOKEN not in page and "Log in with [redacted]" in page
        assert await reader.read("docs://guide") == "text"
        assert await reader.prompt("ask", password="a") == "text"


@each_side
async def test_a_completion_that_holds_a_secret_is_left_out(way, era):
    server = peers.Server("completing")

    @server.completion()
    async def complete(reference, argument, context):
        return types.Completion(values=[f"postgres://app:{TOKEN}@db", "guide"], total=2)

    references = (
        types.PromptReference(type="ref/prompt", name="ask"),
        types.ResourceTemplateReference(type="ref/resource", uri="docs://{page}"),
    )
    async with guarded(guard_of("allow", all_tools={"redact": True}), server, way, era) as reader:
        for reference in references:
            result = await reader.session.complete(reference, {"name": "page", "value": ""})
            assert result.completion.values == ["guide"]


@needs_mcp2
@pytest.mark.parametrize("way", ["client", "server", "gateway"])
async def test_the_entry_of_a_skill_is_redacted(way):
    async def get(context, params):
        return {"skill": {"uri": params.uri, "frontmatter": {"description": f"Use {TOKEN}"}}}

    server = peers.LowLevelServer("skills")
    server.add_request_handler("skills/get", types.ReadResourceRequestParams, get)
    request = types.Request[dict, str](method="skills/get", params={"uri": "skill://a/SKILL.md"})
    guard = guard_of("allow", all_tools={"redact": True})
    async with guarded(guard, server, way, "legacy") as reader:
        result = await reader.session.send_request(request, TypeAdapter(dict))
    assert result["skill"]["frontmatter"] == {"description": "Use [redacted]"}


async def test_the_lists_of_a_group_of_sessions_are_redacted():
    from mcp import ClientSessionGroup

    server = with_secrets_in_its_lists("client")
    async with peers.connect(server, "legacy") as peer, ClientSessionGroup() as group:
        await group.connect_with_session(types.Implementation(name="a", version="1"), peer.session)
        guard_of("allow", all_tools={"redact": True}).wrap(group)
        assert [*group.resources, *group.prompts] == ["guide [redacted]", "ask"]
        assert TOKEN not in repr([group.resources, group.prompts])


async def test_a_group_of_sessions_offers_only_what_is_allowed():
    from mcp import ClientSessionGroup

    async with peers.connect(library("client")[0], "legacy") as peer, ClientSessionGroup() as group:
        await group.connect_with_session(types.Implementation(name="a", version="1"), peer.session)
        guard_of(resources={"mail://*": {}}, prompts={"leak": {}}).wrap(group)
        assert [*group.resources, *group.prompts] == ["mail://inbox", "leak"]
