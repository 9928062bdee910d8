"""Keys that a server may take for one that a rule reads: other spellings, and aliases."""

from typing import Annotated

import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, create_model
from pydantic.alias_generators import to_camel

import peers
import ways
from adapters.server_kinds import each_make, opened
from mcpguard import Guard
from mcpguard._conditions.paths import parse_path
from mcpguard._conditions.reading import Lookalikes
from policies import DENIED, INVALID, OK, code, entry, guarded
from ways import each_way


@pytest.mark.parametrize(
    ("read", "arguments", "expected"),
    [
        ("vmid", {"vmid": 1, "Node": 2}, ""),
        ("vmid", {"vmid": 1, "VMID": 2, "vmId": None}, "VMID vmId"),
        ("vmId", {"vmid": 1}, "vmid"),
        ("vmid VMID", {"VMID": 1}, "VMID"),
        ("disk", {"d\u0131\u017f\u212a": 1, "D\u0130SK": 1}, "d\u0131\u017f\u212a D\u0130SK"),
        ("strasse", {"straße": 1}, "straße"),
        ("a.b", {"A": {"b": 1}, "a": {"B": 1}, "c": {"B": 1}}, "A a.B"),
        ("a.b", {"a": [{"B": 1}], "B": 1}, ""),
        ("a.*.size", {"a": [{"size": 1}, {"Size": 1}, {"Size": 2}, None, "x"]}, "a.*.Size"),
        ("a.*.size", {"a": {"one": {"SIZE": 1}}}, "a.one.SIZE"),
        ("*.x a.y", {"a": {"X": 1, "Y": 1}, "b": {"X": 1, "Y": 1}}, "a.Y a.X b.X"),
        ("*", {"A": 1, "*": 1}, ""),
        ("", {"A": 1}, ""),
        ("vmid", {f"key{n}": n for n in range(1000)} | {"Vmid": 1}, "Vmid"),
    ],
)
def test_the_search_finds_the_same_each_time(read, arguments, expected):
    search = Lookalikes([parse_path(f"args.{path}").steps for path in read.split()]).search
    assert search({"a": 1, "b": 1}) == []
    for _ in range(2):
        assert [".".join(path.steps) for path in search(arguments)] == expected.split()


def declaring(*names, **nested):
    return {"type": "object", "properties": {name: {} for name in names} | nested}


READERS = {
    "deny_if": lambda tools: tools.deny_if("args.vmid", "eq", 105),
    "require": lambda tools: tools.require("args.vmid", "neq", 105, optional=True),
    "cost": lambda tools: tools.quota(9, "day", cost="args.vmid", default_cost=1),
    "per": lambda tools: tools.quota(9, "day", per="args.vmid"),
    "schema": lambda tools: tools.validate(declaring(vmid={"maximum": 99})),
    "model": lambda tools: tools.validate(create_model("Small", vmid=(int, Field(1, le=99)))),
}


@each_way
@pytest.mark.parametrize("reader", READERS)
async def test_a_key_that_differs_by_case_from_one_that_a_rule_reads_is_refused(way, reader):
    guard = Guard()
    READERS[reader](guard.tools("t"))
    calls = {"VMID": 105}, {"vmid": 1, "vmId": 105}, {"vmid": 1, "NODE": "a"}
    async with way(guard, ["t"], declaring("vmid", "node")) as call:
        assert [(await call("t", sent))[0] for sent in calls] == [INVALID, INVALID, OK]


@each_way
@pytest.mark.parametrize(
    ("path", "other", "own"),
    [
        ("args.vm.id", {"vm": {"ID": 105}}, {"vm": {"id": 1, "VM": 105}}),
        ("args.vm.id", {"VM": {"id": 105}}, {"vm": {"id": 1}, "ID": 105}),
        ("args.vm.*.id", {"vm": [{"id": 1}, {"Id": 105}]}, {"vm": [{"id": 1}]}),
    ],
)
async def test_so_it_is_at_any_depth(way, path, other, own):
    guard = Guard()
    guard.tools("t").deny_if(path, "eq", 105)
    async with way(guard, ["t"], declaring("vm")) as call:
        assert [(await call("t", sent))[0] for sent in (other, own)] == [INVALID, OK]


