"""History on every way in, and for a call that the guard sees more than once."""

import pytest
from mcp import types

import peers
import ways
from mcpguard import After, Guard, PolicyError
from peers import Server, connect, each_era, each_side, guarded, person, text
from rules.history.calls import MISSING, REFUNDED, SNAPSHOT, call
from support import needs_mcp2

SCHEMA = {"type": "object", "properties": {"vmid": {}, "order": {}}}
FORM = {"mode": "form", "message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
ASKING = {"inputRequests": {"q": {"method": "elicitation/create", "params": FORM}}}
SELF = {
    "call": After("act", "day"),
    "argument": After("act", "day", same="args.n"),
    "result": After("act", "day", same="args.n", same_from="result"),
}
each_self = pytest.mark.parametrize("itself", SELF.values(), ids=SELF)


@ways.each_way
async def test_history_is_written_and_read_on_every_way_in(way):
    guard = Guard()
    guard.tools("delete").require(SNAPSHOT)
    guard.tools("refund").deny_if(REFUNDED)
    async with way(guard, ["snapshot", "delete", "refund"], SCHEMA) as send:
        await send("snapshot", {"vmid": 1})
        deletes = [await send("delete", {"vmid": vmid}) for vmid in (1, 2)]
        refunds = [await send("refund", {"order": order}) for order in (1, 1, 2)]
    seen = MISSING if way is ways.authorize else "allowed"
    assert [code for code, _ in deletes] == [seen, MISSING]
    assert [code for code, _ in refunds] == ["allowed", "denied", "allowed"]


@each_side
@each_era
async def test_results_and_failures_on_the_wire(side, era):
    guard, server = Guard(), Server("s")

    @server.tool()
    async def create(fail: bool = False) -> list[int]:
        if fail:
            raise ValueError("[3]")
        return [1, 2]

    @server.tool()
    async def delete(vmid: int) -> None: ...

    guard.tools("delete").require(After("create", "day", same="args.vmid", same_from="result.*"))
    async with guarded(guard, server, side, era) as peer:
        assert [await peer.code("create", fail=fail) for fail in (True, False)] == ["error", "ok"]
        assert [await peer.code("delete", vmid=n) for n in (1, 2, 3)] == ["ok", "ok", MISSING]


@pytest.mark.parametrize(
    ("scope", "codes"),
    [("session", ["ok", "ok"]), ("caller", ["denied", "ok"]), ("global", ["denied", "denied"])],
)
async def test_the_scope_decides_whose_calls_count(scope, codes):
    guard, (server, _) = Guard(), peers.lab()
    guard.tools("reboot").deny_if(After("status", "day", scope=scope))
    async with connect(server) as first, connect(server) as second, connect(server) as other:
        for peer, caller in (first, "ann"), (second, "ann"), (other, "bob"):
            guard.wrap(peer.client, caller=caller)
        await first.call("status")
        assert [await p.code("reboot", vmid=1) for p in (first, second, other)] == [
            "denied",
            *codes,
        ]


async def test_one_guard_tells_its_servers_apart():
    guard, (server, _) = Guard(), peers.lab()
    guard.tools("reboot").deny_if(After("status", "day", server="web"))
    async with connect(server) as web, connect(server) as files:
        with pytest.raises(PolicyError, match=r"test_ways_in.py:\d+.*give server="):
            guard.wrap(web.client)
        guard.wrap(web.client, server="web")
        guard.wrap(files.client, server="files")
        for reader, code in (files, "ok"), (web, "denied"):
            await reader.call("status")
            assert await files.code("reboot", vmid=1) == code


async def test_a_protected_function_is_remembered_under_both_its_names():
    guard, (server, _) = Guard(), peers.lab()
    guard.tools("reboot").deny_if(After("read", "day"))
    guard.tools("destroy").deny_if(After("get_mail", "day"))

    @server.tool()
    @guard.protect("read")
    async def get_mail() -> None: ...

    async with connect(guard.wrap(server)) as peer:
        await peer.call("get_mail")
        assert [await peer.code(tool, vmid=1) for tool in ("reboot", "destroy")] == ["denied"] * 2


@each_self
async def test_a_call_that_is_judged_three_times_is_one_call(make, itself):
    asked, server = [], Server("s")
    guard = make(approver=lambda call: asked.append(call) or True)

    @server.tool()
    @guard.require_approval(itself)
    async def act(n: int) -> int:
        return n

    async with connect(guard.wrap(server)) as peer:
        for times in 0, 1, 2:
            assert (await peer.code("act", n="1"), len(asked)) == ("ok", times)


async def test_a_tool_that_calls_itself_is_its_own_history():
    guard = Guard()

    @guard.deny_if(After("act", "day"))
    async def act():
        return await call(guard, "act")

    assert await act() == "denied"


def in_rounds(rounds=3):
    async def act(context, params):
        if (done := int(params.request_state or 0) + 1) < rounds:
            return types.InputRequiredResult.model_validate({**ASKING, "requestState": str(done)})
        said = types.TextContent(type="text", text=str(params.arguments["n"]))
        return types.CallToolResult(content=[said])

    async def listing(context, params):
        return types.ListToolsResult(tools=[])

    return peers.LowLevelServer("s", on_call_tool=act, on_list_tools=listing)


@needs_mcp2
@each_side
@each_self
async def test_a_later_round_does_not_take_the_first_for_history(make, side, itself):
    guard = make()
    guard.tools("act").deny_if(itself)
    async with guarded(guard, in_rounds(), side, elicitation_callback=person()) as peer:
        codes = [await peer.code("act", n=n) for n in (1, 1, 2)]
    assert codes == ["ok", "denied", "ok" if itself.same else "denied"]


@needs_mcp2
@each_self
async def test_a_later_round_still_sees_an_earlier_call_of_its_tool(make, itself):
    guard = make()
    guard.when(itself).tools("act").redact(["7"])
    async with guarded(guard, in_rounds(), "server", elicitation_callback=person()) as peer:
        assert [text(await peer.call("act", n=7)) for _ in range(3)] == ["7", *["[redacted]"] * 2]


@needs_mcp2
@each_side
async def test_only_the_last_round_permits(side):
    guard = Guard()
    guard.tools("next").require(After("act", "day", same="args.n", same_from=["args.n", "result"]))
    async with guarded(guard, in_rounds(2), side, elicitation_callback=person()) as peer:
        state = (await peer.round("act", {"n": 1}))["requestState"]
        assert await call(guard, "next", n=1) == MISSING
        await peer.round("act", {"n": 1}, state)
        assert await call(guard, "next", n=1) == "ok"


@needs_mcp2
@each_self
async def test_a_resend_does_not_take_the_first_try_for_history(itself):
    from mcp import MCPError

    guard, tries = Guard(), []

    async def act(name, arguments):
        tries.append(name)
        if len(tries) == 1:
            raise MCPError(-32020, "Header mismatch")
        return "1"

    guard.tools("act").deny_if(itself)
    async with guarded(guard, peers.lowlevel_server([["act"]], act), "client") as peer:
        with pytest.raises(MCPError):
            await peer.session.call_tool("act", {"n": 1})
        assert [await peer.code("act", n=1) for _ in range(2)] == ["ok", "denied"]


@needs_mcp2
@each_side
async def test_a_task_that_has_only_been_started_permits_nothing(side):
    async def run(name, arguments):
        return "done"

    async def making_tasks(context, call_next):
        if context.method == "tools/call":
            return {"resultType": "task", "taskId": "1"}
        return await call_next(context)

    guard, server = Guard(), peers.lowlevel_server([["snapshot"]], run)
    guard.tools("delete").require(SNAPSHOT)
    async with guarded(guard, server, side) as peer:
        server.middleware.append(making_tasks)
        assert await peer.code("snapshot", vmid=1) == "result_withheld"
    assert await call(guard, "delete", vmid=1) == MISSING


async def test_a_decorated_function_under_another_name_restricts_but_does_not_permit(make):
    guard, server = make(), Server("shop")
    guard.tools("close").require(REFUNDED)

    @server.tool(name="pay_refund")  # as a mount with a namespace serves it
    @guard.deny_if(REFUNDED)
    async def refund(order: int) -> None: ...

    async with connect(guard.wrap(server)) as peer:
        codes = [await peer.code("pay_refund", order=order) for order in (1, 1, 2)]
    assert codes == ["ok", "denied", "ok"]
    assert await call(guard, "close", order=1) == MISSING
