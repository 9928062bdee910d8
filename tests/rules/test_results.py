"""How a result is read, and `check_result` and `max_result`."""

import dataclasses
import datetime
import json

import pydantic
import pytest
from mcp import types

import peers
from calls import Broken, code_of, giving, raising, text_result
from mcpguard import Guard, PolicyViolation, Refuse, Result
from support import needs_mcp1, needs_mcp2

IMAGE = {"type": "image", "data": "QUJD" * 100, "mimeType": "image/png"}
NOTE = {"type": "resource", "resource": {"uri": "file:///a", "text": "b"}}
TASKS = "io.modelcontextprotocol/tasks"


class Machine(pydantic.BaseModel):
    vm_id: int = pydantic.Field(alias="vmid")
    made: datetime.date


def model(result):
    return types.CallToolResult.model_validate(result)


async def read(run):
    guard, seen = Guard(), []
    guard.tools("act").check_result(lambda call, result: not seen.append(result))
    await code_of(guard, run=run)
    return seen


@pytest.mark.parametrize("shape", [dict, model])
@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (text_result(), Result()),
        (text_result("a", isError=True), Result(text="a", is_error=True)),
        (text_result('{"a": 1}'), Result(text='{"a": 1}', data={"a": 1})),
        (text_result("1", "[2]"), Result(text="1\n[2]", data=[1, [2]])),
        (text_result("1", "x"), Result(text="1\nx")),
        (text_result('{"result": [1]}'), Result(text='{"result": [1]}', data=[1])),
        (text_result("1", structuredContent={"a": None}), Result(text="1", data={"a": None})),
        (text_result("1", structuredContent={"result": [2]}), Result(text="1", data=[2])),
        (text_result("1", structuredContent={"result": None}), Result(text="1")),
        ({"content": [{"type": "text", "text": "a"}, IMAGE, NOTE]}, Result(text="a\nb")),
    ],
)
async def test_a_check_is_given_the_parts_of_an_mcp_result(shape, result, expected):
    assert await read(giving(shape(result))) == [expected]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, Result()),
        ("[1]", Result(text="[1]", data="[1]")),
        ((1, 2), Result(text="[1, 2]", data=[1, 2])),
        ({"content": "a"}, Result(text='{"content": "a"}', data={"content": "a"})),
        (types.TextContent(type="text", text="1"), Result(text="1", data=1)),
        (
            Machine(vmid=1, made="2026-01-02"),
            Result(
                text='{"vmid": 1, "made": "2026-01-02"}', data={"vmid": 1, "made": "2026-01-02"}
            ),
        ),
    ],
)
async def test_a_check_is_given_any_other_value_as_a_result(value, expected):
    assert await read(giving(value)) == [expected]


async def test_an_error_is_a_result_and_is_raised_again():
    assert await read(raising(Broken("no"))) == [Result(text="no", is_error=True)]


def circle():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "value",
    [object(), iter([1]), {"a": iter([1])}, circle(), {1: "a", "1": "b"}, text_result(1)],
)
@pytest.mark.parametrize("rule", ["max_result", "redact", "check_result"])
async def test_what_cannot_be_read_is_withheld(guard, rule, value):
    terms = {"max_result": [100], "redact": [], "check_result": [lambda call, result: True]}
    getattr(guard.tools("act"), rule)(*terms[rule])
    if rule == "redact" and value == text_result(1):
        assert await code_of(guard, run=giving(value)) == "ok"  # it reads numbers too
    else:
        assert await code_of(guard, run=giving(value)) == "result_withheld"


def refusing(call, result):
    raise Refuse(f"It says {result.text}")


def crashing(call, result):
    raise ValueError(result.text)


async def awaited(call, result):
    return False


@dataclasses.dataclass
class Unhashable:
    def __call__(self, call, result):
        return False


@pytest.mark.parametrize(
    ("check", "code", "words"),
    [
        (lambda call, result: False, "result_withheld", "Not for you."),
        (awaited, "result_withheld", "Not for you."),
        (Unhashable(), "result_withheld", "Not for you."),
        (refusing, "result_withheld", "It says [redacted]."),
        (crashing, "guard_error", "could not check its result"),
        (lambda call, result: 1, "guard_error", "could not check its result"),
        (lambda call, result: None, "guard_error", "could not check its result"),
    ],
)
@pytest.mark.parametrize("run", [giving("FAKE-1"), raising(Broken("FAKE-1"))])
async def test_only_true_hands_a_result_on(guard, events, caplog, run, check, code, words):
    guard.tools("act").redact([r"FAKE-\d"]).check_result(check, reason="Not for you")
    with pytest.raises(PolicyViolation) as raised:
        await guard.call("act", {}, run)
    decision = raised.value.decision
    assert (decision.code, decision.started, events[0]["code"]) == (code, True, code)
    assert words in decision.message
    assert "test_results.py" in decision.rule
    assert raised.value.__context__.__context__ is None
    assert "FAKE" not in caplog.text + decision.message


