"""Validators, and how arguments that are Python objects or too large are read."""

import dataclasses
import datetime
import enum
import math
import types
from decimal import Decimal
from typing import Literal

import pydantic
import pytest

from mcpguard import Guard
from policies import INVALID, OK, code, codes, error_of, guarded, nested

SCHEMA = {
    "type": "object",
    "properties": {"vmid": {"type": "integer", "maximum": 200}, "name": {"pattern": "^[a-z]+$"}},
    "required": ["vmid"],
}


class Mode(enum.Enum):
    FAST = "fast"


class Suspend(pydantic.BaseModel):
    vmid: int = pydantic.Field(le=200)
    mode: Mode = Mode.FAST
    name: str = "a"
    kind: Literal["vm"] = "vm"

    @pydantic.field_validator("name")
    @classmethod
    def letters(cls, name):
        if not name.isalpha():
            raise ValueError(f"{name} is no name")
        return name


@pytest.mark.parametrize("validator", [Suspend, SCHEMA, types.MappingProxyType(SCHEMA), None, True])
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "vmid"),
        ({"vmid": 777}, "args.vmid"),
        ({"vmid": "777"}, "args.vmid"),
        ({"vmid": True}, "args.vmid"),
        ({"vmid": 1, "name": "777"}, "args.name"),
        ({"vmid": 1, "name": "a\n"}, "args.name"),
        ({"vmid": math.nan}, "plain JSON"),
        ({"vmid": 1, "name": "\ud800"}, "plain JSON"),
    ],
)
async def test_a_validator_names_the_argument_and_not_its_value(validator, arguments, words):
    guard = guarded("validate", validator)
    assert await code(guard, {"vmid": 1}, schema=SCHEMA) == OK
    decision = await guard.authorize("t", arguments, schema=SCHEMA)
    assert decision.code == INVALID and words in decision.message and "777" not in decision.message


async def test_a_model_takes_an_enum_as_its_string():
    assert await code(guarded("validate", Suspend), {"vmid": 1, "mode": "fast"}) == OK


async def test_the_tools_own_schema_refuses_unknown_arguments_but_not_the_flag():
    guard = guarded("validate")
    guard.tools("t").require_confirm()
    calls = {"vmid": 1, "confirm": True}, {"vmid": 1, "confirm": True, "VMID": 2}
    assert await codes(guard, *calls, schema=SCHEMA) == [OK, INVALID]
    assert await code(guard, calls[1], schema={"properties": {"vmid": {}, "VMID": {}}}) == OK


@pytest.mark.parametrize("schema", [None, {"type": "objet"}, {"$ref": "other.json"}])
async def test_without_a_usable_schema_the_call_is_refused(schema):
    assert await code(guarded("validate"), {}, schema=schema) == "guard_error"


@pytest.mark.parametrize(
    ("validator", "words"),
    [
        (False, "a validator is"),
        (dict, "a validator is"),
        (Suspend(vmid=1), "a validator is"),
        ({"type": "objet"}, "cannot be used"),
        ({"pattern": "(?=a"}, "cannot be used"),
        ({"$ref": "other.json"}, "cannot be used"),
    ],
)
def test_a_validator_that_cannot_work_is_an_error(validator, words):
    assert words in error_of(guarded, "validate", validator)


@dataclasses.dataclass
class Disk:
    gb: int


class Unlisted(pydantic.BaseModel):
    size: int = pydantic.Field(alias="gb", exclude=True)


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        (Mode.FAST, "fast"),
        (Decimal("1.5"), 1.5),
        (datetime.date(2030, 1, 2), "2030-01-02"),
        (((1,), {2}), [[1], [2]]),
        (pydantic.RootModel[list[int]]([1]), [1]),
        (Disk(1), {"gb": 1}),
        (Unlisted(gb=1), {"gb": 1}),
        (types.MappingProxyType({1: 2, Mode.FAST: 3}), {"1": 2, "fast": 3}),
    ],
)
async def test_python_values_are_judged_and_forwarded_as_json(sent, read):
    decision = await guarded("require", "args.a", "eq", read).authorize("t", {"a": sent})
    assert (decision.code, decision.arguments) == (OK, {"a": read})


@pytest.mark.parametrize("sent", [pydantic.SecretStr("x"), iter("x"), b"\xff", {(1,): 2}])
async def test_what_has_no_json_form_cannot_be_judged(sent):
    assert await code(guarded("deny_if", "args.a", "contains", "x"), {"a": sent}) == INVALID


async def test_what_was_checked_is_a_copy():
    sent = {"a": {"b": [1]}}
    decision = await guarded("require", "args.a.b.*", "eq", 1).authorize("t", sent)
    sent["a"]["b"].append(2)
    assert decision.arguments == {"a": {"b": [1]}}


async def test_arguments_past_the_limits_are_refused_where_a_rule_reads_them():
    guard, cycle = guarded("deny_if", "args.b", "eq", 1), []
    cycle.append(cycle)
    assert await codes(guard, {"a": nested(63)}, {"a": [0] * 999_999}) == [OK, OK]
    for a in (nested(64), [0] * 1_000_000, cycle, [[0] * 10**5] * 10**5):
        assert await code(guard, {"a": a}) == INVALID
        assert await code(Guard(), {"a": a}) == OK
    assert await code(guard, dict.fromkeys(map(str, range(1_000_001)))) == INVALID
