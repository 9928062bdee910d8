"""`redact`, in every part and shape of a result. The redactor has tests of its own."""

import asyncio
import collections
import dataclasses
import json
import logging
import traceback

import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mcp import types

import peers
from calls import Broken, code_of, giving, protocol_error, raising, text_result
from endings import SECRET, ToolError
from mcpguard import Guard, PolicyViolation
from support import MCP2, needs_mcp2

GONE = "[redacted]"


@pytest.fixture
def guard(events):
    guard = Guard(audit=events.append)
    guard.tools("act").redact([r"FAKE-\d+"], keys=["pin"])
    return guard


def answering(results):
    """A server whose tool gives the last of these, which is in its shape on the wire."""
    tool = types.Tool.model_validate({"name": "act", "inputSchema": {"type": "object"}})

    async def on_list(*_):
        return types.ListToolsResult(tools=[tool])

    async def on_call(*_):
        return types.CallToolResult.model_validate(results[-1])

    if MCP2:
        return peers.LowLevelServer("s", on_list_tools=on_list, on_call_tool=on_call)
    server = peers.LowLevelServer("s")
    server.list_tools()(lambda: on_list())
    server.call_tool()(on_call)
    return server


def everywhere(secret):
    link = {"type": "resource_link", "name": secret, "uri": "file:///a", "size": 1}
    note = {"type": "resource", "resource": {"uri": "file:///a", "text": f"a {secret}"}}
    image = {"type": "image", "data": "FAKE-1==", "mimeType": "image/png", "_meta": {"a": secret}}
    return {
        "content": [{"type": "text", "text": f'{{"a": 42.0, "b": "{secret}"}}'}, link, note, image],
        "structuredContent": {"a": 42.0, "b": [{"c": secret}], "d": None},
        "isError": True,
        "_meta": {"trace": secret},
    }


@peers.each_side
@peers.each_era
async def test_all_else_is_kept(guard, side, era):
    results = [everywhere(SECRET)]
    async with peers.connect(answering([everywhere(GONE)]), era) as peer:
        expected = await peer.call("act")
    async with peers.guarded(guard, answering(results), side, era) as peer:
        assert json.dumps(await peer.call("act")) == json.dumps(expected)


async def test_the_protocols_own_words_are_no_data():
    guard = Guard()
    guard.tools("act").redact([r"te?xt|\d|user"], keys=["content", "text", "type", "isError"])
    block = {"type": "text", "text": "a", "annotations": {"audience": ["user"], "priority": 1}}
    result = {"content": [block], "isError": False}
    assert await guard.call("act", {}, giving(result)) is result


def escaped(text):
    return "".join(f"\\u{ord(character):04x}" for character in text)


words = st.text('ab "\\\n{[:é', max_size=4)
leaves = st.one_of(
    st.builds("{} {} {}".format, words, st.just(SECRET), words),
    st.just(f'{{"a": "{escaped(SECRET)}"}}'),
    st.just({SECRET: 1}),
    st.just({"PIN": {"is": 4711}}),
    st.just({"db_password": "4711"}),
)
hiding = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.builds(lambda value, word: [word, value], inner, words),
        st.builds(lambda value, word: {word: value}, inner, words),
        st.builds(json.dumps, inner, ensure_ascii=st.booleans()),
    ),
    max_leaves=4,
)


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def block_with(**members):
    return {"content": [{"type": "text", "text": "", **members}]}


PARTS = [
    lambda value: text_result("a", as_text(value)),
    lambda value: text_result(as_text(value), isError=True),
    lambda value: text_result(structuredContent={"a": value}),
    lambda value: text_result(_meta={"a": value}),
    lambda value: block_with(_meta={"a": value}),
    lambda value: {
        "content": [{"type": "resource", "resource": {"uri": "a:b", "text": as_text(value)}}]
    },
]


async def shown_on(way, guard, part, value):
    if way in ("client", "server"):
        async with peers.guarded(guard, answering([part(value)]), way) as peer:
            return json.dumps(await peer.call("act"))
    run = {
        "value": giving(value),
        "dict": giving(part(value)),
        "unknown field": giving(block_with(more=value)),
        "model": giving(types.CallToolResult.model_validate(part(value))),
        "error": raising(Broken(as_text(value))),
    }[way]
    try:
        return repr(await guard.call("act", {}, run))
    except Broken as error:
        return "".join(traceback.format_exception_only(error)) + repr(error)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["client", "server", "value", "dict", "unknown field", "model", "error"]),
    st.sampled_from(PARTS),
    hiding,
)
def test_a_secret_is_never_found(caplog, way, part, value):
    caplog.set_level(logging.DEBUG, "mcpguard")
    events = []
    guard = Guard(audit=events.append)
    guard.tools("act").redact([r"FAKE-\d+"], keys=["pin"])
    shown = asyncio.run(shown_on(way, guard, part, value))
    assert GONE in shown
    for field in "id", "time", "duration_ms", "policy":
        del events[0][field]
    for seen in shown, str(events), caplog.text:
        assert "4711" not in seen
        assert "u0034u0037u0031u0031" not in seen.replace("\\", "")


class Login(pydantic.BaseModel, frozen=True):
    user: str
    password: str = pydantic.Field(alias="Password")


@dataclasses.dataclass
class Card:
    pin: int


class Revealing(pydantic.BaseModel):
    @pydantic.computed_field
    def key(self) -> str:
        return SECRET


Pair = collections.namedtuple("Pair", "name value")


