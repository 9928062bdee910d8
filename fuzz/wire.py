"""Fuzzes the wire interceptor. Any parameters give a verdict, and what runs satisfies the rules.

pip install atheris
python fuzz/wire.py -max_total_time=120 -rss_limit_mb=1024 -timeout=10
"""

import asyncio
import json
import sys

import atheris

with atheris.instrument_imports(include=["mcpguard"]):
    from mcpguard import Guard
    from mcpguard._adapters.client.outbound import Outbound

WORDS = [
    *("name", "arguments", "requestState", "inputResponses", "_meta", "tools", "inputSchema"),
    *("properties", "type", "stop", "pay", "wipe", "vmid", "amount", "confirm", "action"),
    *("accept", "content", "approve", "mcpguard/approval"),
    *("__0123456789ab_wipe", "105", "null", "\ud800", "mcpguard.1.ask.1." + "0" * 32),
    *("mcpguard.1.approved.1." + "0" * 32 + ".own", None, True, 0, -1, 5, 105, 1e999, 10**40),
]
SCHEMA = {"type": "object", "properties": {"vmid": {"type": "integer"}}}
LOOP = asyncio.new_event_loop()


def value(source, depth=0):
    kind, size = source.ConsumeIntInRange(0, 5), source.ConsumeIntInRange(0, 3)
    if kind == 0:
        return source.ConsumeUnicode(size * 4)
    if kind < 4 or depth > 4:
        return source.PickValueInList(WORDS)
    items = [value(source, depth + 1) for _ in range(size)]
    return items if kind == 4 else {str(source.PickValueInList(WORDS)): item for item in items}


async def exchange(source):
    events = []
    guard = Guard(audit=events.append, audit_args=["args.*"])
    guard.tools("wipe").hide()
    guard.tools("pay").require_approval()
    guard.tools("stop").require_confirm().validate().deny_if("args.vmid", "eq", 105)
    guard.tools("spend").quota(9, "day", cost="args.amount", per="args.vmid")
    route = Outbound(guard._wrap(None), page=None, target=guard)
    for tools in (
        [{"name": "stop", "inputSchema": SCHEMA}, value(source)],
        [{"name": "spend", "inputSchema": value(source)}],
    ):
        await route.listed({"tools": tools}, None, route.tools.edition)

    async def tool(params):
        name, arguments = params["name"], params.get("arguments") or {}
        assert name not in ("wipe", "pay", "__0123456789ab_wipe")
        assert name != "stop" or (set(arguments) <= {"vmid"} and arguments.get("vmid") != 105)
        assert name != "spend" or 0 <= arguments["amount"] <= 9
        return {"content": []}

    name = source.PickValueInList(["stop", "pay", "spend", "wipe", value(source)])
    arguments = {
        key: value(source) for key in ("vmid", "amount", "confirm") if source.ConsumeBool()
    }
    params = {"name": name, "arguments": arguments}
    params |= extra if isinstance(extra := value(source), dict) else {}
    result = await route.call(params, tool, modern=True)
    assert len(events) == 1
    json.dumps([result, events], allow_nan=False)


atheris.Setup(
    sys.argv, lambda data: LOOP.run_until_complete(exchange(atheris.FuzzedDataProvider(data)))
)
atheris.Fuzz()
