"""A rule judges what the tool will get, as far as the tool's schema tells."""

from typing import Literal

import pydantic
import pytest

import ways
from mcpguard import After, Guard
from policies import DENIED, INVALID, LIMITED, OK, code, codes, guarded
from ways import each_way_before_the_server, each_way_to_functions, to_functions


class Target(pydantic.BaseModel):
    env: str = "prod"
    region: str = "eu"


class Disk(pydantic.BaseModel):
    pool: str = "system"
    size: int = 1


async def deploy(env: str = "prod", replicas: int = 5) -> None: ...
async def promote(env: Literal["dev", "prod"] | None = "prod") -> None: ...
async def release(target: Target = Target()) -> None: ...  # noqa: B008
async def move(target: Target) -> None: ...
async def attach(disks: list[Disk]) -> None: ...
async def drop(tables: str | list[str]) -> None: ...
async def stop(vmid: int) -> None: ...
async def halt(vmid: int | None = None) -> None: ...
async def search(query: str) -> None: ...
async def find(query: str | None = None) -> None: ...


@each_way_to_functions
@pytest.mark.parametrize(
    ("tool", "path", "value", "left_out", "harmless"),
    [
        (deploy, "args.env", "prod", {}, {"env": "dev"}),
        (deploy, ["args.replicas"], 5, {"env": "dev"}, {"replicas": 1}),
        (promote, "args.env", "prod", {}, {"env": None}),
        (release, "args.target.env", "prod", {}, {"target": {"env": "dev"}}),
        (move, "args.target.env", "prod", {"target": {}}, {"target": {"env": "dev"}}),
        (move, "args.target.*", "prod", {"target": {}}, {"target": {"env": "dev"}}),
        (attach, "args.disks.*.pool", "system", {"disks": [{"pool": "a"}, {}]}, {"disks": []}),
    ],
)
async def test_a_default_is_denied_as_if_it_were_sent(way, tool, path, value, left_out, harmless):
    guard, name = Guard(), tool.__name__
    guard.tools(name).deny_if(path, "eq", value)
    async with to_functions(way, guard, tool) as call:
        assert [await call(name, **left_out), await call(name, **harmless)] == [DENIED, OK]


class File(pydantic.BaseModel):
    file: str
    depth: int = 1


class Folder(pydantic.BaseModel):
    folder: str
    depth: int = 99


class Read(pydantic.BaseModel):
    kind: Literal["read", "list"]
    depth: int = 1


class Wipe(pydantic.BaseModel):
    kind: Literal["wipe", "purge"]
    depth: int = 99


FILE, FOLDER, READ, WIPE = {"file": "a"}, {"folder": "a"}, {"kind": "read"}, {"kind": "wipe"}


def taking(annotation):
    async def act(on: annotation) -> None: ...

    return act


@each_way_to_functions
@pytest.mark.parametrize(
    ("annotation", "path", "deep", "shallow"),
    [
        (Folder | File, "depth", FOLDER, FILE),
        (File | Folder | None, "depth", FOLDER, FILE),
        (Folder | File, "depth", FOLDER | FILE, FOLDER | {"depth": 1}),
        (Wipe | Read, "depth", WIPE, READ),
        (Read | Wipe, "depth", WIPE, READ),
        (list[Wipe | Read], "*.depth", [READ, WIPE], [READ, READ]),
        (tuple[File, Folder], "*.depth", [FILE, FOLDER], [FILE, FOLDER | {"depth": 1}]),
        (dict[str, Folder], "a.depth", {"a": FOLDER}, {"b": FOLDER}),
        (dict[str, Folder | File], "*.depth", {"a": FILE, "b": FOLDER}, {"a": FILE}),
    ],
)
async def test_the_defaults_are_those_of_the_schema_that_applies_to_the_value(
    way, annotation, path, deep, shallow
):
    guard = Guard()
    guard.tools("act").deny_if(f"args.on.{path}", "gt", 10)
    async with to_functions(way, guard, taking(annotation)) as call:
        assert [await call("act", on=deep), await call("act", on=shallow)] == [DENIED, OK]


