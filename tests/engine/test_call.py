"""`guard.call`: the whole life of a call, for those who run tools themselves."""

import contextlib

import pytest
from pydantic import BaseModel

from mcpguard import After, Caller, Guard, PolicyViolation
from peers import Server, connect


async def echo(arguments):
    return arguments


async def test_it_runs_with_what_was_judged_and_logs_the_outcome():
    events = []
    guard = Guard(audit=events.append)
    guard.tools("echo").require_confirm().quota(1, "day")
    schema = {"properties": {"n": {}}}

    assert await guard.call("echo", {"n": 1, "confirm": True}, echo, schema=schema) == {"n": 1}
    with pytest.raises(PolicyViolation) as refusal:
        await guard.call("echo", {"confirm": True}, echo, schema=schema)

    assert (refusal.value.decision.code, refusal.value.decision.started) == ("rate_limited", False)
    assert [event["outcome"] for event in events] == ["ok", "refused"]


async def test_an_error_of_run_is_raised_again():
    events, error = [], KeyError("vm")

    def fail(arguments):
        raise error

    with pytest.raises(KeyError) as raised:
        await Guard(audit=events.append).call("x", None, fail, caller="ann")
    assert raised.value is error
    assert [(event["caller"], event["outcome"]) for event in events] == [("ann", "exception")]


async def test_a_decorated_function_that_it_runs_is_the_same_call():
    events = []
    guard = Guard(audit=events.append)

    @guard.quota(1, "day")
    async def reboot(vmid: int):
        return vmid

    assert await guard.call("reboot", {"vmid": 7}, lambda arguments: reboot(**arguments)) == 7
    assert len(events) == 1
    with pytest.raises(PolicyViolation):
        await reboot(7)


@pytest.mark.parametrize("tool", [None, ["x"], "x" * 600])
async def test_a_name_that_is_none_is_refused(tool):
    with pytest.raises(PolicyViolation):
        await Guard().call(tool, {}, echo)


async def test_a_rule_by_name_leads_into_the_decorated_function_that_it_runs():
    class Spec(BaseModel):
        vmid: int

    guard = Guard()
    guard.tools("stop").deny_if("args.vmid", "eq", 105)

    @guard.protect()
    async def stop(spec: Spec):
        return spec.vmid

    def run(arguments):
        return stop(Spec(**arguments["spec"]))

    assert await guard.call("stop", {"spec": {"vmid": 200}}, run) == 200
    with pytest.raises(PolicyViolation, match="forbids"):
        await guard.call("stop", {"spec": {"vmid": 105}}, run)


@pytest.mark.parametrize("way", ["call", "authorize", "client"])
async def test_a_call_that_its_tool_makes_has_the_same_caller(way):
    events, server = [], Server("mail")
    guard = Guard(audit=events.append)
    guard.when("caller.scopes", "contains", "guest").tools("send").deny_if(After("batch", "day"))

    @server.tool()
    async def send() -> str:
        return "sent"

    async with connect(server) as client:
        guard.wrap(client.session)

        async def batch(arguments):
            if way == "client":
                await client.call("send")
            elif way == "authorize":
                await guard.authorize("send")
            else:
                with contextlib.suppress(PolicyViolation):
                    await guard.call("send", {}, echo)

        await guard.call("batch", {}, batch, caller=Caller("ann", ["guest"]))
        await guard.call("batch", {}, batch, caller=Caller("bob", ["staff"]))
    sends = [(event["caller"], event["code"]) for event in events if event["tool"] == "send"]
    assert sends == [("ann", "denied"), ("bob", "allowed")]


async def test_in_a_tool_of_a_wrapped_server_it_has_that_tools_caller():
    events, server = [], Server("mail")
    guard = Guard(audit=events.append)

    @server.tool()
    async def batch() -> str:
        return str(await guard.call("send", {}, echo))

    async with connect(guard.wrap(server, caller="ann")) as client:
        await client.call("batch")
    assert [event["caller"] for event in events] == ["ann", "ann"]
