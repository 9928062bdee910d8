"""`mcpguard usage`."""

import asyncio
import json

import pytest

from mcpguard import Guard

STORAGE = "--storage", "sqlite:///counts.db"


@pytest.fixture
def used(run, policy):
    """A policy, under which `ann` has rebooted VM 105 twice."""
    day = {"window": "day"}
    path = policy(
        {
            "reboot": {"limits": [{"max": 3, **day}, {"max": 2, "per": "args.vmid", **day}]},
            "get_*": {"rate_limit": "5/second"},
        },
        all_tools={"limits": [{"max": 100, "scope": "global", **day}]},
    )

    async def spend():
        async with Guard.from_file(path, storage=STORAGE[1], name="lab") as guard:
            for _ in range(2):
                assert await guard.authorize("reboot", {"vmid": 105}, caller="ann")

    asyncio.run(spend())
    return lambda *more: run("usage", path, *STORAGE, "--name", "lab", "--caller", "ann", *more)


def left(result):
    assert result.exit_code == 0
    return [(row["tool"], row["remaining"], row["max"]) for row in json.loads(result.stdout)]


def test_it_shows_every_count_that_it_can_name_and_says_how_to_see_the_rest(used):
    assert left(used("--json")) == [("reboot", 1, 3), ("*", 98, 100)]
    result = used()
    whose, heading, reboot, _ = result.stdout.splitlines()
    assert whose == 'Counts of the caller "ann".'
    assert heading.split() == ["TOOL", "LEFT", "FULL", "IN", "RULE"]
    assert reboot.startswith("reboot  1 of 3 ")
    assert "args.vmid" in result.stderr
    assert "get_*" in result.stderr


def test_without_a_caller_it_says_whose_counts_it_shows(run, used):
    shown = run("usage", "policy.json", *STORAGE, "--name", "lab").stdout
    assert shown.startswith('Counts of the caller "anonymous". Use --caller')


def test_it_shows_and_resets_one_calls_counts(used):
    call = "reboot", '{"vmid": 105}', "--json"
    assert [row[1] for row in left(used(*call))] == [1, 0, 98]
    result = used(*call, "--reset")
    assert [row[1] for row in left(result)] == [3, 2, 98]
    assert "--shared" in result.stderr
    assert [row[1] for row in left(used(*call, "--reset", "--shared"))] == [3, 2, 100]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--shared"], "needs --reset"),
        (["reboot", "[]"], "JSON object"),
        (["reboot", '{"vm": 1}'], "args.vmid"),
        (["--caller", ""], "caller"),
        (["--storage", "memory://"], "in memory"),
        (["--storage", "sqlite:///count.db"], "does not exist"),
        (["--storage", "sqlite:///policy.json"], "unavailable"),
        (["--storage", "counts.db"], "sqlite:///counts.db"),
    ],
)
def test_misuse_and_failure_exit_2_with_the_cause(used, more, message):
    result = used(*more)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_the_count_of_a_role_is_shown_for_its_caller_and_hinted_at_for_others(run, policy, used):
    reboot = {"action": "allow", "limits": [{"max": 3, "window": "day"}]}
    is_ann = {"path": "caller.name", "op": "eq", "value": "ann"}
    path = policy({}, sections=[{"when": [is_ann], "tools": {"reboot": reboot}}])
    assert left(run("usage", path, *STORAGE, "--json", "--caller", "ann")) == [("reboot", 3, 3)]
    result = run("usage", path, *STORAGE, "--json")
    assert left(result) == [] and "--caller" in result.stderr


def test_a_count_for_each_set_of_arguments_is_shown_only_for_a_call(run, policy):
    path = policy({"reboot": {"limits": [{"max": 3, "window": "day", "per": "args"}]}})

    async def spend():
        async with Guard.from_file(path, storage=STORAGE[1]) as guard:
            for _ in range(3):
                assert await guard.authorize("reboot", {"vmid": 105}, caller="ann")

    asyncio.run(spend())
    usage = "usage", path, *STORAGE, "--name", "default", "--caller", "ann", "--json"
    assert left(run(*usage)) == left(run(*usage, "reboot")) == []
    assert left(run(*usage, "reboot", '{"vmid": 105}')) == [("reboot", 0, 3)]
