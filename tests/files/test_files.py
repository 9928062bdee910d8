"""What the keys of a policy file mean, the errors for bad ones, and the JSON Schema of both."""

import json
import runpy
from types import MappingProxyType

import jsonschema_rs
import pytest

from mcpguard import Guard
from policies import (
    DENIED,
    INVALID,
    LIMITED,
    OK,
    SAMPLES,
    code,
    codes,
    condition,
    entry,
    error_of,
    limit,
    nested,
    policy,
)
from support import ROOT

FROZEN = SAMPLES / "version-1.json"
SCHEMA = json.loads((ROOT / "docs" / "policy.schema.json").read_bytes())
fits_schema = jsonschema_rs.validator_for(SCHEMA).is_valid

ASKS, UNCONFIRMED = "approval_denied", "confirmation_required"
FITTING = {"name": "a", "cores": 8, "disks": [{"gb": 1}], "iso": "/isos/a", "tags": ["agent"]}
UNFITTING = [
    *({"node": "c"}, {"name": "A"}, {"cores": 0}, {"cores": 9}, {"iso": "/etc"}, {"tags": []}),
    *({"disks": [{"gb": 0}]}, {"disks": [{"gb": 100}]}, {"user": "root"}, {"vlan": 1}, {"hook": 1}),
]

# Calls in a row, their codes, and words of the last verdict. Rows may be added, never changed.
MEANING = [
    ("other", [{}], [DENIED], "No such tool"),
    ("vm_other", [{}], [DENIED], "No such tool"),
    ("vm_delete", [{}], [DENIED], "No such tool"),
    ("vm_get_a", [{"vmid": 99}, {"newid": 100}], [OK, DENIED], "Production."),
    ("vm_get_b", [{}] * 101, [OK] * 100 + [LIMITED], "Wait 3600 s"),
    ("vm_list", [{}] * 3, [OK, OK, LIMITED], "Wait 30 s"),
    ("vm_wipe", [{}], [DENIED], "Ask the operator."),
    ("vm_shred", [{}], [DENIED], "Never."),
    ("vm_migrate", [{}], [ASKS], ""),
    ("vm_restore", [{}], [ASKS], ""),
    (
        "vm_stop",
        [{}, {"confirm": True}, {"confirm": True, "force": True}],
        [UNCONFIRMED, OK, ASKS],
        "",
    ),
    ("vm_reset", [{"sure": True, "x": 1}, {"confirm": True}], [OK, UNCONFIRMED], "Data is lost."),
    ("vm_ping", [{"x": 1}, {}, {}, {}, {}], [INVALID, OK, OK, OK, LIMITED], "Wait 1 s"),
    ("vm_name", [{"name": "a"}, {}], [OK, INVALID], "Give a name."),
    ("vm_reboot", [{"vmid": 1}, {"vmid": 2}, {"vmid": 1}], [OK, OK, LIMITED], "Wait 90 s"),
    ("vm_grow", [{}, {"gb": 6}, {"gb": 1}], [OK, OK, LIMITED], "No more memory."),
    ("vm_clone", [{}, {}], [OK, LIMITED], "Wait 86400 s"),
    ("vm_create", [{"node": "a", **FITTING}, {}], [OK, INVALID], "Outside the template."),
    *(("vm_create", [{"node": "a"} | change], [INVALID], "template") for change in UNFITTING),
]


@pytest.mark.parametrize(("tool", "calls", "expected", "words"), MEANING)
async def test_a_version_1_file_keeps_its_meaning(tool, calls, expected, words, clock):
    guard = Guard.from_file(FROZEN, clock=clock, approver=lambda call: False)
    decisions = [await guard.authorize(tool, call, schema={"type": "object"}) for call in calls]
    assert [decision.code for decision in decisions] == expected
    assert words in decisions[-1].message


