"""`validate()`: what a schema means, the mistakes in one, and those that are costly to check."""

import copy
import math
import uuid
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard import PolicyError
from mcpguard._conditions import validators
from mcpguard._conditions.schemas import compiled
from policies import INVALID, OK, code, codes, guarded, nested

GAVE_UP = "too long or too intricate"


def having(schema, **keys):
    return {"properties": {"a": schema, "b": {}}, **keys}


async def refusal(schema, arguments):
    decision = await guarded("validate").authorize("t", arguments, schema=schema)
    assert decision.code == INVALID
    return decision.message


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^(?!\.)(?!.*\.\.)[\w.]+@[a-z.]+$", "a.b@c.de", "a..b@c.de"),
        (r"^(?!\s*$).+", "a" * 100_000, " " * 100_000),
        (r"^P(?:\d+W|(?!.*W)(?=\d)\d+D)$", "P3D", "PD"),
        (r"^((?!x).)*$", "a" * 4096, "ax"),
        (r"(?<!a)b", "cb", "ab"),
        (r"^(.)\1$", "aa", "ab"),
    ],
    ids=range(6),
)
async def test_a_pattern_may_look_around(pattern, good, bad):
    schema = having({"pattern": pattern})
    calls = {"a": good, "b": "x" * 100_000}, {"a": 1}
    assert await codes(guarded("validate"), *calls, schema=schema) == [OK, OK]
    assert "args.a: the value does not match" in await refusal(schema, {"a": bad})


@pytest.mark.parametrize(
    ("pattern", "text"), [("(?=.*x)a", "a" * 4097), ("^((?=a)a|a)*c", "a" * 40)], ids=range(2)
)
async def test_a_match_that_is_given_up_refuses_wherever_the_pattern_stands(pattern, text):
    for schema, value in [
        ({"pattern": pattern}, text),
        ({"not": {"pattern": pattern}}, text),
        ({"patternProperties": {pattern: False}}, {text: 1}),
    ]:
        assert GAVE_UP in await refusal(having(schema), {"a": value})
        assert await code(guarded("validate"), {"b": "x"}, schema=having(schema)) == OK


async def test_a_pattern_for_keys_may_look_ahead():
    schema = having({"patternProperties": {"^(?!x-)": {"type": "integer"}}})
    calls = {"a": {"x-k": "", "k": 1}}, {"a": {"k": ""}}
    assert await codes(guarded("validate"), *calls, schema=schema) == [OK, INVALID]


@pytest.mark.parametrize(
    ("reference", "name", "marks"),
    [
        ("#main", "A", {"$anchor": "main"}),
        ("#main", "A", {"$dynamicAnchor": "main"}),
        ("urn:main", "A", {"$id": "urn:main"}),
        ("#/$defs/a~1b%20c", "a/b c", {}),
    ],
)
async def test_arguments_are_found_behind_any_local_reference(reference, name, marks):
    schema = {"$ref": reference, "$defs": {name: having({"type": "integer"}, **marks)}}
    calls = {"a": 1}, {"a": "1"}, {"c": 1}
    assert await codes(guarded("validate"), *calls, schema=schema) == [OK, INVALID, INVALID]


