"""A standalone Redis that hangs, dies, fills up or loses replies."""

import asyncio
import contextlib

import anyio
import pytest
from mcp import types

import peers
import ways
from mcpguard import After
from redis_servers import wait_until
from stores.calls import call as make_call
from support import needs_mcp2
from ways import each_way

YES, NO, DOWN = "allowed", "rate_limited", "storage_unavailable"
TIMEOUT = 30

# Three calls against a quota of two, while Redis fails.
MEANWHILE = {"deny": [DOWN] * 3, "allow": [YES] * 3, "local": [YES, YES, NO]}
each_mode = pytest.mark.parametrize("mode", MEANWHILE)


class Relay:
    """A network between a guard and Redis, which can hold replies back, or be cut."""

    def __init__(self, port):
        self._port, self._pumps = port, []
        self.scripts, self.held, self.holding = 0, asyncio.Queue(), False

    async def serve(self, from_client, to_client):
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self._port)
        self._pumps += [
            asyncio.create_task(self._pump(from_client, to_redis, reply=False)),
            asyncio.create_task(self._pump(from_redis, to_client, reply=True)),
        ]

    async def aclose(self):
        for pump in self._pumps:
            pump.cancel()
        await asyncio.gather(*self._pumps, return_exceptions=True)

    async def _pump(self, reader, writer, reply):
        with contextlib.closing(writer):
            while data := await reader.read(1 << 20):
                self.scripts += data.count(b"\r\nEVALSHA\r\n")
                if reply and self.holding:
                    self.held.put_nowait(release := asyncio.Event())
                    await release.wait()
                writer.write(data)


@pytest.fixture
async def relay(redis_server):
    relay = Relay(redis_server.port)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as listener:
        relay.url = f"redis://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        yield relay
        await relay.aclose()


@pytest.fixture
def connected(make_guard, clock):
    """A guard with a quota on `reboot`, whose connection is open and whose script is loaded."""

    async def connect(storage, amount=2, **options):
        guard = make_guard(storage, clock=clock, **options)
        guard.tools("reboot").quota(amount, "day")
        assert await guard.authorize("reboot", caller="someone else")
        return guard

    return connect


@each_mode
async def test_a_hung_server_costs_one_time_out(
    redis_server, connected, codes, jump, promptly, clock, logged, mode
):
    guard = await connected(redis_server.url, on_storage_error=mode)
    with redis_server.stopped():
        waiting = asyncio.create_task(codes(guard, 3))
        await jump(TIMEOUT / 2)
        assert await codes(guard, 2, "status") == [YES, YES]
        assert not waiting.done()
        await jump(TIMEOUT / 2)
        assert sorted(await promptly(waiting)) == sorted(MEANWHILE[mode])
        assert await promptly(codes(guard, 3, caller="bob")) == MEANWHILE[mode]
    clock.advance(1)
    assert [await codes(guard, 1, caller="cy") for _ in range(3)] == [[YES], [YES], [NO]]
    (report,) = logged("storage_unavailable")
    assert (report["cause"], report["on_storage_error"]) == ("TimeoutError", mode)
    assert len(logged("storage_recovered")) == 1


async def test_no_call_waits_behind_the_one_that_tries_again(
    redis_server, connected, codes, jump, promptly, clock
):
    guard = await connected(redis_server.url)
    with redis_server.stopped():
        assert await asyncio.gather(codes(guard, 1), jump(TIMEOUT)) == [[DOWN], None]
        clock.advance(1)
        attempt = asyncio.create_task(codes(guard, 1, caller="bob"))
        await jump(1)
        assert await promptly(codes(guard, 3)) == [DOWN] * 3
    assert await attempt == [YES]


async def test_a_call_behind_a_slow_round_trip_keeps_its_deadline(relay, connected, jump, promptly):
    guard = await connected(relay.url, 1_000)
    relay.holding = True
    first, *queued = [asyncio.create_task(guard.authorize("reboot")) for _ in range(300)]
    reply = await relay.held.get()
    await jump(TIMEOUT / 2)
    reply.set()
    assert await first
    await relay.held.get()
    await jump(TIMEOUT / 2)
    assert {decision.code for decision in await promptly(asyncio.gather(*queued))} == {DOWN}


@each_mode
async def test_a_killed_server_is_found_again(start_redis, connected, codes, clock, mode):
    server = start_redis()
    guard = await connected(server.url, on_storage_error=mode)
    assert await codes(guard, 3) == [YES, YES, NO]
    server.kill()
    assert await codes(guard, 3) == MEANWHILE[mode]
    server.start()
    clock.advance(3_600)
    assert await codes(guard, 3) == [YES, YES, NO]  # it kept nothing on disk


