"""What the commands make of resources and prompts."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from anyio import to_thread

from items.calls import code
from mcpguard import Guard

SERVER = """
import json, sys
CAPABILITIES = {"resources": {}, "prompts": {}}
TEMPLATES = "db://rows{?table,limit}", "pg://app@db:5432/{table}/rows", "vm://{id}"
LISTS = {
    "resources/list": {"resources": [{"uri": uri} for uri in ("docs://a", "docs://*", "a://b#c")]},
    "resources/templates/list": {"resourceTemplates": [{"uriTemplate": t} for t in TEMPLATES]},
    "prompts/list": {"prompts": [{"name": "summarize"}]},
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES},
}
for request in map(json.loads, sys.stdin):
    answer = {"error": {"code": -32601, "message": "Method not found"}}
    if request["method"] in LISTS:
        answer = {"result": LISTS[request["method"]]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
SOURCE = "--", sys.executable, "-c", SERVER


@pytest.fixture
def limited(policy):
    resources = {
        "docs://*": {"action": "allow", "rate_limit": "1/day"},
        "docs://b": {"action": "deny"},
    }
    return policy({}, resources=resources, prompts={"summarize": {}})


def test_scan_shows_them_and_its_draft_only_names_the_templates(run):
    result = run("scan", "-o", "draft.json", *SOURCE)
    assert result.stdout.splitlines()[-2:] == ["template  vm://{id}", "prompt    summarize"]
    draft = json.loads(Path("draft.json").read_text())
    assert draft["resources"] == {"docs://a": {}, "a://b#c": {}}
    assert draft["prompts"] == {"summarize": {}}
    assert "vm://{id}" in draft["description"]
    assert run("lint", "draft.json", *SOURCE).exit_code == 0


def test_a_draft_from_a_log_allows_only_what_was_used(run, tmp_path):
    guard = Guard(audit=tmp_path / "audit.jsonl")
    asyncio.run(code(guard, ("prompt", "summarize")))
    asyncio.run(code(guard, "docs://a"))
    run("scan", "--log", "audit.jsonl", "-o", "draft.json", *SOURCE)
    draft = json.loads(Path("draft.json").read_text())
    assert (draft.get("resources"), draft["prompts"]) == (None, {"summarize": {}})


def test_lint_finds_a_pattern_that_matches_nothing(run, policy):
    path = policy({}, resources={"doc://*": {}, "vm://1*": {}}, prompts={"summarise": {}})
    lines = run("lint", path, *SOURCE).stdout
    assert "'doc://*' matches no resource" in lines and "'summarise' matches no prompt" in lines
    assert "2 findings" in lines
    assert run("lint", path).exit_code == 0 and Guard.from_file(path).lint([]) == []


def test_lint_does_not_report_a_deny_that_works(run, policy):
    denied = "db://rows?table=pay", "pg://app@db/pay/rows", "db://rows?tabel=pay"
    path = policy({}, resources={uri: {"action": "deny"} for uri in denied})
    lines = run("lint", path, *SOURCE).stdout
    assert [uri for uri in denied if f"{uri!r} matches no" in lines] == ["db://rows?tabel=pay"]


def test_explain(run, limited):
    allowed = run("explain", limited, "resource:docs://a")
    assert allowed.exit_code == 0 and "Limit:   1" in allowed.stdout
    assert "The policy denies this resource" in run("explain", limited, "resource:docs://B").stdout
    assert run("explain", limited, "prompt:summarize", '{"topic": "a"}').exit_code == 0
    assert run("explain", limited, "summarize").exit_code == 1


def test_policy_tests(run, limited, save):
    steps = [
        {"call": "resource:docs://a", "expect": "allowed"},
        {"call": "resource:docs://c", "expect": "rate_limited"},
        {"call": "prompt:other", "expect": "denied"},
    ]
    tests = save("tests.json", {"version": "1", "tests": [{"name": "reads", "steps": steps}]})
    assert run("test", limited, tests).exit_code == 0


async def test_usage(run, limited, tmp_path):
    storage = f"sqlite:///{tmp_path}/counts.db"
    async with Guard.from_file(limited, storage=storage) as guard:
        await code(guard, ("resource", "docs://a"), "anonymous")

    async def left(*args):
        shown = await to_thread.run_sync(
            run, "usage", limited, *args, "--storage", storage, "--json"
        )
        return [(row["tool"], row["remaining"]) for row in json.loads(shown.stdout)]

    assert await left() == [("resource:docs://*", 0)]
    assert await left("resource:docs://c", "--reset") == [("resource:docs://c", 1)]