@pytest.mark.parametrize("keyword", ["allOf", "anyOf"])
async def test_references_that_multiply_are_followed_once(keyword):
    levels = {f"{n}": {keyword: [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(50)}
    schema = having({"$ref": "#/$defs/0"}, **{"$defs": levels | {"50": {"type": "integer"}}})
    assert await code(guarded("validate"), {"a": 1}, schema=schema) == OK
    assert "args.a" in await refusal(schema, {"a": "1"})


async def test_branches_that_nest_are_not_all_explained():
    array = {"type": "array", "items": {"$ref": "#/properties/a"}}
    schema = having({"anyOf": [array, array | {"maxItems": 4}]})
    assert "args.a" in await refusal(schema, {"a": nested(60)})


async def test_a_reference_into_a_branch_still_refuses():
    schema = having({"anyOf": [{"items": {"type": "string"}}]})
    schema["properties"]["b"] = {"$ref": "#/properties/a/anyOf/0/items"}
    assert await code(guarded("validate"), {"b": "x"}, schema=schema) == OK
    assert "do not fit" in await refusal(schema, {"b": 1})


class Names(pydantic.BaseModel):
    a: list[str] | None = None


@pytest.mark.parametrize(
    ("validator", "words"), [(Names, "20,000 things"), (Names.model_json_schema(), "args.a")]
)
async def test_many_wrong_items_get_one_short_answer(validator, words):
    decision = await guarded("validate", validator).authorize("t", {"a": [1] * 20_000})
    assert decision.code == INVALID and words in decision.message


@pytest.mark.parametrize("validator", [Names, Names.model_json_schema()])
async def test_what_is_no_json_is_refused_even_where_the_schema_does_not_look(validator):
    guard = guarded("validate", validator)
    for value in math.inf, "\ud800", {"\ud800": 1}, 10**4300, object():
        assert "plain JSON" in (await guard.authorize("t", {"b": [{"k": value}]})).message
    for value in 10**400, "é", {"é": [None, True, 0.5]}:
        assert await code(guard, {"b": value}) == OK
    assert await code(guard, {"a": [pydantic.SecretStr("x")]}) == OK


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ({"type": "integer"}, 1, "1"),
        ({"type": ["integer", "null"]}, 1, "1"),
        ({"type": "string", "enum": ["x"]}, "x", "y"),
        ({"const": "x"}, "x", "y"),
        ({"$ref": "#/$defs/n"}, 1, "1"),
        ({"allOf": [{"$ref": "#/$defs/n"}]}, 1, "1"),
        ({"anyOf": [{"type": "integer"}, {"type": "array"}]}, [], "1"),
        ({"oneOf": [{"type": "integer"}, {"type": "array"}]}, [], "1"),
    ],
)
async def test_nullable_admits_null_and_nothing_else(field, good, bad):
    schema = having(field | {"nullable": True}, **{"$defs": {"n": {"type": "integer"}}})
    written, calls = copy.deepcopy(schema), [{"a": None}, {"a": good}, {"a": bad}]
    assert await codes(guarded("validate"), *calls, schema=schema) == [OK, OK, INVALID]
    assert await codes(guarded("validate", schema), *calls) == [OK, OK, INVALID]
    assert schema == written


async def test_nullable_in_data_is_no_keyword():
    value = {"type": "integer", "nullable": True}
    assert await code(guarded("validate"), {"a": value}, schema=having({"const": value})) == OK


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\w+$", "Müller", "Müller!"),
        (r"^[\w-]{1,255}$", "Müller-李", "a b"),
        (r"^(?!_)\w+$", "Müller", "_Müller"),
        (r"^\W$", "ü", "u"),  # as JavaScript reads it
        (r"^[^]\cA$", "ü\x01", "ü"),  # which only JavaScript reads
        (r"\A\p{Greek}+\z", "αβ", "ab"),  # which only pydantic reads
        (r"^[a-z]+$", "muller", "müller"),
    ],
)
async def test_a_servers_pattern_admits_what_the_server_may_take(pattern, good, bad):
    schema = having({"pattern": pattern})
    assert await codes(guarded("validate"), {"a": good}, {"a": bad}, schema=schema) == [OK, INVALID]


async def test_a_refusal_blames_no_value_that_the_server_takes():
    schema = {"properties": {"a": {"pattern": r"^\w+$"}, "b": {"type": "integer"}}}
    assert "args.b" in await refusal(schema, {"a": "Müller", "b": "x"})


async def test_an_authors_pattern_is_read_as_the_standard_says():
    assert await code(guarded("validate", having({"pattern": r"^\w+$"})), {"a": "ü"}) == INVALID


@pytest.mark.parametrize("draft", [{}, DRAFT_7])
@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("email", "ann@example.com", "ann"),
        ("date", "2026-02-28", "2026-02-30"),
        ("uuid", str(uuid.UUID(int=1)), "1"),
        ("uuid4", str(uuid.UUID(int=1, version=4)), str(uuid.UUID(int=1, version=1))),
        ("ipv4network", "10.0.0.0/8", "10.0.0.1/8"),
    ],
)
async def test_a_format_is_asserted_only_in_the_authors_schema(name, good, bad, draft):
    schema, calls = having({"format": name}, **draft), [{"a": good}, {"a": bad}]
    assert await codes(guarded("validate", schema), *calls) == [OK, INVALID]
    assert await codes(guarded("validate"), *calls, schema=schema) == [OK, OK]
    assert validators.for_output(schema)({"a": bad}) is None


def test_an_equal_schema_is_compiled_once_and_a_changed_one_anew():
    schema = having({"const": 1})
    first = compiled(schema, by_author=False)
    assert compiled(having({"const": 1}), by_author=False) is first
    schema["properties"]["a"]["const"] = True
    assert validators.for_tool(schema)({"a": True}) is None
    assert validators.for_tool(having({"const": 1}))({"a": True}) is not None