async def test_a_check_gets_the_call_as_judged_and_can_change_nothing(guard):
    def check(call, result):
        result.data["rows"].clear()
        return call.arguments == {"ids": [1]}

    async def run(arguments):
        arguments["ids"].clear()
        return {"rows": [1]}

    guard.tools("act").check_result(check).check_result(
        lambda _, result: result.data["rows"] == [1]
    )
    assert await guard.call("act", {"ids": [1]}, run) == {"rows": [1]}


async def test_the_order_is_check_redact_measure_however_they_are_written(guard):
    secret = "FAKE-" + "1" * 50
    guard.tools("act").max_result(10).redact([r"FAKE-\d+"])
    guard.tools("act").check_result(lambda call, result: result.text == secret)
    assert await guard.call("act", {}, giving(secret)) == "[redacted]"


@pytest.mark.parametrize(
    ("result", "code"),
    [
        ("é" * 20, "ok"),
        ("é" * 21, "result_too_large"),
        (text_result("é" * 20, structuredContent={"result": "é" * 20}), "ok"),
        (text_result("a", structuredContent={"a": "é" * 13}), "result_too_large"),
        (text_result("a" * 10, "a" * 10), "result_too_large"),
        (text_result("a" * 21, isError=True), "result_too_large"),
        ({"content": [IMAGE]}, "ok"),
    ],
)
async def test_what_is_measured(guard, result, code):
    guard.tools("act").max_result(20)
    assert await code_of(guard, run=giving(result)) == code


@peers.each_side
async def test_a_large_result_of_a_tool_with_an_output_schema(guard, side):
    guard.tools("act").max_result(5000).max_result(1000)
    server = peers.Server("s")

    @server.tool()
    async def act() -> dict[str, str]:
        return {"log": "x" * 200_000}

    async with peers.guarded(guard, server, side) as peer:
        result = await peer.call("act")
    assert peers.code(result) == "result_too_large"
    assert result["_meta"]["mcpguard/decision"]["started"] is True
    assert "x" * 900 in peers.text(result)
    assert len(json.dumps(result)) < 1600


async def test_a_shadow_logs_and_alters_nothing(events):
    shadow = Guard(shadow=True, audit=events.append)
    shadow.tools("large").max_result(1)
    shadow.tools("bad").check_result(crashing)
    shadow.tools("secret").redact(["FAKE"])
    for tool in "large", "bad", "secret":
        assert await shadow.call(tool, {}, giving("FAKE")) == "FAKE"
    assert [event["code"] for event in events] == ["result_too_large", "guard_error", "allowed"]


@needs_mcp1
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@peers.each_side
async def test_a_call_as_a_task_is_refused(guard, events, side):
    guard.tools("status").redact()
    server, ran = peers.lab()
    async with peers.guarded(guard, server, side) as peer:
        with pytest.raises((PolicyViolation, pydantic.ValidationError)):
            await peer.session.experimental.call_tool_as_task("status", {})
    assert (ran, events[0]["code"]) == ([], "guard_error")


@needs_mcp2
@peers.each_side
@pytest.mark.parametrize(("heeds", "code"), [(True, "ok"), (False, "result_withheld")])
async def test_a_server_is_not_told_that_its_client_follows_tasks(guard, side, heeds, code):
    from mcp.client.extension import advertise

    async def run(name, arguments):
        return "done"

    async def making_tasks(context, call_next):
        if context.method == "tools/call":
            capabilities = context.params["_meta"]["io.modelcontextprotocol/clientCapabilities"]
            told.append(TASKS in capabilities["extensions"])
            if not heeds:
                return {"resultType": "task", "taskId": "1"}
        return await call_next(context)

    guard.tools("act").time_limit(600)
    server, told = peers.lowlevel_server([["act", "free"]], run), []
    async with peers.guarded(guard, server, side, extensions=[advertise(TASKS)]) as peer:
        server.middleware.append(making_tasks)
        assert await peer.code("act") == code
        if heeds:
            await peer.call("free")
            assert told == [False, True]
