"""Operators, paths, and the table for absent and mistyped arguments."""

import math
import re
from pathlib import Path

import pytest

from mcpguard import Guard
from mcpguard._conditions.condition import parse_condition
from policies import DENIED, INVALID, OK, code, entry, error_of, guarded, nested

NOT_NUMBERS = ["105", "0105", True, [105], {"n": 105}, math.nan, math.inf, object()]
NOT_FINITE = [math.nan, 1e400, [1, -math.inf], {"k": [{"n": math.nan}]}]

# The operator and its value; then arguments for which it holds, fails, and cannot be judged.
OPERATORS = [
    ("eq", 105, [105, 105.0], [104, 105.5, 10**400], NOT_NUMBERS),
    ("eq", True, [True], [False], [1, "true", "yes"]),
    ("eq", "a", ["a"], ["A", "a ", ""], [1, ["a"], "null", " null\n"]),
    ("eq", [1, None], [[1.0, None]], [[2, None], [1], []], [[True, None], [1, 2], "[1, null]"]),
    ("eq", {"k": 1}, [{"k": 1.0}], [{"k": 2}, {}], [{"k": "1"}, '{"k": 1}']),
    ("neq", 105, [104], [105, 105.0], NOT_NUMBERS),
    ("in", [1, 2.5], [1.0, 2.5], [3], NOT_NUMBERS),
    ("in", ("a", "b"), ["b"], ["ab"], [["a"]]),
    ("in", [[1], [2]], [[2]], [[3]], [["2"]]),
    ("not_in", [0, 105], [1], [105.0, -0.0], [*NOT_NUMBERS, False]),
    ("lt", 100, [99.9, -1], [100], NOT_NUMBERS),
    ("lte", 100, [50, 100], [500, 100.1], ["10", True, math.nan, [10]]),
    ("gt", 0, [0.1], [0], NOT_NUMBERS),
    ("gte", 0, [0], [-0.1], NOT_NUMBERS),
    ("between", [100, 109], [100, 109, 104.5], [99, 109.1], NOT_NUMBERS),
    ("regex", "^[a-z]+$", ["abc"], ["abc\n", "a\nb", "", "é"], [1, ["abc"], "a\ud800"]),
    ("regex", "(?i)drop", ["x; DROP y"], ["dro p"], []),
    ("regex", "(a+)+$", ["aa"], ["a" * 100_000 + "b"], []),
    (
        "contains",
        "rm",
        ["a rm b", ["a", "rm"], '["rm"]'],
        ["r m", ["a rm"], [], "[r"],
        [1, [["rm"]]],
    ),
    ("contains", 105, [[1, 105.0]], [[1]], [105, "105", "[105]", ["105"], [105, None]]),
    ("exists", True, [0, "", False, [], 10**400], [None], ["null", *NOT_FINITE]),
    ("exists", False, [None], [0, "", False], ["null", *NOT_FINITE]),
    (
        "within",
        ["/srv/data/", "/pub"],
        ["/srv/data", "/srv/data/a/../b", "//srv/./data/x", "/pub/x"],
        ["/srv/database", "/srv/data/../x", "/"],
        ["data/x", "~/x", "", "/srv/data/\0", "/pub/..\\x", "C:/pub", "/pub/\ud800", 1, ["/pub"]],
    ),
    ("within", Path("/"), ["/x", "/" + "x" * 4095], [], ["/" + "x" * 4096]),
]


@pytest.mark.parametrize(("op", "value", "holds", "fails", "unjudgeable"), OPERATORS)
async def test_each_operator_holds_fails_or_cannot_judge(op, value, holds, fails, unjudgeable):
    require, deny_if = (guarded(verb, "args.a", op, value) for verb in ("require", "deny_if"))
    expected = (holds, OK, DENIED), (fails, INVALID, OK), (unjudgeable, INVALID, INVALID)
    for found, *verdicts in expected:
        for a in found:
            assert [await code(require, {"a": a}), await code(deny_if, {"a": a})] == verdicts, a


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize(("op", "value"), [row[:2] for row in OPERATORS if row[0] != "exists"])
async def test_an_absent_argument_is_judged_like_a_null_one(op, value, optional):
    require = guarded("require", "args.a.*", op, value, optional=optional)
    deny_if = guarded("deny_if", "args.a.*", op, value, optional=optional)
    matches = op in ("neq", "not_in") and not optional
    for arguments in ({}, {"a": None}, {"a": []}, {"a": [None]}, {"a": {"k": None}}):
        assert await code(require, arguments) == (OK if optional else INVALID)
        assert await code(deny_if, arguments) == (DENIED if matches else OK)