def block(text):
    return types.TextContent(type="text", text=text)


@pytest.mark.parametrize(
    "make",
    [
        lambda secret: {1: (secret, {secret}), "n": 1.0},
        lambda secret: [Login(user="ann", Password=secret)],
        lambda secret: Pair("a", secret),
        lambda secret: collections.OrderedDict(a=secret),
        lambda secret: secret.encode(),
        block,
        lambda secret: [block("a"), block(secret)],
        lambda secret: ([block("a")], {"a": secret}),
        lambda secret: ["a", block(secret)],
    ],
)
async def test_a_value_keeps_its_types_and_is_not_changed_in_place(guard, make):
    value = make(SECRET)
    assert repr(await guard.call("act", {}, giving(value))) == repr(make(GONE))
    assert value == make(SECRET)


async def test_a_value_without_a_secret_is_handed_on_itself(guard):
    value = [Login(user="ann", Password="")]
    assert await guard.call("act", {}, giving(value)) is value


@pytest.mark.parametrize("value", [Card(1234), Revealing()])
async def test_a_value_that_cannot_do_without_its_secret_is_withheld(guard, value):
    assert await code_of(guard, run=giving(value)) == "result_withheld"


@needs_mcp2
async def test_fastmcps_results(guard):
    from fastmcp import Client, FastMCP
    from fastmcp.tools import ToolResult

    server = FastMCP("s")

    @server.tool
    def act() -> ToolResult:
        return ToolResult(structured_content={"a": SECRET}, meta={"a": SECRET})

    async with Client(server) as client:
        for run in server.call_tool, client.call_tool:
            result = await guard.call("act", {}, lambda arguments: run("act"))  # noqa: B023
            assert result.structured_content == {"a": GONE}
            assert SECRET not in repr(result)


@pytest.mark.parametrize("way", ["client", "server", "decorator"])
async def test_a_result_that_would_break_its_schema_is_withheld(guard, events, way):
    async def act(name: str) -> dict[str, int]:
        return {name: 1234}

    server = peers.Server("s")
    server.add_tool(guard.protect()(act) if way == "decorator" else act)
    async with peers.guarded(guard, server, way) as peer:
        assert "output schema" in peers.text(await peer.call("act", name="pin"))
        assert (await peer.call("act", name=SECRET))["structuredContent"] == {GONE: 1234}
    assert [event["code"] for event in events] == ["result_withheld", "allowed"]


def noted():
    error = Broken()
    error.add_note(SECRET)
    return error


def caused():
    error = Broken()
    error.__context__ = Broken()
    error.__context__.__cause__ = KeyError(SECRET)
    return error


def in_a_protocol_error():
    error = protocol_error()
    error.error.data = {"key": SECRET}
    return error


@pytest.mark.parametrize(
    "make",
    [
        lambda: KeyError(SECRET),
        lambda: Broken(1, {"pin": 4711}, object()),
        lambda: Broken(ValueError(SECRET)),
        lambda: FileNotFoundError(2, "No such file", SECRET),
        lambda: ExceptionGroup("two", [Broken(), Broken(SECRET)]),
        noted,
        caused,
        in_a_protocol_error,
    ],
)
async def test_an_error_is_raised_again_without_it(guard, make):
    error = make()
    with pytest.raises(type(error)) as raised:
        await guard.call("act", {}, raising(error))
    assert raised.value is error
    assert "4711" not in "".join([*traceback.format_exception(error), repr(vars(error))])


async def test_an_error_that_cannot_be_changed_is_withheld(guard):
    async def run(arguments):
        pydantic.TypeAdapter(int).validate_python(SECRET)

    with pytest.raises(PolicyViolation) as raised:
        await guard.call("act", {}, run)
    assert raised.value.decision.code == "result_withheld"
    assert "4711" not in "".join(traceback.format_exception(raised.value))


@needs_mcp2
@peers.each_side
@peers.each_era
async def test_an_error_of_the_protocol(guard, side, era):
    from mcp import MCPError

    async def run(name, arguments):
        raise MCPError(-32000, f"no {SECRET}", {"pin": 1})

    async with peers.guarded(guard, peers.lowlevel_server([["act"]], run), side, era) as peer:
        with pytest.raises(MCPError) as raised:
            await peer.call("act")
    assert peers.wire(raised.value.error) == {
        "code": -32000,
        "message": f"no {GONE}",
        "data": {"pin": GONE},
    }


@needs_mcp2
@peers.each_side
async def test_the_state_between_rounds_is_left_alone(guard, side):
    server = peers.Server("s")

    @server.tool()
    async def act(context: peers.Context) -> str | types.InputRequiredResult:
        if context.request_state is None:
            return types.InputRequiredResult(request_state=SECRET, _meta={"a": SECRET})
        return f"{context.request_state} is {context.request_state == SECRET}"

    async with peers.guarded(guard, server, side) as peer:
        first = await peer.round("act", {})
        assert first["_meta"]["a"] == GONE
        assert peers.text(await peer.round("act", {}, first["requestState"])) == f"{GONE} is True"


async def test_a_tool_that_calls_another_gets_no_secret_either(guard):
    server = peers.Server("s")

    @server.tool()
    async def act() -> str:
        raise ToolError(SECRET)

    @server.tool()
    async def outer() -> str:
        return str(await server.call_tool("act", {}))

    async with peers.connect(guard.wrap(server)) as peer:
        assert GONE in peers.text(await peer.call("outer"))