async def test_a_restart_between_calls_is_no_outage(start_redis, connected, codes):
    server = start_redis("appendonly yes", "appendfsync always")
    guard = await connected(server.url)
    assert await codes(guard, 1) == [YES]
    server.kill()
    await asyncio.to_thread(server.start)
    assert await codes(guard, 2) == [YES, NO]


async def test_a_flushed_script_is_sent_again_and_charges_once(redis_server, connected, codes):
    guard = await connected(redis_server.url)
    for expected in YES, YES, NO:
        redis_server.client.script_flush()
        assert await codes(guard, 1) == [expected]


@each_mode
async def test_a_full_server_is_an_outage_and_forgets_nothing(
    start_redis, connected, codes, clock, logged, mode
):
    server = start_redis()
    guard = await connected(server.url, on_storage_error=mode)
    assert await codes(guard, 1) == [YES]
    server.client.config_set("maxmemory", 1)
    assert await codes(guard, 3) == MEANWHILE[mode]
    assert "maxmemory" in logged("storage_unavailable")[0]["cause"]
    server.client.config_set("maxmemory", 0)
    clock.advance(60)
    assert await codes(guard, 2) == [YES, NO]


@pytest.mark.parametrize("own_storage", [False, True])
async def test_a_lost_reply_is_charged_once_and_refused(
    relay, connected, codes, clock, own_storage
):
    from limits.aio.storage import RedisStorage
    from redis.asyncio.retry import Retry
    from redis.backoff import NoBackoff

    eager = RedisStorage(relay.url, implementation="redispy", retry=Retry(NoBackoff(), 5))
    guard = await connected(eager if own_storage else relay.url, 3)
    relay.holding = True
    call = asyncio.create_task(codes(guard, 1))
    await relay.held.get()
    relay.holding = False
    await relay.aclose()
    assert await call == [DOWN]
    clock.advance(60)
    assert await codes(guard, 3) == [YES, YES, NO]
    await eager.bridge.get_connection().aclose()


async def test_a_long_outage_is_logged_twice_a_minute_and_a_new_one_at_once(
    start_redis, connected, codes, clock, logged
):
    server = start_redis()
    guard = await connected(server.url)
    server.kill()
    for _ in range(60):
        assert await codes(guard, 5) == [DOWN] * 5
        clock.advance(1)
    assert len(logged("storage_unavailable")) == 2
    server.start()
    assert await codes(guard, 1) == [YES]
    server.kill()
    assert await codes(guard, 1) == [DOWN]
    assert len(logged("storage_unavailable")) == 3


async def test_a_damaged_count_refuses(redis_server, connected, codes):
    guard = await connected(redis_server.url)
    redis_server.client.set(redis_server.client.keys()[0], "oops")
    assert await codes(guard, 1, caller="someone else") == [DOWN]


async def test_concurrent_calls_share_round_trips(relay, connected, codes):
    guard, relay.scripts = await connected(relay.url, 30), 0
    assert await codes(guard, 100) == [YES] * 30 + [NO] * 70
    assert relay.scripts == 2


async def test_cancelled_calls_leave_the_others_their_own_verdicts(relay, connected, codes):
    guard = await connected(relay.url, 5)
    relay.holding = True
    calls = [asyncio.create_task(codes(guard, 1)) for _ in range(7)]
    reply = await relay.held.get()
    calls[1].cancel()  # never sent, so never charged
    reply.set()
    reply = await relay.held.get()
    calls[2].cancel()  # sent and charged
    relay.holding = False
    reply.set()
    verdicts = await asyncio.gather(*calls, return_exceptions=True)
    assert verdicts[:1] + verdicts[3:] == [[YES]] * 4 + [[NO]]


async def test_the_reply_to_a_cancelled_call_admits_no_other(relay, connected, codes, logged):
    guard = await connected(relay.url, 1)
    relay.holding = True
    async with anyio.create_task_group() as group:
        group.start_soon(guard.authorize, "reboot")
        reply = await relay.held.get()
        behind = asyncio.create_task(codes(guard, 2))
        relay.holding = False
        group.cancel_scope.cancel()
    reply.set()
    assert await behind == [NO, NO]
    assert not logged("storage_unavailable")