@pytest.mark.parametrize("way", ["client", "server"])
@pytest.mark.parametrize("annotation", [File | Folder, Folder | File])
@pytest.mark.parametrize("order", [(FOLDER | FILE, FOLDER), (FOLDER, FOLDER | FILE)])
async def test_costs_and_history_count_every_alternative_that_fits(way, annotation, order):
    costly, once = Guard(), Guard()
    costly.tools("act").quota(100, "day", cost="args.on.depth", default_cost=1)
    once.tools("act").deny_if(After("act", "day", same="args.on.depth"))
    for guard, refused in (costly, LIMITED), (once, DENIED):
        async with to_functions(way, guard, taking(annotation)) as call:
            assert [await call("act", on=each) for each in order] == [OK, refused]


@each_way_to_functions
@pytest.mark.parametrize("form", ["approval", "when", "unless"])
async def test_a_default_brings_about_an_approval(way, form):
    on_prod = {"path": "args.env", "op": "eq", "value": "prod"}
    asks = {"tools": {"deploy": {"approval": True}}}
    rules = {
        "approval": {"tools": {"deploy": {"approval": {"conditions": [on_prod]}}}},
        "when": {"sections": [{"when": [on_prod], **asks}]},
        "unless": {"sections": [{"unless": [on_prod | {"op": "neq"}], **asks}]},
    }[form]
    guard = Guard.from_dict({"version": 1, "default": "allow", **rules}, approver=lambda _: False)
    async with to_functions(way, guard, deploy) as call:
        assert [await call("deploy"), await call("deploy", env="dev")] == ["approval_denied", OK]


@each_way_to_functions
@pytest.mark.parametrize(
    ("first", "second"), [({}, {"env": "prod"}), ({"env": "prod"}, {}), ({}, {})]
)
async def test_history_that_restricts_takes_a_default_for_its_value(way, first, second):
    guard = Guard()
    guard.tools("deploy").deny_if(After("deploy", "day", same="args.env"))
    async with to_functions(way, guard, deploy) as call:
        said = [await call("deploy", **each) for each in (first, second, {"env": "dev"})]
    assert said == [OK, DENIED, OK]


@each_way_before_the_server
@pytest.mark.parametrize(("default_cost", "admitted"), [(1, 2), (10, 1)])
async def test_the_cost_is_the_larger_of_the_two_defaults(way, default_cost, admitted):
    guard = Guard()
    guard.tools("deploy").quota(10, "day", cost="args.replicas", default_cost=default_cost)
    async with to_functions(way, guard, deploy) as call:
        assert [await call("deploy") for _ in range(admitted + 1)] == [OK] * admitted + [LIMITED]


@pytest.mark.parametrize("way", ["authorize", "client", "server"])  # a handler gets defaults
@pytest.mark.parametrize(
    ("verb", "terms", "options", "verdict"),
    [
        ("require", ("eq", "prod"), {}, INVALID),
        ("deny_if", ("neq", "prod"), {}, DENIED),
        ("require", ("exists",), {}, INVALID),
        ("deny_if", ("exists",), {}, OK),
        ("require", ("exists", False), {}, OK),
        ("require", ("eq", "dev"), {"optional": True}, OK),
        ("deny_if", ("eq", "prod"), {"optional": True}, OK),
    ],
)
async def test_a_default_permits_nothing_and_does_not_count_as_sent(
    way, verb, terms, options, verdict
):
    guard = Guard()
    getattr(guard.tools("deploy"), verb)("args.env", *terms, **options)
    async with to_functions(way, guard, deploy) as call:
        assert await call("deploy") == verdict


@each_way_before_the_server
async def test_a_default_meets_no_prerequisite(way):
    guard = Guard()
    guard.tools("deploy").require(After("promote", "day", same="args.env"))
    async with to_functions(way, guard, deploy, promote) as call:
        assert await call("promote", env="prod") == OK
        assert await call("deploy") == "prerequisite_missing"


async def test_without_a_schema_only_what_was_sent_is_judged():
    assert await code(guarded("deny_if", "args.env", "eq", "prod"), {}) == OK
    assert await code(guarded("deny_if", "args.a", "in", ["users"]), {"a": '["users"]'}) == OK
    assert await code(guarded("deny_if", "args.a", "eq", "x"), {"a": "null"}) == INVALID


