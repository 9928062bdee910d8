"""The verbs in a file, and the mistakes that can be made in writing them."""

import anyio
import pytest

from calls import code_of, failing, giving, hanging
from endings import occupied
from mcpguard import Guard, PolicyError, PolicyViolation
from policies import SAMPLES


@pytest.fixture
def guard():
    return Guard.from_file(SAMPLES / "version-1-running.json")


async def test_refund_and_wait_are_read_from_a_file(guard):
    assert await code_of(guard, "refunded", failing) == "failed"
    assert [await code_of(guard, "refunded") for _ in range(2)] == ["ok", "rate_limited"]
    assert [await code_of(guard, "patient") for _ in range(3)] == ["ok"] * 3


async def test_max_in_flight_is_read_from_a_file(guard):
    async with occupied(guard, "single"):
        assert await code_of(guard, "single") == "too_many_in_flight"
    async with occupied(guard, "by_vm", {"vmid": 1}, caller="ann"):
        assert await code_of(guard, "by_vm", arguments={"vmid": 1}) == "too_many_in_flight"
        assert await code_of(guard, "by_vm", arguments={"vmid": 2}) == "ok"


@pytest.mark.parametrize(
    ("tool", "run", "words"),
    [
        ("brief", hanging, "time limit of 0.01 s"),
        ("hasty", hanging, "Be quick."),
        ("short", giving("x" * 11), "more than 10 characters"),
        ("terse", giving("x" * 11), "Say less."),
    ],
)
async def test_the_short_and_the_long_form(guard, tool, run, words):
    with anyio.fail_after(30), pytest.raises(PolicyViolation, match=words):
        await guard.call(tool, {}, run)


async def test_redact_is_read_from_a_file(guard):
    run = giving({"password": "a", "pin": 1, "id": "FAKE-1"})
    gone = "[redacted]"
    assert await guard.call("clean", {}, run) == {"password": gone, "pin": 1, "id": "FAKE-1"}
    assert await guard.call("picky", {}, run) == {"password": "a", "pin": gone, "id": gone}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"max_in_flight": 0}, "max_in_flight: expected a number from 1"),
        ({"max_in_flight": True}, "max_in_flight: expected a number"),
        ({"max_in_flight": None}, "max_in_flight"),
        ({"max_in_flight": {"max": 1, "refund": True}}, "refund"),
        ({"max_in_flight": {"max": 1, "per": "args.*"}}, "one value"),
        ({"time_limit": "30s"}, "time_limit: expected a number"),
        ({"time_limit": -1}, "time_limit: expected a number"),
        ({"max_result": "20,000"}, "without quotes"),
        ({"max_result": 1.5}, "whole number"),
        ({"redact": "true"}, "without quotes"),
        ({"redact": ["a"]}, "or an object"),
        ({"redact": {"patterns": "a"}}, "patterns"),
        ({"redact": {"patterns": ["("]}}, "cannot use the pattern"),
        ({"redact": {"defaults": False}}, "nothing to redact"),
        ({"rate_limit": {"rate": "1/day", "refund": "yes"}}, "refund"),
        ({"rate_limit": {"rate": "1/day", "wait": True}}, "wait: expected a number"),
    ],
)
def test_a_mistake_in_a_file(entry, words):
    with pytest.raises(PolicyError, match=words):
        Guard.from_dict({"version": "1", "default": "deny", "tools": {"t": entry}})


@pytest.mark.parametrize(
    "write",
    [
        lambda tools: tools.quota(1, "day", refund="no"),
        lambda tools: tools.rate_limit("1/day", wait=float("inf")),
        lambda tools: tools.max_in_flight(1, counter="c").max_in_flight(2, counter="c"),
        lambda tools: tools.time_limit(None),
        lambda tools: tools.redact("FAKE"),
        lambda tools: tools.redact(lambda: None),
        lambda tools: tools.max_result(0),
        lambda tools: tools.check_result(dict),
    ],
)
def test_a_mistake_in_code(write):
    with pytest.raises(PolicyError):
        write(Guard().tools("t"))
