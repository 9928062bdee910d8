"""Users' code, for mypy alone. Strict mode reports an ignore that is not needed."""

from typing import assert_type

from mcp import Client, ClientSession
from mcp.server.mcpserver import MCPServer

from mcpguard import After, Call, Caller, Decision, Finding, Guard, Result, Section, Tools


async def approver(call: Call) -> bool:
    return call.caller == "ann"


guard = assert_type(Guard.from_file("policy.yaml", approver=approver), Guard)
assert_type(guard.tools("a").allow().quota(1, "day").validate(lambda call: True), Tools)
assert_type(guard.lint([]), list[Finding])
server = assert_type(guard.wrap(MCPServer("s")), MCPServer)


@server.tool()
@guard.rate_limit("10/minute", burst=3)
@guard.require_confirm()
async def suspend(vmid: int, *, confirm: bool = False) -> str:
    return str(vmid)


@guard.protect()
def count(node: str) -> int:
    return len(node)


async def use(session: ClientSession) -> None:
    assert_type(guard.wrap(session, caller="bot"), ClientSession)
    assert_type(guard.wrap(Client(server)), Client)
    assert_type(await guard.authorize("a", {"n": 1}), Decision)
    assert_type(await suspend(1, confirm=True), str)
    assert_type(await count("pve"), int)
    await suspend("1")  # type: ignore[arg-type]
    await count()  # type: ignore[call-arg]
    guard.tools("a").quota(1, "day", scope="everyone")  # type: ignore[arg-type]


def is_short(call: Call, result: Result) -> bool:
    return len(result.text) < 10


async def run(arguments: dict[str, object]) -> int:
    return len(arguments)


async def see_the_end() -> None:
    guard.tools("a").max_in_flight(2, wait=5).check_result(is_short).redact(keys=["pin"])
    assert_type(await guard.call("a", {"n": 1}, run), int)
    guard.tools("a").check_result(approver)  # type: ignore[arg-type]


def misspell(decision: Decision) -> None:
    Guard(shadwo=True)  # type: ignore[call-arg]
    Guard(default="dney")  # type: ignore[arg-type]
    Guard(on_storage_error="ignore")  # type: ignore[arg-type]
    Guard.from_file("policy.yaml", shadwo=True)  # type: ignore[call-arg]
    Guard.from_file("policy.yaml", default="deny")  # type: ignore[call-arg]
    Guard.from_file("policy.yaml", on_storage_error="ignore")  # type: ignore[arg-type]
    Guard.from_dict({}, aprover=approver)  # type: ignore[call-arg]
    guard.wrap(server, on_refusal="throw")  # type: ignore[arg-type]
    guard.require("args.n", "lte", 5, optinal=True)  # type: ignore[call-arg]
    guard.require("args.n", "le", 5)  # type: ignore[arg-type]
    guard.tools("a").deny_if("args.n", "equals", 5)  # type: ignore[arg-type]
    print(decision.code == "rate_limited")
    print(decision.code == "ratelimited")  # type: ignore[comparison-overlap]


ann = Caller("ann", ["vm:write"], {"team": "red"})
operators = assert_type(guard.when("caller.scopes", "contains", "vm:write"), Section)
at_night = assert_type(operators.unless("time.hour", "between", [9, 16]), Section)
assert_type(operators.tools("a").require("args.pool", "eq", value_from="caller.claims.team"), Tools)


@at_night.require_approval()
async def reboot(vmid: int) -> bool:
    return True


async def use_sections(call: Call) -> None:
    assert_type(await reboot(1), bool)
    assert_type(call.scopes, tuple[str, ...])
    assert_type(call.server, str | None)
    guard.wrap(server, caller=lambda context: ann, server="prod")
    with guard.as_caller(ann):
        await guard.authorize("a", caller=ann, server="prod")
    await reboot("1")  # type: ignore[arg-type]
    guard.when("caller.scopes", "has", "vm:write")  # type: ignore[arg-type]
    operators.require("args.pool", "eq", valuefrom="caller.name")  # type: ignore[call-arg]
    operators.wrap(server)  # type: ignore[attr-defined]
    Caller("ann", scope=["vm:write"])  # type: ignore[call-arg]


backed_up = After(["snapshot", "backup_*"], "hour", same="args.vmid", same_from=["result.vmid"])
assert_type(guard.tools("a").require(backed_up).deny_if(After("a", 60, scope="global")), Tools)
assert_type(guard.when(backed_up).unless(backed_up), Section)


@guard.require_approval(backed_up)
async def delete(vmid: int) -> None:
    After("snapshot")  # type: ignore[call-arg]
    After("snapshot", "hour", "args.vmid")  # type: ignore[call-arg]
    After("snapshot", "hour", scope="everyone")  # type: ignore[arg-type]
    After("snapshot", "hour", same=["args.a", "args.b"])  # type: ignore[arg-type]