@each_way_before_the_server
@pytest.mark.parametrize(
    ("terms", "text"),
    [
        (("deny_if", "in", ["users"]), '["users"]'),
        (("deny_if", "eq", "users"), ' [ "\\u0075sers" ]'),
        (("deny_if", "regex", "^users$"), '["users"]'),
        (("require", "not_in", ["users"]), '["users"]'),
        (("require", "regex", "logs"), '["logs", "users"]'),
    ],
)
async def test_text_that_the_server_reads_as_a_list_cannot_be_judged(way, terms, text):
    guard = Guard()
    getattr(guard.tools("drop"), terms[0])("args.tables", *terms[1:])
    async with to_functions(way, guard, drop) as call:
        assert await call("drop", tables=text) == INVALID
        assert [await call("drop", tables=each) for each in ("logs", "[logs]")] == [OK, OK]


@each_way_before_the_server
@pytest.mark.parametrize("tool", [stop, halt])
async def test_no_spelling_of_a_number_gets_past_a_rule_on_its_text(way, tool):
    guard, name = Guard(), tool.__name__
    guard.tools(name).deny_if("args.vmid", "eq", "105")
    async with to_functions(way, guard, tool) as call:
        assert await call(name, vmid="105") == DENIED
        for vmid in "0105", "+105", " 105 ", "1_05", "105.0", "105.00", 105, 105.0:
            assert await call(name, vmid=vmid) == INVALID, vmid


@each_way_to_functions
@pytest.mark.parametrize(
    "rule",
    [
        lambda tools: tools.deny_if("args.query", "contains", "secret"),
        lambda tools: tools.require("args.query", "regex", "^[a-z]+$"),
        lambda tools: tools.require("args.query", "exists"),
        lambda tools: tools.quota(5, "day", per="args.query"),
        lambda tools: tools.deny_if(After("find", "day", same="args.query")),
        lambda tools: tools.deny_if("args.*", "eq", "secret"),
    ],
)
async def test_the_word_null_is_text_where_only_text_is_taken(way, rule):
    guard = Guard()
    rule(guard.tools("search", "find"))
    async with to_functions(way, guard, search, find) as call:
        assert await call("search", query="null") == OK
        if way != "decorator":
            assert await call("find", query="null") == INVALID


SCRATCH, UNPOOLED = {"pool": "scratch"}, {"size": 500}


@ways.each_way
@pytest.mark.parametrize(
    ("verb", "terms", "options", "verdict"),
    [
        ("require", ("in", ["scratch"]), {}, INVALID),
        ("require", ("exists",), {}, INVALID),
        ("require", ("in", ["scratch"]), {"optional": True}, OK),
        ("deny_if", ("not_in", ["scratch"]), {}, DENIED),
        ("deny_if", ("exists", False), {}, DENIED),
        ("deny_if", ("eq", "system"), {}, OK),
    ],
)
async def test_an_element_without_the_key_is_an_absent_value(way, verb, terms, options, verdict):
    guard = guarded(verb, "args.disks.*.pool", *terms, **options)
    async with way(guard, ["t"], {"type": "object", "properties": {"disks": {}}}) as call:
        for disks in [UNPOOLED], [SCRATCH, UNPOOLED], [SCRATCH, {"pool": None}], [None, SCRATCH]:
            assert (await call("t", {"disks": disks}))[0] == verdict
        assert (await call("t", {"disks": [SCRATCH, SCRATCH]}))[0] == OK


@pytest.mark.parametrize(
    ("verb", "op", "refused"), [("require", "in", INVALID), ("deny_if", "not_in", DENIED)]
)
async def test_several_paths_are_alternatives_for_each_element(verb, op, refused):
    paths = ["args.pool", "args.disks.*.pool", "args.disks.*.storage", "args.disks.*.copies.*.pool"]
    guard, stored = guarded(verb, paths, op, ["scratch"]), {"storage": "scratch"}
    passing = [[SCRATCH], [stored], [SCRATCH, stored], [{"copies": [SCRATCH]}, stored]]
    failing = [[SCRATCH, UNPOOLED], [SCRATCH | {"storage": "system"}], [stored | {"copies": [{}]}]]
    assert await codes(guard, SCRATCH, *({"disks": disks} for disks in passing)) == [OK] * 5
    assert await codes(guard, *({"disks": disks} for disks in failing)) == [refused] * 3
