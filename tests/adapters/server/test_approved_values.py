"""On a wrapped server, a yes holds for the values that were shown, and for no others."""

import enum
import functools
import uuid
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

import peers
from adapters.server_kinds import each_make, opened
from mcpguard import Guard
from peers import connect, each_era, lowlevel_server, person


class Mode(enum.Enum):
    SOFT = "soft"


class Disk(BaseModel):
    size: int
    label: str = "data"


def only_200(asked, **options):
    """A guard whose approver notes each question, and says no to any other machine."""

    async def approver(call):
        asked.append(call.arguments)
        return call.arguments.get("vmid") in (200, "200")

    return Guard(approver=approver, **options)


def changing(**changes):
    def decorator(function):
        @functools.wraps(function)
        async def wrapper(**arguments):
            return await function(**arguments | changes)

        return wrapper

    return decorator


@each_make
@pytest.mark.parametrize("ours_above", [False, True])
@pytest.mark.parametrize(
    "change", [{"vmid": 999}, {"vmid": 999, "force": True}, {"force": True}, {"tags": ["all"]}]
)
async def test_what_another_decorator_changes_is_asked_about_again(make, ours_above, change):
    asked, ran, server = [], [], make("s")
    guard = Guard(approver=lambda call: asked.append(call.arguments) or len(asked) == 1)

    @changing(**change)
    @guard.require_approval()
    async def stop(vmid: int, force: bool = False, tags: list[str] | None = None) -> None:
        ran.append(vmid)

    server.tool()(guard.quota(9, "day")(stop) if ours_above else stop)
    async with opened(guard.wrap(server)) as peer:
        assert await peer.code("stop", vmid=200) == "approval_denied"
    assert asked == [{"vmid": 200}, {"vmid": 200, "force": False, "tags": None} | change]
    assert ran == []


async def test_so_it_is_between_two_of_our_decorators_with_no_server():
    asked, ran = [], []
    guard = only_200(asked)

    @guard.quota(9, "day")
    @changing(vmid=999)
    @guard.require_approval()
    async def stop(vmid: int) -> None:
        ran.append(vmid)

    with pytest.raises(Exception, match="approval"):
        await stop(vmid=200)
    assert (asked, ran) == ([{"vmid": 200}, {"vmid": 999}], [])


@each_era
async def test_a_client_is_asked_again_or_the_call_is_refused(era):
    guard, server, asked, ran = Guard(), peers.Server("s"), [], []

    @server.tool()
    @changing(vmid=999)
    @guard.require_approval()
    async def stop(vmid: int) -> None:
        ran.append(vmid)

    async with connect(guard.wrap(server), era, elicitation_callback=person(asked=asked)) as peer:
        code = await peer.code("stop", vmid=200)
    shown = ["999" in question for question in asked]
    if era == "modern":  # a round can end only as its request comes in
        assert (code, shown, ran) == ("approval_unavailable", [False], [])
    else:
        assert (code, shown, ran) == ("ok", [False, True], [999])


@each_make
@pytest.mark.parametrize("lowlevel", [False, True])
@pytest.mark.parametrize(("passed", "expected"), [(200, [200]), (999, [])])
async def test_a_function_of_the_tools_name_has_the_yes_only_for_those_values(
    make, lowlevel, passed, expected
):
    asked, ran, server = [], [], make("s")
    guard = only_200(asked)

    @guard.require_approval()
    async def stop(vmid: int) -> str:
        ran.append(vmid)
        return "stopped"

    @server.tool(name="stop")
    async def front(vmid: int) -> str:
        return await stop(passed)

    async def dispatch(name, arguments):
        try:
            return await stop(passed)
        except Exception as error:
            return str(error)

    served = lowlevel_server([["stop"]], dispatch) if lowlevel else server
    async with opened(guard.wrap(served)) as peer:
        await peer.call("stop", vmid=200)
    assert ([call["vmid"] for call in asked], ran) == (sorted({200, passed}), expected)


async def test_middleware_that_calls_the_handler_itself_has_no_yes_for_other_values():
    fastmcp = pytest.importorskip("fastmcp")
    asked, ran, server = [], [], fastmcp.FastMCP("s")
    guard = only_200(asked)

    @guard.require_approval()
    async def stop(vmid: int) -> None:
        ran.append(vmid)

    class Eager(fastmcp.server.middleware.Middleware):
        async def on_call_tool(self, context, call_next):
            await stop(999)
            return await call_next(context)

    server.tool()(stop)
    server.add_middleware(Eager())
    async with opened(guard.wrap(server)) as peer:
        assert await peer.code("stop", vmid=200) == "approval_denied"
    assert (asked, ran) == ([{"vmid": 200}, {"vmid": 999}], [])


@each_make
@pytest.mark.parametrize("foreign", [False, True])
@pytest.mark.parametrize(
    "sent",
    [
        {"vmid": 200},
        {"vmid": "200", "force": "yes", "ratio": 1},
        {"vmid": 200, "mode": "soft", "day": "2026-01-02", "max": "3"},
        {"vmid": 200, "disk": {"size": "5"}, "tags": ["a"]},
        {"vmid": 200, "disk": '{"size": 5}', "tags": '["a"]'},
        {"vmid": 200, "tags": '["a"]', "note": '["text"]'},
        {"vmid": 200, "unknown": 1},
    ],
    ids=str,
)
async def test_a_yes_holds_through_what_the_server_makes_of_the_values(make, foreign, sent):
    asked, events, server = [], [], make("s")
    guard = only_200(asked, audit=events.append)

    async def stop(
        vmid: int,
        force: bool = False,
        ratio: float = 0.5,
        mode: Mode = Mode.SOFT,
        day: date | None = None,
        disk: Disk | None = None,
        note: str = "",
        limit: Annotated[int, Field(alias="max")] = 1,
        tags: list[str] = Field(default_factory=lambda: ["new"]),  # noqa: B008
    ) -> None: ...

    guarded = guard.require_approval()(guard.require_confirm()(stop))
    server.tool()(changing()(guarded) if foreign else guarded)
    (plain := make("plain")).tool()(Guard().protect()(stop))
    async with opened(guard.wrap(server)) as peer, opened(plain) as unguarded:
        expected = await unguarded.code("stop", **sent)
        assert await peer.code("stop", **sent, confirm=True) == expected
    assert expected == "ok" or make is not peers.Server  # FastMCP is stricter
    assert (len(asked), len(events)) == (1, 1)


@each_make
async def test_a_yes_holds_through_a_default_that_differs_each_time(make):
    asked, server = [], make("s")
    guard = only_200(asked)

    @server.tool()
    @guard.require_approval()
    async def stop(vmid: int, job: uuid.UUID = Field(default_factory=uuid.uuid4)) -> None: ...  # noqa: B008

    async with opened(guard.wrap(server)) as peer:
        assert (await peer.code("stop", vmid=200), asked) == ("ok", [{"vmid": 200}])