@each_way
async def test_a_key_that_the_tool_declares_is_an_argument_of_its_own(way):
    guard = Guard()
    guard.tools("t").deny_if("args.vmid", "eq", 105)
    calls = {"VMID": 105}, {"Vmid": 105}, {"vmid": 105, "Vmid": 1}
    async with way(guard, ["t"], declaring("vmid", "VMID")) as call:
        assert [(await call("t", sent))[0] for sent in calls] == [OK, INVALID, DENIED]


@pytest.mark.parametrize("way", [ways.authorize, ways.client, ways.server])
async def test_so_is_a_nested_one(way):
    guard = Guard()
    guard.tools("t").deny_if("args.vm.id", "eq", 105)
    async with way(guard, ["t"], declaring(vm=declaring("id", "ID"))) as call:
        assert [(await call("t", {"vm": {key: 105}}))[0] for key in ("ID", "Id")] == [OK, INVALID]


async def test_without_a_schema_no_key_is_declared_and_the_refusal_names_it():
    approval = {"conditions": [{"path": "args.vmid", "op": "eq", "value": 105}]}
    decision = await Guard.from_dict(entry(approval=approval)).authorize("t", {"VMID": 105})
    assert (decision.code, "args.VMID differs" in decision.message) == (INVALID, True)


class Spec(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)
    replica_count: int = 1
    target_env: str = "dev"


async def deploy(spec: Spec | None = None, labels: dict[str, str] | None = None) -> None: ...


@ways.each_way_before_the_server
async def test_the_python_name_of_a_field_does_not_get_past_a_rule_on_its_alias(way):
    guard = Guard()
    guard.tools("deploy").deny_if("args.spec.replicaCount", "gt", 5)
    specs = {"replicaCount": 500}, {"replica_count": 500}, {"replicaCount": 2, "target_env": "a"}
    async with ways.to_functions(way, guard, deploy) as call:
        assert [await call("deploy", spec=spec) for spec in specs] == [DENIED, INVALID, OK]


@ways.each_way_to_functions
async def test_in_a_map_a_key_with_other_separators_is_a_key_of_its_own(way):
    guard = Guard()
    guard.tools("deploy").deny_if("args.labels.cost_center", "eq", "hr")
    maps = {"cost_center": "hr"}, {"cost-center": "hr", "cost_center": "a"}, {"Cost_Center": "hr"}
    async with ways.to_functions(way, guard, deploy) as call:
        assert [await call("deploy", labels=each) for each in maps] == [DENIED, OK, INVALID]


@ways.each_way_before_the_server
async def test_a_key_that_is_read_as_a_number_has_one_spelling(way):
    async def resize(sizes: dict[int, int]) -> None: ...

    guard = Guard()
    guard.tools("resize").deny_if("args.sizes.105", "gt", 5)
    maps = {"105": 9}, {"0105": 9}, {"105.0": 9}, {"-105": 9, "1050": 9}
    async with ways.to_functions(way, guard, resize) as call:
        assert [await call("resize", sizes=each) for each in maps] == [DENIED, INVALID, INVALID, OK]


class Disk(BaseModel):
    size: int = Field(1, le=99)
    parts: list["Disk"] = []


class Machine(BaseModel):
    disks: list[Disk] = []
    spares: dict[str, Disk] = {}


@pytest.mark.parametrize("validator", [Machine, Machine.model_json_schema()])
@pytest.mark.parametrize(
    "holding",
    [
        lambda disk: {"disks": [{}, disk]},
        lambda disk: {"disks": [{"parts": [disk]}]},
        lambda disk: {"spares": {"a": disk}},
    ],
)
async def test_a_validators_keys_are_guarded_below_the_top_level(validator, holding):
    guard = guarded("validate", validator)
    disks = {"size": 1, "Label": "a"}, {"size": 500}, {"Size": 500}
    assert [await code(guard, holding(disk)) for disk in disks] == [OK, INVALID, INVALID]