@pytest.mark.parametrize(
    ("path", "arguments", "required", "denied"),
    [
        ("args.a.b", {"a": {"b": 1}}, OK, DENIED),
        ("args.a.b", {"a": {"c": 1}}, INVALID, OK),
        ("args.a.b", {"a": '{"b": 1}'}, INVALID, INVALID),
        ("args.a.0", {"a": [1]}, INVALID, INVALID),
        ("args.a.*", {"a": [1, 1]}, OK, DENIED),
        ("args.a.*", {"a": [1, 2]}, INVALID, DENIED),
        ("args.a.*", {"a": [1, None]}, INVALID, DENIED),
        ("args.a.*", {"a": [1, "1"]}, INVALID, INVALID),
        ("args.a.*", {"a": "[1]"}, INVALID, INVALID),
        ("args.a.*.b", {"a": [{"b": 1}, {}, None]}, INVALID, DENIED),
        ("args.*", {"a": 1, "b": None}, OK, DENIED),
        (" args.a ", {"a": 1}, OK, DENIED),
        (["args.a", "args.b"], {"b": 1}, OK, DENIED),
        (["args.a", "args.b"], {"a": 2, "b": 1}, INVALID, DENIED),
        (("args.a", "args.b"), {"a": 1, "b": "1"}, INVALID, INVALID),
    ],
)
async def test_a_path_selects_the_values_that_are_judged(path, arguments, required, denied):
    assert await code(guarded("require", path, "eq", 1), arguments) == required
    assert await code(guarded("deny_if", path, "eq", 1), arguments) == denied


@pytest.mark.parametrize("step", [1, -1])
async def test_a_mistyped_value_refuses_whatever_its_siblings_say(step):
    both = [{"path": f"args.{name}", "op": "eq", "value": 1} for name in "ab"][::step]
    for rules in ({"deny_if": [{"conditions": both}]}, {"approval": {"conditions": both}}):
        guard = Guard.from_dict(entry(**rules))
        assert await code(guard, {"a": 2, "b": 1}) == OK
        assert await code(guard, {"a": 2, "b": "1"}) == INVALID


@pytest.mark.parametrize("text", ['["\\u0072m"]', '["a rm"]'])
async def test_contains_reads_array_text_both_ways(text):
    assert await code(guarded("deny_if", "args.a", "contains", "rm"), {"a": text}) == DENIED
    assert await code(guarded("require", "args.a", "contains", "rm"), {"a": text}) == INVALID