def test_a_schema_that_is_too_deep_is_a_policy_error():
    schema = {}
    for _ in range(5_000):
        schema = {"not": schema}
    with pytest.raises(PolicyError):
        validators.for_tool(schema)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (having({"maximun": 100}), "At properties.a in the schema, 'maximun' is not a keyword"),
        (having({"maximun": 100}), "write 'maximum'"),
        (having({"items": {"anyOf": [{}, {"max_length": 1}]}}), "a.items.anyOf.1 in"),
        (having({"max_length": 1}), "write 'maxLength'"),
        (having({"le": 1}), "write 'maximum'"),
        (having({"item": {"type": "string"}}), "write 'items'"),
        (having({"unit": "GB"}), "'x-unit'"),
        ({"$defs": {"n": {"minimun": 1}}}, "At $defs.n in"),
        ({"$ref": "#/components/n", "components": {"n": {"minimun": 1}}}, "At components.n in"),
        ({"propertes": {"type": {"type": "string"}}}, "write 'properties'"),
        ({"vmid": {"type": "integer"}}, "top of the schema, 'vmid' is not a keyword; if it is"),
        ({"id": {"type": "integer"}}, "put it under 'properties'"),
        (having({"type": "object", "types": {"type": "array"}}), "put it under 'properties'"),
        ({"properties": {"additionalProperties": False}}, "write it beside 'properties'"),
        ({"maximum": 100}, "put it in a field"),
        (having({"type": "array", "maxLength": 3}), "write 'maxItems'"),
        (having({"type": "string", "maximum": 3}), "write 'maxLength'"),
        (having({"type": "array", "format": "email"}), "put it under 'items'"),
        (having({"type": "integer", "pattern": "1"}), "change 'type'"),
        (having({"format": "emial"}), "write 'email'"),
        (having({"format": "url"}), "write 'uri'"),
        (having({"format": "phone"}), "write a 'pattern'"),
        (having({"prefixItems": [{}]}, **DRAFT_7), "ignored by draft-07"),
        (having({"$ref": "#/properties/b", "maximum": 1}, **DRAFT_7), "beside '$ref'"),
        (having({"$recursiveRef": "#"}), "write '$dynamicRef'"),
        (having({"additionalItems": False}), "write 'items'"),
        (having({"then": False}), "add 'if'"),
        (having({1: "\n"}), "'1' is not a keyword"),
    ],
)
def test_a_part_that_checks_nothing_is_a_mistake(schema, words):
    assert words in validators.mistake_in(schema)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    friends: list["Cat"] = []


class Dog(pydantic.BaseModel, extra="forbid"):
    kind: Literal["dog"]


class Everything(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(discriminator="kind", examples=[{"maximun": 1}])
    size: int | None = pydantic.Field(None, ge=1, deprecated=True)
    pair: tuple[pydantic.UUID4, pydantic.IPvAnyNetwork, pydantic.HttpUrl, pydantic.SecretStr]
    files: dict[Annotated[str, pydantic.Field(pattern="^a")], Path | bytes]
    other: tuple[Decimal, timedelta, pydantic.Json[list[int]], pydantic.Base64Str, set[int]]


@pytest.mark.parametrize(
    "schema",
    [
        {},
        Everything.model_json_schema(),
        Cat.model_json_schema(),
        {"properties": {"maximun": {}, "properties": True}, "x-owner": {"team": "red"}},
        having({"default": {"maximun": 1}, "const": {"size": {}}, "$comment": "why"}),
        having({"type": ["string", "integer"], "maximum": 1, "maxLength": 1}),
        having({"$ref": "#/properties/b", "maximum": 1}),
        having({"$ref": "#/properties/b", "description": "as zod writes it"}, **DRAFT_7),
        having({"type": "string", "format": "cuid", "pattern": "^c", "id": "Cuid"}, **DRAFT_7),
        having({"items": [{}], "additionalItems": False}, **DRAFT_7),
        having({"type": "integer", "format": "uint32", "nullable": True, "example": 1}),
        {"$ref": "#/components/schemas/A", "components": {"schemas": {"A": having({})}}},
    ],
)
def test_a_sound_schema_has_no_mistake(schema):
    assert validators.mistake_in(schema) is None
    validators.for_schema(schema)


KEYS = st.sampled_from(
    ["type", "format", "properties", "items", "$ref", "$schema", "anyOf", "a", 1]
)
VALUES = st.none() | st.booleans() | st.sampled_from(["#/a", "#/anyOf/0", "string", "email", 1])


@given(st.recursive(VALUES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)), KEYS)
def test_looking_for_mistakes_never_raises(value, key):
    validators.mistake_in({key: value})
    validators.mistake_in(having({key: value}))