def test_the_version_1_file_uses_every_key():
    keys = {key for model in (SCHEMA, *SCHEMA["$defs"].values()) for key in model["properties"]}
    frozen = "".join(path.read_text() for path in SAMPLES.glob("version-1*.json"))
    assert [key for key in keys if f'"{key}":' not in frozen] == []


@pytest.mark.parametrize(
    ("rules", "exact", "pattern"),
    [
        ({}, OK, OK),
        ({"action": "Allow", "rate_limit": "1/day"}, OK, OK),
        ({"rate_limit": "1/day"}, OK, DENIED),
        ({"require": [], "deny_if": [], "limits": []}, OK, DENIED),
        ({"confirm": False}, OK, DENIED),
        ({"deny_if": [{"conditions": []}]}, DENIED, DENIED),
    ],
)
async def test_which_entries_allow(rules, exact, pattern):
    assert await code(Guard.from_dict(policy(tools={"t": rules}))) == exact
    assert await code(Guard.from_dict(policy(tools={"t*": rules}))) == pattern


async def test_all_tools_allows_nothing():
    assert await code(Guard.from_dict(policy(all_tools={}))) == DENIED


async def test_a_refusal_names_its_rule_and_falls_back_on_the_reason_of_the_entry():
    guard = Guard.from_dict(
        policy(tools={"a.b": {"reason": "No", "deny_if": [{"conditions": []}]}})
    )
    decision = await guard.authorize("a.b")
    assert decision.rule == 'policy: tools["a.b"].deny_if[0]' and "refused. No." in decision.message


async def test_any_mapping_or_tuple_will_do_and_later_changes_do_not_count():
    listed = [1]
    rule = {"conditions": (MappingProxyType({"path": ("args.a",), "op": "IN", "value": listed}),)}
    tools = MappingProxyType({"t": {"require": (rule,)}})
    guard = Guard.from_dict(MappingProxyType(policy("Deny", version=1, hide=("u",), tools=tools)))
    listed.append(2)
    assert await codes(guard, {"a": 1}, {"a": 2}) == [OK, INVALID]


BAD_SHAPES = [
    (None, "the policy is empty"),
    ([], "must be an object"),
    ({"version": "1"}, "default: this key is required"),
    ({"default": "deny"}, "version: this key is required"),
    (policy(version="2"), 'reads version "1"'),
    (policy(version=True), 'reads version "1"'),
    (policy("dney"), "default: 'dney' is not valid here; did you mean 'deny'?"),
    (policy(tols={}), "tols: unknown key; did you mean 'tools'?"),
    (policy(tools=[]), "tools: expected an object"),
    (policy(tools={"t": None}), "tools.t: expected an object"),
    (policy(tools={"": {}}), 'tools[""]: expected some text'),
    (policy(all_tools=None), "all_tools: expected an object"),
    (policy(hide="t"), "hide: expected a list"),
    (policy(hide=[1]), "hide[0]: expected some text"),
    (entry(approval="alwasy"), "tools.t.approval: expected true or false"),
    (entry(approval={"timout": 1}), "approval.timout: unknown key; did you mean 'timeout'?"),
    (entry(approval={"timeout": 0}), "approval.timeout: expected a number"),
    (entry(require_confirm=True), "did you mean 'confirm'?"),
    (entry(deny=True), "did you mean 'action: deny'?"),
    (limit(increment="args.n"), "a path belongs in 'increment_from'"),
    (entry(confirm=None), "confirm: expected true or false"),
    (entry(action=None), "action: null is not valid"),
    (entry(rate_limit="abc/m"), "tools.t.rate_limit: 'abc/m' is not a rate"),
    (entry(rate_limit={"burts": 1}), "did you mean 'burst'?"),
    (entry(rate_limit={"max": 1}), "needs 'max' and 'window'"),
    (entry(validate={"schema": True}), "validate.schema: expected a JSON Schema object"),
    (entry(validate={"type": "object"}), "validate.type: unknown key"),
    (entry(require=[{"conditions": []}]), "conditions: expected at least one condition"),
    (entry(deny_if=[{}]), "deny_if[0].conditions: this key is required"),
    (limit(rate="1/day"), "limits[0]: a limit needs"),
    (limit(max="5"), "limits[0].max: expected a number from 1 to 1,000,000,000,000,000, without"),
    (limit(window="minuet"), "did you mean 'minute'?"),
    (limit(per="vmid"), "limits[0].per: the path"),
    (condition(value=None), "conditions[0].value: this is empty or null"),
    (condition(value=1, optional="true"), "optional: expected true or false"),
    (condition(value=1, optinal=True), "did you mean 'optional'?"),
    (condition([], value=1), "must not be empty"),
]

