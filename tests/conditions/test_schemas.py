"""`validate()` with schemas and arguments that are costly to check."""

import math

import pydantic
import pytest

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