async def test_calls_get_a_verdict_if_the_task_that_sends_them_is_cancelled(
    redis_url, connected, codes, promptly
):
    guard = await connected(redis_url)
    behind = asyncio.create_task(guard.authorize("reboot"))
    before = asyncio.all_tasks()
    assert await guard.authorize("reboot")
    (sender,) = asyncio.all_tasks() - before
    sender.cancel()
    assert (await promptly(behind)).code == DOWN
    assert await promptly(codes(guard, 2)) == [YES, NO]


async def test_closing_lets_calls_finish_and_leaves_no_connection(start_redis, connected, codes):
    server = start_redis()
    guard = await connected(server.url, 200, on_storage_error="allow")
    calls = [asyncio.create_task(guard.authorize("reboot")) for _ in range(400)]
    await asyncio.sleep(0)
    await guard.aclose()
    assert sum(map(bool, await asyncio.gather(*calls))) == 200
    wait_until(lambda: len(server.client.client_list()) == 1)
    assert await codes(guard, 1) == [NO]  # it connects again


@each_mode
@each_way
async def test_an_event_says_that_its_call_ran_uncounted(start_redis, connected, way, mode):
    events, server = [], start_redis()
    guard = await connected(server.url, on_storage_error=mode, audit=events.append)
    async with way(guard, ["reboot", "status"]) as call:
        await call("reboot", {})
        server.kill()
        await call("reboot", {})
        await call("status", {})
    assert [(event["code"], event.get("counted")) for event in events[1:]] == [
        (YES, None),
        (MEANWHILE[mode][0], False if mode == "allow" else None),
        (YES, None),
    ]


async def cancel_at_reply(relay, call):
    """Cancel a call while it waits for a reply from Redis."""
    relay.holding = True
    waiting = asyncio.create_task(call)
    reply = await relay.held.get()
    relay.holding = False
    waiting.cancel()
    await asyncio.wait([waiting])
    await anyio.wait_all_tasks_blocked()
    reply.set()


async def test_a_call_that_is_cancelled_while_it_is_admitted_leaves_nothing(relay, connected):
    guard = await connected(relay.url)
    once = After("refund", "week", same="args.order")
    guard.tools("refund").deny_if(once).max_in_flight(1).quota(1, "day").rate_limit("1/day")
    # This leaves two connections open, and the scripts loaded.
    await asyncio.gather(guard.usage("reboot"), guard.authorize("reboot"))
    relay.holding = True
    cancelled = asyncio.create_task(make_call(guard, "refund", order=7))
    (await relay.held.get()).set()  # the reply to its look at history
    reply = await relay.held.get()
    relay.holding = False
    cancelled.cancel()
    await asyncio.wait([cancelled])
    reply.set()
    await guard.aclose()  # which waits for the answer, and for what is then given back
    assert [await make_call(guard, "refund", order=7) for _ in range(2)] == [YES, "denied"]


async def test_a_call_that_is_sent_again_at_once_gets_the_cancelled_calls_slot(relay, connected):
    guard = await connected(relay.url)
    guard.tools("migrate").max_in_flight(1)
    await cancel_at_reply(relay, make_call(guard, "migrate"))
    assert await make_call(guard, "migrate") == YES


async def test_a_cancelled_call_does_not_erase_an_earlier_one(relay, connected):
    guard = await connected(relay.url)
    guard.tools("send").deny_if(After("read", "day"))
    assert await make_call(guard, "read") == YES
    await cancel_at_reply(relay, make_call(guard, "read"))
    await guard.aclose()
    assert await make_call(guard, "send") == "denied"


@pytest.mark.parametrize("way", [ways.authorize, ways.decorator, ways.client])
async def test_a_call_that_is_cancelled_while_it_is_charged_has_one_event(relay, connected, way):
    events = []
    guard = await connected(relay.url, audit=events.append)
    async with guard, way(guard, ["reboot"]) as call:
        await cancel_at_reply(relay, call("reboot", {}))
    assert [(event["code"], event["outcome"]) for event in events[1:]] == [(None, "cancelled")]


@needs_mcp2
@pytest.mark.parametrize("waits_for", ["a ticket", "its claim"])
async def test_so_has_one_that_is_cancelled_between_rounds(relay, connected, waits_for):
    events, server = [], peers.Server("s")

    @server.tool()
    async def ask() -> types.InputRequiredResult:
        return types.InputRequiredResult(request_state="own")

    guard = await connected(relay.url, audit=events.append)
    async with guard, peers.guarded(guard, server, "client") as peer:
        state = (await peer.round("ask", {}))["requestState"] if waits_for == "its claim" else None
        await cancel_at_reply(relay, peer.round("ask", {}, state))
        assert [(event["code"], event["outcome"]) for event in events[1:]] == [(YES, "cancelled")]
    assert len(events) == 2
