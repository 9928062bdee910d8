"""Ways to name a Redis, and what is said when one is wrong."""

import re
import sys
import traceback
from urllib.parse import quote

import pytest
import trio
import trustme
from limits.aio.storage import RedisStorage
from limits.storage import storage_from_string

from mcpguard import Guard
from mcpguard._stores.meters import Mark, Quota, Slots
from mcpguard._stores.protocol import Charge
from redis_servers import free_port
from stores.driver import StoreDriver
from support import ROOT

YES, NO, DOWN = "allowed", "rate_limited", "storage_unavailable"
PASSWORD = "hunter2/@:#?% é"


@pytest.fixture
def three_calls(make_guard, codes):
    async def call(storage, **options):
        guard = make_guard(storage, **options)
        guard.tools("reboot").quota(2, "day")
        return await codes(guard, 3)

    return call


@pytest.mark.parametrize("scheme", ["redis", "async+redis", "valkey", "async+valkey", " Redis"])
async def test_each_spelling_reaches_the_database(redis_server, three_calls, scheme):
    assert await three_calls(f"{scheme}://127.0.0.1:{redis_server.port}/3") == [YES, YES, NO]
    assert list(redis_server.client.info("keyspace")) == ["db3"]


async def test_redis_is_reached_through_a_unix_socket(start_redis, three_calls, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    server = start_redis(f"unixsocket {path}", password="hunter2")
    assert await three_calls(f"redis+unix://:hunter2@{path}?db=2") == [YES, YES, NO]
    assert list(server.client.info("keyspace")) == ["db2"]


async def test_tls_checks_the_certificate(start_redis, three_calls, tmp_path, logged):
    authority, port = trustme.CA(), free_port()
    ca, pem = tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    files = f"tls-cert-file {pem}", f"tls-key-file {pem}"
    start_redis(f"tls-port {port}", *files, "tls-auth-clients no")
    assert await three_calls(f"rediss://127.0.0.1:{port}?ssl_ca_certs={ca}") == [YES, YES, NO]
    assert await three_calls(f"rediss://127.0.0.1:{port}") == [DOWN] * 3
    assert "certificate verify failed" in logged("storage_unavailable")[0]["cause"]


async def test_a_password_is_sent_and_a_missing_one_is_reported(start_redis, three_calls, logged):
    address = f"127.0.0.1:{start_redis(password=PASSWORD).port}"
    assert await three_calls(f"redis://:{quote(PASSWORD, safe='')}@{address}") == [YES, YES, NO]
    assert await three_calls(f"redis://{address}") == [DOWN] * 3
    assert "Authentication" in logged("storage_unavailable")[0]["cause"]


async def test_a_user_with_the_documented_permissions(start_redis, three_calls):
    commands = "+evalsha +eval +time +get +set +zscore +zadd +zrem +zremrangebyrank +pttl +pexpire"
    server = start_redis(f"user guard on >hunter2 ~mcpguard:* {commands}")
    assert await three_calls(f"redis://guard:hunter2@127.0.0.1:{server.port}") == [YES, YES, NO]


@pytest.mark.parametrize("scheme", ["redis", "redis+cluster", "redis+sentinel"])
@pytest.mark.parametrize("fault", ["dead", "wrong password", "no AUTH"])
async def test_no_failure_shows_the_password(start_redis, make_guard, caplog, scheme, fault):
    unknown = ['rename-command AUTH ""', 'rename-command HELLO ""'] * (fault == "no AUTH")
    server = start_redis(*unknown, password="other" if fault == "wrong password" else None)
    if fault == "dead":
        server.kill()
    caplog.set_level("INFO")
    path = "/main" * (scheme == "redis+sentinel")
    guard = make_guard(f"{scheme}://:hunter2@127.0.0.1:{server.port}{path}")
    guard.tools("reboot").quota(2, "day")
    decision = await guard.authorize("reboot")
    assert decision.code == DOWN
    assert "cause" in caplog.text
    assert "hunter2" not in f"{caplog.text} {decision} {guard!r} {vars(guard)}"


@pytest.mark.parametrize(
    "uri",
    [
        "hunter2",
        "memcached://:hunter2@127.0.0.1:1",
        "memory://hunter2",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2@127.0.0.1:1/first",
        "redis://:hunter2@127.0.0.1:1?colour=red",
        "redis://:hunter2@127.0.0.1:1?socket_timeout=soon",
        "redis://:hunter2/x@127.0.0.1:1",
        "redis://:1/hunter2@127.0.0.1:1",
        "redis://:1?hunter2@127.0.0.1:1",
        "redis://:1#hunter2@127.0.0.1:1",
        "redis://:[hunter2@127.0.0.1:1",
        "redis+unix://:hunter2@",
        "redis+cluster://:hunter2@",
        "redis+cluster://:hunter2@127.0.0.1",
        "redis+cluster://:hunter2@127.0.0.1:1/3",
        "redis+cluster://:hunter2@127.0.0.1:1?ssl=true",
        "redis+sentinel://:hunter2@127.0.0.1:1",
        "redis+sentinel://:hunter2@127.0.0.1:1/main/0",
    ],
)
def test_a_bad_uri_fails_at_once_and_is_not_quoted(uri):
    with pytest.raises(ValueError, match=r"use 'memory://'|percent-encode") as caught:
        Guard(storage=uri)
    assert caught.value.__context__ is None
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("storage", [None, b"redis://", storage_from_string("memory://")])
def test_other_storages_are_refused(storage):
    with pytest.raises(TypeError, match="not a supported storage; use"):
        Guard(storage=storage)


def test_a_storage_on_another_client_library_is_refused():
    storage = RedisStorage("async+redis://127.0.0.1:1", implementation="redispy")
    storage.bridge.storage = object()  # where limits would keep a coredis client
    with pytest.raises(TypeError, match="implementation='redispy'"):
        Guard(storage=storage)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(ImportError, match="'redis' extra"):
        Guard(storage="redis://127.0.0.1:1")


async def test_nothing_connects_until_the_first_call(redis_server, make_guard):
    before = redis_server.client.info()["total_connections_received"]
    guard = make_guard(redis_server.url)
    guard.tools("reboot").quota(2, "day")
    assert redis_server.client.info()["total_connections_received"] == before
    assert await guard.authorize("status")
    assert redis_server.client.info()["total_connections_received"] == before + 1


async def test_a_storage_object_is_used_and_left_open(redis_url, make_guard, codes):
    storage = RedisStorage(f"async+{redis_url}", implementation="redispy", decode_responses=True)
    client, guard = storage.bridge.get_connection(), make_guard(storage)
    guard.tools("reboot").quota(2, "day")
    connection = await client.client_id()
    assert await codes(guard, 3) == [YES, YES, NO]
    await guard.aclose()
    assert await client.client_id() == connection
    await client.aclose()


@pytest.mark.parametrize("mode", ["deny", "allow", "local"])
def test_under_trio_limited_calls_are_refused_and_the_log_says_why(logged, mode):
    async def main():
        async with Guard(storage="redis://127.0.0.1:1", on_storage_error=mode) as guard:
            guard.tools("reboot").quota(2, "day")
            return [(await guard.authorize(tool)).code for tool in ("reboot", "status")]

    assert trio.run(main) == ["guard_error", YES]
    assert "Redis storage needs asyncio" in logged("guard_error")[0]["exception"]


async def test_the_documented_acl_is_enough(start_redis, three_calls, make_store):
    (line,) = re.findall(r"^ACL SETUSER .*", (ROOT / "docs/storage.md").read_text(), re.MULTILINE)
    server = start_redis()
    server.client.execute_command(*line.split())
    url = f"redis://mcpguard:password@127.0.0.1:{server.port}/1"
    assert await three_calls(url) == [YES, YES, NO]
    store = make_store(url)
    await store.issue("t", 300, caller="ann")
    assert await store.claim("t") == "valid"
    driver = StoreDriver(store)
    for meter in Quota(1, 10**8, 1), Slots(1):
        await driver.give_back(await driver.spend(meter, key=meter.kind))
    assert await driver.take(Charge("slots", Slots(1), 1), spend=False) is None
    await driver.spend(Mark("read", 10**8), key="mark")
    assert list(*await driver.recall("mark")) == ["read"]
    meter = Quota(1, 10**8, 1, former_name="f")
    await driver.spend(meter)
    await store.clear({"k": meter}, "ann")
    assert await driver.spend(meter)
