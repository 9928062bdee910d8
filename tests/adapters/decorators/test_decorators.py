"""Decorators, alone and on a wrapped server."""

from __future__ import annotations

import asyncio
import collections
import dataclasses
import enum
import functools
import gc
import inspect
import json
import pickle
import textwrap
import threading
import types
import weakref
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from adapters.server_kinds import each_make, opened
from mcpguard import Guard, PolicyError, PolicyViolation
from peers import Context, Server, code, connect, each_era, lowlevel_server, text


class Mode(enum.Enum):
    SOFT = "soft"
    HARD = "hard"


class SuspendArgs(BaseModel):
    vmid: int = Field(ge=100)
    mode: Mode = Mode.SOFT


@dataclasses.dataclass
class Disk:
    size: int


async def verdict(awaitable):
    try:
        await awaitable
    except PolicyViolation as violation:
        return violation.decision.code
    return "ok"


def passing_through(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return await function(*args, **kwargs)

    return wrapper


async def test_stacked_decorators_make_one_decision_with_the_guards_other_rules(clock):
    events = []
    guard = Guard(clock=clock, audit=events.append)

    @guard.rate_limit("1/second", burst=3)
    @guard.require_confirm()
    @guard.validate(SuspendArgs)
    async def suspend(vmid: int, mode: Mode = Mode.SOFT, confirm: bool = False) -> str:
        return "suspended"

    guard.tools("susp*").deny_if("args.vmid", "eq", 105)
    assert await verdict(suspend(1, confirm=True)) == "invalid_arguments"
    assert await verdict(suspend(105, confirm=True)) == "denied"
    assert await verdict(suspend(101)) == "confirmation_required"
    codes = [await verdict(suspend(101, Mode.HARD, True)) for _ in range(4)]
    clock.advance(1)
    assert (codes, await suspend(101, confirm=True)) == (["ok"] * 3 + ["rate_limited"], "suspended")
    assert len(events) == 8


async def test_someone_elses_decorator_between_ours_changes_nothing():
    events = []
    guard = Guard(audit=events.append)
    guard.all_tools.quota(2, "day")

    @guard.require("args.n", "lt", 5)
    @passing_through
    @guard.require_confirm()
    async def act(n: int) -> None: ...

    codes = [await verdict(act(n=n, confirm=True)) for n in (9, 1, 1, 1)]
    assert (codes, len(events)) == (["invalid_arguments", "ok", "ok", "rate_limited"], 4)
    assert await verdict(act(n=1)) == "confirmation_required"


async def test_two_guards_decorators_both_apply():
    one, two = Guard(), Guard()

    @one.require("args.n", "lt", 5)
    @two.require("args.n", "gt", 0)
    async def act(n: int) -> None: ...

    assert [await verdict(act(n)) for n in (0, 1, 5)] == [
        "invalid_arguments",
        "ok",
        "invalid_arguments",
    ]


async def test_protect_gives_a_function_the_rules_of_a_name():
    guard = Guard(default="deny")
    guard.tools("listed").allow().quota(1, "day")

    def handler() -> int:
        return threading.get_ident()

    assert await verdict(guard.protect()(handler)()) == "denied"
    listed = guard.protect("listed")(handler)
    assert inspect.iscoroutinefunction(listed)
    assert await listed() != threading.get_ident()
    assert await verdict(listed()) == "rate_limited"


async def test_rules_see_defaults_objects_and_every_kind_of_parameter():
    guard = Guard()

    class Cluster:
        @guard.require("args.disk.size", "lte", 10)
        @guard.deny_if("args.ids.*", "eq", 105)
        @guard.deny_if("args.force", "eq", True)
        @guard.deny_if("args.extra", "exists")
        async def grow(self, disk: Disk, /, *ids: int, force: bool = True, **more: object): ...

    grow = Cluster().grow
    assert await verdict(grow(Disk(1), 1, 2, force=False, other=1)) == "ok"
    assert await verdict(grow(Disk(11), force=False)) == "invalid_arguments"
    assert await verdict(grow(Disk(1), 1, 105, force=False)) == "denied"
    assert await verdict(grow(Disk(1))) == "denied"
    assert await verdict(grow(Disk(1), force=False, extra=1)) == "denied"


async def test_a_rule_that_is_added_later_applies_to_the_next_call():
    guard = Guard()

    @guard.quota(10, "day")
    async def act(n: int) -> None: ...

    assert await verdict(act(n=1)) == "ok"
    guard.tools("act").require_confirm()
    assert await verdict(act(n=1)) == "confirmation_required"
    assert await verdict(act(n=1, confirm=True)) == "ok"
    guard.all_tools.deny()
    assert await verdict(act(n=1, confirm=True)) == "denied"


async def test_the_handler_gets_what_was_approved():
    order = {"amount": 5}

    async def approver(call):
        order["amount"] = 500
        return True

    guard = Guard(approver=approver)

    @guard.require_approval()
    async def pay(first: dict, second: dict) -> int:
        return first["amount"] + second["amount"]

    assert await pay(order, second=order) == 10


async def test_a_shadow_decorator_alters_nothing():
    events = []
    guard = Guard(shadow=True, audit=events.append)

    @guard.require_confirm()
    async def act(n: int) -> int:
        return n

    assert list(inspect.signature(act).parameters) == ["n"]
    assert await act(1) == 1
    assert [(e["code"], e["outcome"]) for e in events] == [("confirmation_required", "ok")]


async def test_a_violation_can_be_pickled():
    with pytest.raises(PolicyViolation) as raised:
        await Guard().deny("No")(lambda: None)()
    assert pickle.loads(pickle.dumps(raised.value)).decision == raised.value.decision


def generator():
    yield


def clash(a: Annotated[int, Field(alias="b")], b: int): ...


@pytest.mark.parametrize(
    ("decorator", "function", "message"),
    [
        (lambda g: g.require("args.vmd", "exists"), lambda vmid: 0, "did you mean 'vmid'"),
        (lambda g: g.quota(1, "day", per="args.x"), lambda: 0, "names no parameter"),
        (lambda g: g.require_confirm("are-you-sure"), lambda: 0, "parameter's name"),
        (lambda g: g.require_confirm("args.ok"), lambda: 0, "not a path; write 'ok'"),
        (lambda g: g.require_confirm, lambda: 0, "needs its parentheses"),
        (lambda g: g.deny(), generator, "generator"),
        (lambda g: g.deny(), Disk, "directly on a function"),
        (lambda g: g.deny(), clash, "alias"),
    ],
)
def test_a_decorator_that_cannot_work_fails_at_once(decorator, function, message):
    with pytest.raises(PolicyError, match=message):
        decorator(Guard())(function)


async def test_a_decorator_that_was_never_applied_fails_at_wrap():
    guard = Guard()
    guard.rate_limit("1/minute")
    with pytest.raises(PolicyError, match=r"test_decorators\.py:\d+: rate_limit.*never applied"):
        guard.wrap(Server("s"))
    with pytest.raises(PolicyError):
        await guard.authorize("a")


@pytest.mark.parametrize(
    "decorators",
    [
        "@guard.deny()\n@server.tool()",
        "@guard.deny()\n@server.tool(name='halt')\n@guard.quota(1, 'day')",
        "@guard.deny()\n@logged\n@server.tool()",
        "@guard.deny()\n@server.prompt()",
        "@guard.deny()\n@server.resource('docs://a')",
        "@(lambda function: guard.deny()(function))\n@server.tool()",
    ],
)
@pytest.mark.parametrize("kept_in", ["variable", "object", "class", "module"])
def test_a_decorator_above_the_servers_own_raises_at_once(decorators, kept_in):
    def logged(function):
        return functools.wraps(function)(lambda: function())

    server, module = Server("s"), types.ModuleType("module")
    names = {"guard": Guard(), "logged": logged, "module": module, "app": type("App", (), {})()}
    holders = {"object": names["app"], "class": type(names["app"]), "module": module}
    if kept_in == "variable":
        names["server"] = server
    else:
        holders[kept_in].server = server
        prefix = "module" if kept_in == "module" else "self"
        decorators = decorators.replace("server.", f"{prefix}.server.")
    body = textwrap.indent(f"{decorators}\ndef stop() -> str: ...", "    ")
    with pytest.raises(PolicyError, match="a decorator on stop would never run"):
        exec(f"def register(self):\n{body}\nregister(app)", names)


async def test_a_decorator_that_comes_after_the_registration_is_never_passed_over():
    guard, server = Guard(), Server("s")
    guard.wrap(server)

    @server.tool()
    def stop() -> None: ...

    stop = guard.deny()(stop)
    async with connect(server) as peer:
        assert await peer.code("stop") == "guard_error"
    other = Server("other")
    other.add_tool(stop.__wrapped__)
    with pytest.raises(PolicyError, match="never run"):
        guard.wrap(other)


async def test_a_function_can_be_served_both_bare_and_decorated():
    guard, server = Guard(), Server("s")

    def stop() -> None: ...

    server.add_tool(stop, name="bare")
    server.add_tool(guard.deny()(stop), name="denied")
    async with connect(guard.wrap(server)) as peer:
        assert [await peer.code("bare"), await peer.code("denied")] == ["ok", "denied"]


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("sync", [False, True])
async def test_a_handler_keeps_its_schema_and_context(wrapped, sync):
    events, plain, server = [], Server("plain"), Server("s")
    guard = Guard(audit=events.append, audit_args=["args.*"])

    def read(path: str, ctx: Context, limit: Annotated[int, Field(alias="max", gt=0)] = 3) -> str:
        """Read a file."""
        return f"{type(ctx).__name__} {limit}"

    handler = read if sync else passing_through_sync(read)
    plain.add_tool(handler)
    server.add_tool(guard.require("args.limit", "lte", 5, optional=True)(guard.validate()(handler)))
    async with connect(plain) as bare, connect(guard.wrap(server) if wrapped else server) as peer:
        assert (await peer.client.list_tools()).tools == (await bare.client.list_tools()).tools
        assert text(await peer.call("read", path="/a", max=4)) == "Context 4"
        assert "args.max must be at most 5" in text(await peer.call("read", path="/a", max=6))
    assert events[0]["arguments"] == {"path": "/a", "max": 4}
    assert "ctx" not in json.dumps(events)


def passing_through_sync(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@each_era
@pytest.mark.parametrize("wrapped", [False, True])
async def test_a_call_is_charged_asked_and_logged_once(era, wrapped):
    events, asked, server = [], [], Server("s")
    guard = Guard(audit=events.append, approver=lambda call: asked.append(call) or True)

    @server.tool(name="pve_stop")
    @guard.quota(2, "day", per="args.vmid")
    @guard.require_approval()
    @guard.require_confirm()
    @guard.validate()
    async def stop(vmid: int) -> str:
        return "stopped"

    async with connect(guard.wrap(server) if wrapped else server, era) as peer:
        assert (await peer.tools())["pve_stop"]["properties"]["confirm"]["type"] == "boolean"
        assert "boolean true" in text(await peer.call("pve_stop", vmid=1, confirm="yes"))
        results = [await peer.call("pve_stop", vmid=1, confirm=True) for _ in range(3)]
    assert [code(r) for r in results] == ["ok", "ok", "rate_limited" if wrapped else "error"]
    assert "Policy violation" in text(results[2])
    assert [call.arguments for call in asked] == [{"vmid": 1}] * 2
    assert [event["tool"] for event in events] == ["pve_stop" if wrapped else "stop"] * 4


async def test_on_a_wrapped_server_both_the_wire_and_the_handlers_values_are_judged():
    events, server = [], Server("s")
    guard = Guard(default="deny", audit=events.append)

    @server.tool(name="pve_stop")
    @guard.allow()
    @guard.deny_if("args.force", "eq", True)
    @guard.quota(100, "day", cost="args.memory", default_cost=1)
    async def stop(force: bool = True, memory: int = 60) -> str:
        return "stopped"

    async with connect(guard.wrap(server)) as peer:
        assert list(await peer.tools()) == ["pve_stop"]
        assert await peer.code("pve_stop", force="false") == "invalid_arguments"
        assert await peer.code("pve_stop") == "denied"
        assert [await peer.code("pve_stop", force=False) for _ in range(2)] == [
            "ok",
            "rate_limited",
        ]
    assert [event["outcome"] for event in events] == ["refused", "refused", "ok", "refused"]


async def test_a_low_level_server_that_dispatches_to_a_decorated_function_charges_once():
    guard = Guard()

    @guard.quota(2, "day")
    async def stop() -> str:
        return "stopped"

    server = guard.wrap(lowlevel_server([["stop"]], lambda name, arguments: stop()))
    async with connect(server) as peer:
        assert [await peer.code("stop") for _ in range(3)] == ["ok", "ok", "rate_limited"]


@pytest.mark.parametrize("catches", ["retries", "gives up", "answers"])
@each_make
async def test_another_decorator_can_catch_a_violation(make, catches):
    events, ran, server = [], [], make("s")
    guard = Guard(audit=events.append)

    def doubling(function):
        @functools.wraps(function)
        async def wrapper(size):
            try:
                return await function(size=size * 2)
            except PolicyViolation:
                if catches == "answers":
                    return "left alone"
                return await function(size=size if catches == "retries" else size * 3)

        return wrapper

    @server.tool()
    @doubling
    @guard.require("args.size", "lte", 10)
    @guard.quota(2, "day")
    async def grow(size: int) -> str:
        ran.append(size)
        return "grown"

    async with opened(guard.wrap(server)) as peer:
        results = [await peer.call("grow", size=8) for _ in range(3)]
    expected = "invalid_arguments" if catches == "gives up" else "ok"
    assert [code(result) for result in results] == [expected, expected, "rate_limited"]
    assert ran == ([8, 8] if catches == "retries" else [])
    outcome = "refused" if catches == "gives up" else "ok"
    assert [event["outcome"] for event in events] == [outcome, outcome, "refused"]


class Batch(BaseModel):
    ids: list[int]


@dataclasses.dataclass(frozen=True)
class Job:
    ids: list[int]


# How a list of ids is passed, the path to its items, and how the handler reads it.
HOLDERS = {
    "list": (lambda ids: ids, "args.x.*", lambda x: x),
    "dict": (lambda ids: {"ids": ids}, "args.x.ids.*", lambda x: x["ids"]),
    "tuple": (lambda ids: (ids,), "args.x.*.*", lambda x: x[0]),
    "model": (lambda ids: Batch.model_construct(ids=ids), "args.x.ids.*", lambda x: x.ids),
    "dataclass": (Job, "args.x.ids.*", lambda x: x.ids),
    "deque": (lambda ids: collections.deque([ids]), "args.x.*.*", lambda x: x[0]),
    "mapping": (lambda ids: collections.UserDict(ids=ids), "args.x.ids.*", lambda x: x["ids"]),
    "chain": (lambda ids: collections.ChainMap({"ids": ids}), "args.x.ids.*", lambda x: x["ids"]),
    "view": (lambda ids: types.MappingProxyType({"ids": ids}), "args.x.ids.*", lambda x: x["ids"]),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("passed", ["by position", "by name"])
@pytest.mark.parametrize("rule", ["decorator", "by name", "function"])
async def test_a_handler_that_has_started_keeps_what_was_checked(holder, passed, rule):
    (hold, path, read), guard = HOLDERS[holder], Guard()
    started, appended = asyncio.Event(), asyncio.Event()

    async def stop(x):
        started.set()
        await appended.wait()
        return type(x), list(read(x))

    if rule == "by name":
        guard.tools("stop").deny_if(path, "eq", 105)
    elif rule == "function":
        guard.tools("stop").validate(lambda call: "105" not in str(call.arguments))
    stop = (guard.deny_if(path, "eq", 105) if rule == "decorator" else guard.protect())(stop)

    value = hold(ids := [1])
    running = asyncio.create_task(stop(x=value) if passed == "by name" else stop(value))
    await asyncio.wait_for(started.wait(), 10)
    ids.append(105)
    appended.set()
    assert await running == (type(value), [1])
    assert await verdict(stop(value)) != "ok"


class Pair(tuple):
    def __new__(cls, first, second):
        return super().__new__(cls, (first, second))


@pytest.mark.parametrize(
    "value",
    [
        collections.Counter(a=2),
        collections.defaultdict(list, a=[1]),
        collections.OrderedDict(b=[1], a=2),
        collections.namedtuple("Range", "ids step")([1], 2),
        Pair(1, 2),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_handlers_copy_is_equal_and_of_the_same_type(value):
    received = await Guard().validate(lambda call: True)(lambda x: x)(value)
    assert (type(received), received) == (type(value), value)


async def test_an_object_that_no_rule_can_read_reaches_the_handler_itself():
    guard, lock = Guard(), threading.Lock()

    @guard.require("args.options.n", "lt", 5)
    async def act(options):
        return options["lock"]

    assert await act({"n": 1, "lock": lock}) is lock


async def test_a_function_that_is_made_for_each_request_is_freed_and_its_count_goes_on():
    guard, made = Guard(), []

    async def request():
        session = Disk(0)

        @guard.quota(20, "day")
        @passing_through
        @guard.validate(lambda call: session.size == 0)
        async def act(n: int) -> int:
            return session.size

        made.extend([weakref.ref(act), weakref.ref(session)])
        return await verdict(act(n=1))

    assert [await request() for _ in range(21)] == ["ok"] * 20 + ["rate_limited"]
    gc.collect()
    guard.protect("later")(lambda: None)  # the rules of what is gone are dropped at the next edit
    gc.collect()
    assert sum(reference() is not None for reference in made) == 1  # what the last rules hold
    assert (await guard.authorize("act")).code == "rate_limited"
