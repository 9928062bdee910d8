"""What rules see of a handler's parameters: aliases, defaults, secrets and look-alike types."""

import dataclasses
import enum
import inspect
from pathlib import Path
from typing import Annotated, Any

import pydantic.dataclasses
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, SecretStr
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from mcpguard import Guard, PolicyError, PolicyViolation
from peers import Server, connect, text

each_way = pytest.mark.parametrize("wrapped", [False, True])


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    vm_id: int = Field(alias="vmId")


class Validated(BaseModel):
    vm_id: int = Field(validation_alias="vmId")


class Chosen(BaseModel):
    vm_id: int = Field(validation_alias=AliasChoices("vmId", "id"))


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    vm_id: int


class Pathed(BaseModel):
    vm_id: int = Field(validation_alias=AliasChoices(AliasPath("vmId"), "id"))


class Early(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    vm_id: "Later"


@pydantic.dataclasses.dataclass(config=ConfigDict(alias_generator=to_camel))
class EarlyData:
    vm_id: "Later"


Later = int


@each_way
@pytest.mark.parametrize(
    ("model", "sent"),
    [
        (Open, {"vmId": 105, "vm_id": 200}),
        (Validated, {"vmId": 105}),
        (Chosen, {"id": 105}),
        (Camel, {"vmId": 105}),
        (Pathed, {"id": 105}),
        (Early, {"vmId": 105}),
        (EarlyData, {"vmId": 105}),
    ],
)
async def test_a_field_is_judged_under_the_name_that_the_schema_lists(wrapped, model, sent):
    guard, server = Guard(), Server("s")

    @server.tool()
    @guard.deny_if("args.spec.vmId", "between", [100, 109])
    @guard.validate()
    async def stop(spec: model) -> str:
        return f"stopped {spec.vm_id}"

    async with connect(guard.wrap(server) if wrapped else server) as peer:
        assert "Policy violation" in text(await peer.call("stop", spec=sent))
        assert text(await peer.call("stop", spec={"vmId": 200})) == "stopped 200"


@each_way
@pytest.mark.parametrize(
    ("kind", "field"),
    [
        (int, Field(validation_alias="vmId")),
        (int, Field(alias="id", validation_alias="vmId")),
        (Annotated[int, Field(alias="id")], Field(alias="vmId")),
    ],
)
async def test_so_is_a_parameter(wrapped, kind, field):
    guard, server = Guard(), Server("s")
    guard.tools("stop").deny_if("args.vmId", "eq", 105)

    @server.tool()
    @guard.require("args.vm_id", "gt", 0)
    async def stop(vm_id: kind = field) -> str:
        return "stopped"

    async with connect(guard.wrap(server) if wrapped else server) as peer:
        assert "Policy violation" in text(await peer.call("stop", vmId=105))
        assert text(await peer.call("stop", vmId=200)) == "stopped"


def test_a_path_to_no_field_fails_at_once():
    def stop(spec: Camel): ...

    with pytest.raises(PolicyError, match=r"args\.spec\.vm_id names no field"):
        Guard().deny_if("args.spec.vm_id", "eq", 105)(stop)


async def test_a_type_with_no_schema_is_left_for_the_call():
    class Spec(dict): ...

    @Guard().deny_if("args.spec.id", "eq", 105)
    async def stop(spec: Spec): ...

    with pytest.raises(PolicyViolation):
        await stop(Spec(id=105))


@each_way
async def test_validate_takes_what_the_handler_takes(wrapped):
    events, server = [], Server("s")
    guard = Guard(audit=events.append, audit_args=["args.*"])

    @server.tool()
    @guard.validate()
    @guard.quota(1, "day", per="args.vmid")
    async def create(
        vmid: int,
        phrase: SecretStr,
        disks: Annotated[list[int], Field(default_factory=list)],
        note: str = None,  # noqa: RUF013
        tags: list[str] = Field(default_factory=list),  # noqa: B008
    ) -> str:
        return phrase.get_secret_value()

    async with connect(guard.wrap(server) if wrapped else server) as peer:
        assert text(await peer.call("create", vmid=1, phrase="open", disks=[1])) == "open"
    assert events[0]["arguments"]["phrase"] == ("open" if wrapped else "<SecretStr>")


async def test_a_type_from_the_users_own_agents_package_is_an_argument():
    guard, runtime = Guard(), enum.Enum("Runtime", {"HOST": "host"}, module="agents.models")
    guard.tools("run").deny_if("args.where", "eq", "host")

    @guard.protect()
    async def run(where: runtime): ...

    with pytest.raises(PolicyViolation):
        await run(runtime.HOST)


@dataclasses.dataclass
class Plain:
    vm_id: int
    size: int = 1


class Holder(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    target: Plain


class Row(TypedDict):
    vm_id: Annotated[int, Field(validation_alias=AliasChoices("vmId", "id"))]


@pytest.mark.parametrize(("kind", "path"), [(Holder, "args.spec.target"), (Row, "args.spec")])
async def test_an_alias_that_the_value_forgets_is_never_passed_over(kind, path):
    async def stop(spec: kind): ...

    with pytest.raises(PolicyError, match="names an alias"):
        Guard().deny_if(f"{path}.vmId", "eq", 105)(stop)
    guard = Guard()
    guard.all_tools.deny_if(f"{path}.size", "eq", 105)
    guarded = guard.protect()(stop)
    await guarded({})
    guard.all_tools.deny_if(f"{path}.vmId", "eq", 105)
    with pytest.raises(PolicyViolation, match="cannot be enforced"):
        await guarded({})


class Unaliased(Camel):
    model_config = ConfigDict(validate_by_alias=False, validate_by_name=True)


@dataclasses.dataclass
class Passing:
    vm_id: dataclasses.InitVar[int]


@pytest.mark.parametrize("kind", [Unaliased, Passing])
@pytest.mark.parametrize("name", ["vm_id", "vmId"])
def test_nor_is_a_field_that_the_value_cannot_show(kind, name):
    async def stop(spec: kind): ...

    with pytest.raises(PolicyError, match=r"does not keep|names no field"):
        Guard().deny_if(f"args.spec.{name}", "eq", 105)(stop)


async def test_a_rule_by_name_may_use_either_name_of_a_parameter():
    guard = Guard()
    guard.all_tools.deny_if("args.vmid", "eq", 105)

    @guard.protect()
    async def stop(vmid: Annotated[int, Field(alias="vmId")]): ...

    await stop(vmid=200)
    with pytest.raises(PolicyViolation):
        await stop(vmid=105)


async def outcome(call):
    try:
        await call
    except PolicyViolation as violation:
        return violation.decision.code
    return "ok"


async def bare(tool_context=None): ...
async def vague(tool_context: Any = None): ...
async def unimported(tool_context: "Unimported" = None): ...  # noqa: F821
async def typed(tool_context: str | list | None = None): ...
async def unbound(self=None): ...


@pytest.mark.parametrize("function", [bare, vague, unimported, typed, unbound])
@pytest.mark.parametrize("value", ["prod", ["prod"], ("prod",), {"prod"}], ids=repr)
async def test_data_is_judged_though_its_parameter_has_a_name_that_hosts_fill_in(function, value):
    guard, (name,) = Guard(), inspect.signature(function).parameters
    guard.tools("act").deny_if(f"args.{name}", "contains", "prod")
    act = guard.protect("act")(function)
    assert await outcome(act(value)) == "denied"
    assert await outcome(act(**{name: value})) == "denied"
    assert await outcome(act("test")) == "ok"


@pytest.mark.parametrize(
    "value", [Path("prod"), enum.Enum("Stage", {"LIVE": "prod"}).LIVE], ids=str
)
async def test_so_is_any_value_of_a_tool_context_that_a_rule_can_read(value):
    guard = Guard()
    guard.tools("bare").deny_if("args.tool_context", "eq", "prod")
    assert await outcome(guard.protect()(bare)(value)) == "denied"


async def test_a_hosts_object_under_such_a_name_is_no_argument():
    events = []
    act = Guard(audit=events.append).validate()(bare)
    assert await outcome(act(tool_context=object())) == "ok"
    assert events[0]["argument_names"] == []


each_verb = pytest.mark.parametrize(
    ("verb", "op", "refusal"),
    [("deny_if", "eq", "denied"), ("require", "neq", "invalid_arguments")],
)


class Spec(BaseModel):
    vmid: int


@dataclasses.dataclass
class PlainSpec:
    vmid: int


class SpecDict(TypedDict):
    vmid: int


@pytest.mark.parametrize("kind", [Spec, PlainSpec, SpecDict])
@pytest.mark.parametrize("path", ["args.vmid", "args.spec.vmid"])
@each_verb
async def test_a_rule_by_name_reads_the_fields_of_a_lone_model(kind, path, verb, op, refusal):
    """Pydantic AI lists them in its place. That is not imported here, and need not be."""
    guard = Guard()
    getattr(guard.tools("stop"), verb)(path, op, 105)

    @guard.protect()
    async def stop(spec: kind) -> None: ...

    assert [await outcome(stop(kind(vmid=vmid))) for vmid in (105, 1)] == [refusal, "ok"]


@each_verb
async def test_so_it_does_on_a_wrapped_server(verb, op, refusal):
    guard, server = Guard(), Server("s")
    getattr(guard.tools("stop"), verb)("args.vmid", op, 105)

    @server.tool()
    @guard.protect()
    async def stop(spec: Spec) -> None: ...

    async with connect(guard.wrap(server)) as peer:
        assert await peer.code("stop", spec={"vmid": 105}, vmid=1) == refusal
        assert await peer.code("stop", spec={"vmid": 1}) == "ok"