# The schema leaves these to the loader.
BAD_MEANINGS = [
    (policy(all_tools={"action": "allow"}), "all_tools allows nothing"),
    (policy(tools={"t ": {}}), "stray space"),
    (entry(reason="Too risky"), "a reason alone refuses nothing"),
    (entry(action="deny", reason="a", on_deny="b"), "keep one"),
    (entry(validate={"schema": {"type": "objet"}}), "cannot be used"),
    (limit(increment=1, increment_from="args.a"), "not both"),
    (limit(increment=6), "can never fit"),
    (condition(), "needs a JSON value"),
    (condition(op="lt", value="5"), "needs a number, without quotes"),
]

NOT_JSON = [
    (policy(tools={1: {}}), "tools: a key is text, not 1"),
    (policy(hide={"t"}), "hide: JSON cannot hold a value of type set"),
    (condition(value=float("inf")), "JSON cannot hold inf"),
    (policy(description=nested(5000)), "at most 64 levels"),
    (policy(description=nested(40, lambda inner: [inner, inner])), "at most 8 MiB"),
]


@pytest.mark.parametrize(("data", "words"), BAD_SHAPES + BAD_MEANINGS + NOT_JSON)
def test_a_bad_policy_is_an_error_with_its_place(data, words):
    message = error_of(Guard.from_dict, data)
    assert words in message and "policy: " in message


def test_one_error_lists_every_problem():
    def counted(most):
        return {"limits": [{"counter": "c", "max": most, "window": "day"}]}

    tools = {"a": counted(1), "b": counted(2), "c": {"confrim": True, "rate_limit": "1/m"}, "d": 1}
    heading, *lines = error_of(Guard.from_dict, {"version": 2, "hide": [1], "tools": tools}).split(
        "\n"
    )
    assert heading == "7 problems in the policy:"
    assert {line.split(": ")[1] for line in lines} == {
        *("version", "default", "hide[0]", "tools.b.limits[0]"),
        *("tools.c.confrim", "tools.c.rate_limit", "tools.d"),
    }


def test_a_flood_of_problems_is_cut_short():
    lines = error_of(Guard.from_dict, entry(require=[{"conditions": [1] * 1000}] * 1000)).split(
        "\n"
    )
    assert (lines[0], len(lines)) == ("over 500 problems in the policy:", 501)


def test_the_published_schema_is_current(capsys):
    module = "mcpguard._files.schema"
    runpy.run_module(module, run_name="__main__")
    assert json.loads(capsys.readouterr().out) == SCHEMA, f"python -m {module} writes it again"


@pytest.mark.parametrize(
    "data",
    [
        json.loads(FROZEN.read_bytes()),
        policy("allow", version=1),
        entry(approval={"timeout": None}, action="require_approval"),
        entry(rate_limit="10 per 30 seconds", validate={}, confirm={}),
        limit(max=5.0, window=0.5, increment=0.5),
        condition(op="exists"),
    ],
)
def test_the_schema_accepts_what_the_loader_accepts(data):
    assert Guard.from_dict(data) and fits_schema(data)


def test_the_schema_refuses_every_bad_shape():
    assert [data for data, _ in BAD_SHAPES if fits_schema(data)] == []
