"""Servers coerce after the guard has looked. What it admits must satisfy the rule once coerced."""

import asyncio
import json

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from adapters.server_kinds import each_make
from mcpguard import Guard
from peers import connect

TEXTS = ["105", " 1_05 ", "0105", "105.0", "1e2", "nan", "inf", "yes", "on", "true", "null", "root"]
scalars = st.sampled_from([*TEXTS, "web", 0, 1, 7, 105, 105.0, 7.5, True, False, None])
shaped = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"vmid": inner}),
    max_leaves=3,
)
values = shaped | shaped.map(json.dumps)


class Config(BaseModel):
    vmid: int | None = None


# The handler's type, the verb with its condition, and the same in Python.
CASES = {
    "int": (int, "deny_if", "args.x", "between", [100, 109], lambda x: not 100 <= x <= 109),
    "float": (float, "require", "args.x", "lte", 50, lambda x: x <= 50),
    "bool": (bool, "deny_if", "args.x", "eq", True, lambda x: x is False),
    "neq": (int | None, "require", "args.x", "neq", 1, lambda x: x not in (1, None)),
    "text": (str | None, "require", "args.x", "regex", "^[a-z]+$", lambda x: x and x.isalpha()),
    "exists": (int | None, "require", "args.x", "exists", True, lambda x: x is not None),
    "each": (list[int], "deny_if", "args.x.*", "eq", 105, lambda x: 105 not in x),
    "member": (list[int], "deny_if", "args.x", "contains", 105, lambda x: 105 not in x),
    "word": (list[str], "deny_if", "args.x", "contains", "root", lambda x: "root" not in x),
    "nested": (Config, "deny_if", "args.x.vmid", "in", [1, 105], lambda x: x.vmid not in (1, 105)),
}


@each_make
def test_what_is_admitted_satisfies_the_rule_in_the_handler(make):
    guard, server, received = Guard(), make("s"), []
    for name, (kind, verb, *condition, holds) in CASES.items():
        getattr(guard.tools(name), verb)(*condition)
        server.tool(name=name)(recorder(kind, holds, received))
    guard.wrap(server)

    async def send(sent):
        async with connect(getattr(server, "_mcp_server", server)) as peer:
            for name in CASES:
                for value in sent:
                    await peer.call(name, x=value)

    @settings(max_examples=8)
    @given(st.lists(values, min_size=10, max_size=10))
    def check(sent):
        asyncio.run(send(sent))
        assert [value for value, fine in received if not fine] == []

    asyncio.run(send([*TEXTS, 7, False, [7], '["\\u0072oot"]', '{"vmid": 105}', {"vmid": "105"}]))
    check()
    assert len(received) > len(CASES)


def recorder(kind, holds, received):
    async def tool(x):
        received.append((x, holds(x)))

    tool.__annotations__ = {"x": kind}
    return tool