async def test_within_follows_links_on_the_side_of_the_tool(tmp_path):
    for folder in ("data/deep/er", "secret", "odd\\name"):
        (tmp_path / folder).mkdir(parents=True)
    links = {
        "data/out": "secret",
        "data/down": "data/deep/er",
        "in": "data",
        "data/odd": "odd\\name",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    for verb, folder, path, expected in [
        ("require", "data", "data/new", OK),
        ("require", "in", "in/new", OK),
        ("require", "data", "data/out/key", INVALID),
        ("require", "data", "data/out/../key", INVALID),
        ("require", "data", "data/down/../out/key", INVALID),
        ("require", "data", "in/new", INVALID),
        ("deny_if", "secret", "data/out/key", DENIED),
        ("deny_if", "in", "data/new", DENIED),
        ("deny_if", "secret", "data/odd", INVALID),
    ]:
        guard = guarded(verb, "args.a", "within", tmp_path / folder)
        assert await code(guard, {"a": f"{tmp_path}/{path}"}) == expected, (verb, path)


async def test_within_knows_where_a_link_itself_lies(tmp_path):
    data, outside = tmp_path / "data", tmp_path / "outside"
    data.mkdir()
    outside.mkdir()
    (data / "out").symlink_to(outside)
    (outside / "back").symlink_to(data / "file")
    guard = guarded("require", "args.a", "within", data)
    assert await code(guard, {"a": f"{data}/out/back"}) == INVALID


@pytest.mark.parametrize(
    ("rule", "sent", "words"),
    [
        (("require", "args.a", "lte", 100), 777, "args.a must be at most 100."),
        (("require", "args.a", "lte", 100), "777", "args.a must be sent as a JSON number."),
        (("require", "args.a", "in", ["é"]), "777", 'args.a must be one of ["é"].'),
        (("require", "args.a", "not_in", [777]), 777, "args.a must have a permitted value."),
        (("require", "args.a", "exists", False), 777, "args.a must be left out."),
        (("require", "args.b", "exists"), 777, "args.b must be present."),
        (("deny_if", "args.a", "eq", 777), 777, "forbids what was sent for args.a."),
        (("deny_if", "args.b", "neq", 1), 777, "forbids this call without args.b."),
        (("require", "args.b", "lte", 100), 777, "args.b must be at most 100, and is missing."),
        (("deny_if", "args.a.b", "eq", 1), '{"b": 777}', "must be sent as an object."),
    ],
)
async def test_a_refusal_says_what_to_send_and_quotes_no_value(rule, sent, words):
    message = (await guarded(*rule).authorize("t", {"a": sent})).message
    assert message.startswith("Policy violation") and words in message and "777" not in message


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        (("vmid", "eq", 1), "did you mean 'args.vmid'"),
        (("arguments.node", "eq", 1), "did you mean 'args.node'"),
        (("args", "eq", 1), "must start with 'args.'"),
        (("args.a..b", "eq", 1), "empty step"),
        (("args. a", "eq", 1), "stray space"),
        (("args.a[*]", "eq", 1), "write '.*'"),
        (([], "eq", 1), "must not be empty"),
        ((1, "eq", 1), "must be a string"),
        (("args.a", "betwen", 1), "did you mean 'between'"),
        (("args.a", "<=", 1), "did you mean 'lte'"),
        (("args.a", "~", 1), "use one of: eq, neq"),
        (("args.a, args.b", "eq", 1), "as a list"),
        (("args.a", "within", "/home/*/.ssh"), "not patterns"),
        (("args.a", "eq"), "use 'exists'"),
        (("args.a", "eq", [math.nan]), "must be JSON data"),
        (("args.a", "eq", {"k": object()}), "must be JSON data"),
        (("args.a", "eq", nested(70)), "must be JSON data"),
        (("args.a", "in", "abc"), "needs a list"),
        (("args.a", "in", []), "one or more values"),
        (("args.a", "in", [1, True]), "one JSON type"),
        (("args.a", "lt", "5"), "without quotes"),
        (("args.a", "lt", True), "needs a number"),
        (("args.a", "between", [1]), "two numbers"),
        (("args.a", "between", [2, 1]), "lower end first"),
        (("args.a", "regex", 1), "as a string"),
        (("args.a", "regex", "(?=a)"), "look-around"),
        (("args.a", "regex", "(a{1000}){1000}"), "size limit"),
        (("args.a", "regex", re.compile("drop", re.IGNORECASE)), "(?i)"),
        (("args.a", "within", "data"), "absolute folders"),
        (("args.a", "within", []), "absolute folders"),
        (("args.a", "exists", "false"), "true or false"),
    ],
)
def test_a_condition_that_cannot_work_is_an_error(terms, words):
    assert words in error_of(guarded, "deny_if", *terms)


@pytest.mark.parametrize(
    "op",
    [
        *("not_regex", "!regex", "iregex", "nin", "!in", "is", "not", "not_eq", "not_contains"),
        *("not_exists", "nexists", "not_between", "contains_any", "without", "ngt", "outside"),
    ],
)
def test_no_hint_changes_an_operator(op):
    assert "use one of: eq, neq" in error_of(guarded, "deny_if", "args.a", op, 1)


@pytest.mark.parametrize("path", ["env.HOME", "$HOME", "args", "argv.0", "params.name", "tool"])
def test_no_hint_makes_an_argument_of_something_else(path):
    assert "did you mean" not in error_of(guarded, "deny_if", path, "eq", 1)


@pytest.mark.parametrize(
    "keys",
    [
        {"action": "disallow"},
        {"deny_unless": []},
        {"allow_if": []},
        {"no_confirm": True},
        {"rate_limit": "1/millisecond"},
        {"rate_limit": "1/month"},
        {"limits": [{"max": 1, "min": 1, "window": "day"}]},
    ],
)
def test_no_hint_changes_a_keyword(keys):
    assert "did you mean" not in error_of(Guard.from_dict, entry(**keys))


@pytest.mark.parametrize(
    ("op", "value", "expected"),
    [
        ("eq", "${PROD_DB}", "${PROD_DB}"),
        ("in", ["a", "db-${STAGE:-prod}"], "${STAGE:-prod}"),
        ("eq", {"k": ["{{ secrets.db }}"]}, "{{ secrets.db }}"),
        ("regex", "^${PREFIX}-", None),
        ("within", "/home/${USER}/.ssh", "${USER}"),
        ("within", "/home/$USER/.ssh", "$USER"),
        ("within", "C:\\Users\\%USERNAME%", "%USERNAME%"),
        ("within", "C:\\$RECYCLE.BIN", None),
        ("regex", r"\$\{jndi\}", None),
        ("contains", "/$HOME/", None),
        ("contains", "${", None),
        ("eq", 1, None),
    ],
)
def test_a_condition_notices_a_placeholder(op, value, expected):
    assert parse_condition("args.a", op, value, False).placeholder == expected