class Target(BaseModel):
    vmid: int = Field(validation_alias=AliasChoices("vmid", "guest"))


@pytest.mark.parametrize("side", ["client", "server"])
async def test_a_required_argument_cannot_pass_under_an_alias_that_is_not_listed(side):
    server, guard, ran = peers.Server("s"), Guard(), []

    @server.tool()
    def stop(
        node: Annotated[str, Field(validation_alias=AliasChoices("node", "host"))],
        targets: list[Target] | None = None,
    ) -> None:
        ran.append((node, [target.vmid for target in targets or ()]))

    guard.tools("stop").deny_if("args.node", "eq", "prod").deny_if("args.targets.*.vmid", "eq", 105)
    calls = [
        ({"node": "lab"}, "ok"),
        ({"host": "prod"}, INVALID),
        ({"node": "lab", "targets": [{"vmid": 1}, {"guest": 105}]}, INVALID),
        ({"node": "lab", "host": "prod", "targets": [{"vmid": 1, "guest": 105}]}, "ok"),
    ]
    async with peers.guarded(guard, server, side) as peer:
        assert [await peer.code("stop", **sent) for sent, _ in calls] == [c for _, c in calls]
    assert ran == [("lab", []), ("lab", [1])]


@each_way
async def test_an_unlisted_key_is_no_fault_where_an_optional_argument_is_left_out(way):
    guard = Guard()
    guard.tools("t").deny_if("args.vmid", "eq", 105)
    async with way(guard, ["t"], declaring("vmid", "node") | {"required": ["node"]}) as call:
        assert (await call("t", {"node": "a", "session": 105}))[0] == OK


BY_ID, BY_NAME = (declaring(key) | {"required": [key]} for key in ("vmid", "name"))


@pytest.mark.parametrize(
    ("target", "valid"),
    [
        ({"anyOf": [BY_ID, {"type": "string"}]}, {"vmid": 1, "session": 2}),
        ({"anyOf": [BY_ID, BY_NAME]}, {"name": "a", "session": 2}),
        ({"type": "object", "allOf": [BY_ID]}, {"vmid": 1, "session": 2}),
    ],
)
async def test_an_alias_is_refused_if_the_object_fits_no_alternative(target, valid):
    guard, schema = Guard(), declaring(vm=target)
    guard.tools("t").deny_if("args.vm.vmid", "eq", 105)
    assert await guard.authorize("t", {"vm": valid}, schema=schema)
    assert (await guard.authorize("t", {"vm": {"guest": 105}}, schema=schema)).code == INVALID


async def test_a_further_entry_is_not_held_to_the_keys_of_a_named_one():
    guard = Guard()
    guard.tools("t").deny_if("args.vms.*.vmid", "eq", 105)
    schema = declaring(vms=declaring(main=BY_ID) | {"additionalProperties": True})
    assert await guard.authorize("t", {"vms": {"other": {"name": "a"}}}, schema=schema)


class Options(BaseModel):
    force: bool = Field(False, validation_alias=AliasChoices("force", "hard"))


@each_make
async def test_a_wrapped_server_knows_the_aliases_of_an_optional_argument(make):
    server, guard, ran = make("s"), Guard(), []

    @server.tool()
    def stop(
        node: Annotated[str, Field(validation_alias=AliasChoices("node", "host"))] = "lab",
        options: Options | None = None,
    ) -> None:
        ran.append(node)

    guard.tools("stop").deny_if("args.node", "eq", "prod").deny_if("args.options.force", "eq", True)
    calls = {"host": "prod"}, {"options": {"hard": True}}, {"options": {"note": True}}
    async with opened(guard.wrap(server)) as peer:
        assert [await peer.code("stop", **sent) for sent in calls] == [INVALID, INVALID, "ok"]
    assert ran == ["lab"]
