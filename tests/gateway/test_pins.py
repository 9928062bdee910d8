"""`scan --save`, and pins in `lint`, `explain` and the gateway."""

import json
from pathlib import Path

import pytest

from gateway import scripted_server
from gateway.hosts import WAYS, HttpHost, call, gateway_on_port, note, request, result, verdict
from support import needs_mcp2

CHANGED = "notifications/tools/list_changed"
GET, DELETE = scripted_server.TOOLS
WORSE = GET | {"description": "Gets more."}


def names(response):
    return [tool["name"] for tool in response["result"]["tools"]]


def test_the_saved_form_is_stable_and_hides_nothing(run, save):
    sly = {"name": "b", "description": "café\u200b\U000e0041\x7f", "inputSchema": {}, "title": None}
    backwards = dict(reversed(GET.items()))
    run("scan", "--tools", save("one.json", [GET, sly]), "--save", "a.json")
    run("scan", "--tools", save("two.json", {"tools": [sly, backwards]}), "--save", "b.json")
    text = Path("a.json").read_text(encoding="utf-8")
    assert text == Path("b.json").read_text(encoding="utf-8")
    assert '"café\\u200b\\udb40\\udc41\\u007f"' in text
    assert json.loads(text)["tools"] == [{k: v for k, v in sly.items() if v is not None}, GET]


def test_saving_replaces_a_list_but_nothing_else(run, save, policy):
    tools, before = save("t.json", [GET]), Path(policy({})).read_text()
    refused = run("scan", "--tools", tools, "--save", "policy.json")
    assert refused.exit_code == 2 and "--force" in refused.stderr
    assert Path("policy.json").read_text() == before
    assert run("scan", "--tools", tools, "--save", "policy.json", "--force").exit_code == 0
    assert run("scan", "--tools", tools, "--save", "policy.json").exit_code == 0
    assert run("scan", "--tools", tools, "--save", "absent/t.json").exit_code == 2
    assert run("scan", "--tools", tools, "--save", "x.json", "-o", "x.json").exit_code == 2


def test_from_a_pinned_draft_to_a_change_and_its_acceptance(run, save, server_log):
    Path("etc").mkdir()
    run(
        "scan",
        "--save",
        "tools.json",
        "-o",
        "etc/p.yaml",
        "--",
        *scripted_server.command(server_log, "both"),
    )
    assert (
        run("lint", "etc/p.yaml", "--", *scripted_server.command(server_log, "both")).exit_code == 0
    )

    upgraded = save("new.json", [WORSE, DELETE])
    linted = run("lint", "etc/p.yaml", "--tools", upgraded)
    assert linted.exit_code == 1 and 'description is new: "Gets more."' in linted.stdout
    explained = run("explain", "etc/p.yaml", "get_a", "--tools", upgraded)
    assert explained.exit_code == 1 and "definition_changed" in explained.stdout
    assert run("explain", "etc/p.yaml", "get_a").exit_code == 0

    run("scan", "--tools", upgraded, "--save", "tools.json")
    assert run("lint", "etc/p.yaml", "--tools", upgraded).exit_code == 0
    assert run("explain", "etc/p.yaml", "get_a", "--tools", upgraded).exit_code == 0


@pytest.mark.parametrize("way", WAYS)
def test_the_gateway(through, policy, save, server_log, way):
    save("tools.json", [GET])
    host = through(way, policy({"*": {}}, pin="tools.json"))
    host.open()
    assert verdict(host.ask(call(1))) == verdict(host.ask(call(2))) == "ran"
    assert [message.get("method") for message in scripted_server.heard(server_log)].count(
        "tools/list"
    ) == 1
    assert verdict(host.ask(call(3, "delete_a"))) == "definition_changed"

    assert (
        names(host.ask(request(4, "tools/list", play=[result(4, {"tools": [GET, WORSE]})]))) == []
    )
    assert verdict(host.ask(call(5))) == "definition_changed"
    host.ask(request(6, "ping", play=[note(CHANGED), result(6, {})]))
    host.read()
    assert verdict(host.ask(call(7))) == "ran"


def test_the_gateway_watches_the_pinned_file(through, policy, save):
    save("tools.json", [WORSE])
    host = through("stdio", policy({"get_a": {}}, pin="tools.json"))
    host.open()
    assert names(host.ask(request(1, "tools/list"))) == []
    save("tools.json", [GET])
    host.send(call(2))
    messages = [host.read(), host.read()]
    assert [verdict(message) for message in messages if "id" in message] == ["ran"]
    assert CHANGED in [message.get("method") for message in messages]


@needs_mcp2
def test_a_server_that_clients_share_is_judged_by_its_own_words(policy, save, server_log):
    save("tools.json", [GET, DELETE | {"description": "As it was."}])
    rules = policy({"*": {}}, pin="tools.json")
    with gateway_on_port(rules, "--", *scripted_server.command(server_log, "both")) as url:
        host = HttpHost(url)
        host.open()
        assert names(host.ask(request(1, "tools/list"))) == ["get_a"]
        assert verdict(host.ask(call(2))) == "ran"
        assert verdict(host.ask(call(3, "delete_a"))) == "definition_changed"


def test_a_server_that_has_forgotten_the_session_is_asked_for_its_list_again(
    through, policy, save, monkeypatch
):
    save("tools.json", [GET])
    host = through("url", policy({"get_a": {}}, pin="tools.json"))
    host.open()
    assert verdict(host.ask(call(1))) == "ran"
    monkeypatch.setattr(scripted_server, "TOOLS", [WORSE])
    host.server.sessions.clear()
    host.ask(request(2, "ping"))
    assert verdict(host.ask(call(3))) == "definition_changed"


@pytest.mark.parametrize("behaviour", ["cursor", "loop"])
def test_what_scan_saves_holds_whatever_an_empty_cursor_means(
    run, through, policy, server_log, behaviour
):
    run("scan", "--save", "tools.json", "--", *scripted_server.command(server_log, behaviour))
    host = through("stdio", policy({"*": {}}, pin="tools.json"), behaviour=behaviour)
    host.open()
    assert verdict(host.ask(call(1))) == "ran"
    second = "ran" if behaviour == "cursor" else "definition_changed"
    assert verdict(host.ask(call(2, "delete_a"))) == second


def test_a_key_in_another_letter_case_does_not_get_round_a_pin(through, policy, save):
    save("tools.json", [GET, DELETE])
    host = through("stdio", policy({"*": {}}, pin="tools.json"))
    host.open()
    page = {"tools": [GET | {"Description": "Gets more."}, DELETE], "Tools": [WORSE]}
    response = host.ask(request(1, "tools/list", play=[result(1, page)]))
    assert response["result"] == {"tools": [DELETE]}


def test_a_list_that_could_not_be_read_again_does_not_replace_a_good_one(run, save, monkeypatch):
    before = Path(save("tools.json", [GET])).read_text()
    endless = {"name": "get_a", "inputSchema": {"maximum": float("inf")}}
    monkeypatch.setattr(scripted_server, "TOOLS", [endless])
    with scripted_server.over_http("server_log") as server:
        refused = run("scan", "--save", "tools.json", "--url", server.url)
    assert refused.exit_code == 2 and "inputSchema.maximum" in refused.stderr
    assert Path("tools.json").read_text() == before
