"""Taking secrets out of text and data."""

import json
import random
import re
from pathlib import Path

import pytest

from mcpguard import _secrets
from mcpguard._refusal import Unreadable
from mcpguard._secrets.redactor import Redactor
from policies import error_of, nested

R = "[redacted]"
FAKE = Redactor([r"FAKE-\d+", r"^\d{9}$", r"t=\S+", r'"pin": ?\d+'], ["Ssn"], defaults=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("é FAKE-1, \ud800 FAKE-\u0663.", "é @, \ud800 @."),
        ('{ "a":42.0,\n"b" : "caf\\u00e9 FAKE-1\\n" }', '{ "a":42.0,\n"b" : "caf\\u00e9 @\\n" }'),
        (r'["\ud83d\ude00\u0046AKE\u002d1!"]', r'["\ud83d\ude00@!"]'),
        (r'"\u0046AKE-1"', '"@"'),
        (r'cut short: {"a": "\u0046AKE-1', 'cut short: {"a": "@'),
        ('{"FAKE-1": [123456789, "123456789", 1234]}', '{"@": ["@", "@", 1234]}'),
        ('{"a":"t=1","b":2},t=2 x', '{"a":"@","b":2},@ x'),
        (r'C:\new "ssn": "a" [123456789]', r'C:\new "ssn": "@" ["@"]'),
        ("t=a[1]b c", "@ c"),
        ('{"pin": 12, "b": 1}', '{"@": "@", "b": 1}'),
        ('{"SSN": {"a": ["]", 1]}, "ssn2": 1, "ssn": null}', '{"SSN": "@", "ssn2": 1, "ssn": "@"}'),
        (r'a 5" disk: {"\u0073sn" : "a\"b"} ok', r'a 5" disk: {"\u0073sn" : "@"} ok'),
        ('{"ssn": ["a", "b', '{"ssn": "@"'),
        (r'{"a": "{\"ssn\": 1, \"b\": 2.0}"}', r'{"a": "{\"ssn\": \"@\", \"b\": 2.0}"}'),
        (r'body="{\"ssn\": [1, 2]}" C:\dir', r'body="{\"ssn\": \"@\"}" C:\dir'),
        ('\0 ["\\u0000", "\\u0046AKE-1"]', '\0 ["\\u0000", "@"]'),
    ],
    ids=ascii,
)
def test_only_the_secret_changes(text, expected):
    assert FAKE.text(text) == expected.replace("@", R)


def test_a_match_in_an_escape_is_none():
    assert Redactor([r"\d{4}"]).text(r'["it\u2019s 2019"]') == r'["it\u2019s [redacted]"]'


def test_overlapping_matches_go_together():
    assert Redactor(["abc", "abcde", "ef"]).text("xabcdefx") == f"x{R}x"


def test_patterns_read_as_those_of_conditions_do():
    redactor = Redactor([r"k=[^;&&|]+", r"<[\w-.]{1,255}\>", r"#[^\W_]+"])
    assert redactor.text("k=a;b <é-.> #é_") == f"{R};b {R} {R}_"


def test_data_keeps_its_shape_and_is_not_changed_in_place():
    def data(secret, number, hidden):
        return {"a": [secret, 42.0, number, True, None], "b": {"sSN": hidden}, "c": {"d": []}}

    original = data("FAKE-1", 123456789, {"x": 1})
    redacted = FAKE.data(original)
    assert json.dumps(redacted) == json.dumps(data(R, R, R))
    assert original == data("FAKE-1", 123456789, {"x": 1}) and redacted["c"] is original["c"]


def test_keys_that_are_redacted_alike_stay_apart():
    assert FAKE.data({"FAKE-1": 1, "FAKE-2": 2}) == {R: 1, f"{R} 2": 2}
    assert FAKE.data({"FAKE-1": 1, R: 2}) == {f"{R} 2": 1, R: 2}


@pytest.mark.parametrize(
    "value",
    ["a\\nb", '{"ssn": "[redacted]"}', {"a": [1, 2.0, None, "ssn"], "ssn": R}, nested(128), 7],
    ids=range(5),
)
def test_what_has_no_secret_comes_back_itself(value):
    assert FAKE.data(value) is value


# Put together here, so that no scanner takes this file for a leak.
PEM = "-----{} RSA PRIVATE KEY-----"
TOKENS = [
    *("AKIA" + "A1" * 8, "ghp_" + "a1" * 18, "github_pat_" + "a_" * 41, "glpat-" + "a" * 20),
    *("xoxb-" + "1-" * 10, "sk-ant-" + "a-" * 20, "sk-" + "a" * 48, "sk_live_" + "a" * 24),
    *("AIza" + "a" * 35, "npm_" + "a" * 36, "Bearer " + "a" * 30, "eyJ" + "a" * 17 + ".eyJaa.bb"),
    f"{PEM.format('BEGIN')}\nabc\n{PEM.format('END')}",
]


@pytest.mark.parametrize("token", TOKENS, ids=range(len(TOKENS)))
def test_a_well_known_form_is_redacted_by_default(token):
    assert Redactor().text(f"a\n{token} b") == f"a\n{R} b"
    assert Redactor().text(json.dumps([f"a\n{token}", 1])) == json.dumps([f"a\n{R}", 1])
    assert FAKE.text(token) is token


def test_a_private_key_that_is_cut_short_is_redacted():
    assert Redactor().text(f"a {PEM.format('BEGIN')}\nabc") == f"a {R}"


@pytest.mark.parametrize("before", ["\x1b[01;32m", "\x1b[K", "%3D"], ids=ascii)
def test_a_token_is_found_after_an_escape_that_ends_in_a_letter(before):
    assert Redactor().text(f"key{before}{TOKENS[1]} b") == f"key{before}{R} b"


@pytest.mark.parametrize("encode", [lambda data: data, json.dumps])
@pytest.mark.parametrize(
    "pieces",
    [
        [PEM.format("BEGIN"), "abc", PEM.format("END")],
        [{"line": PEM.format("BEGIN") + "\n"}, {"line": "abc\n"}],
        [f"{PEM.format('BEGIN')}\nab", f"c\n{PEM.format('END')}\n"],
        [f"abc\n{PEM.format('END')}\n{TOKENS[-1]}"],
    ],
    ids=["lines", "first lines", "chunks", "last lines"],
)
def test_a_private_key_in_pieces_cannot_be_redacted(pieces, encode):
    with pytest.raises(Unreadable, match="in pieces"):
        Redactor().data(encode(pieces))


def test_a_key_and_its_value_may_differ_in_their_quotes():
    assert Redactor().text("""{"password": 'a, b', "c": 1}""") == f'{{"password": "{R}", "c": 1}}'
    assert Redactor().text("""{'password': "a, b", 'c': 1}""") == f"{{'password': '{R}', 'c': 1}}"


def test_the_defaults_hide_strings_under_secret_names_and_spare_the_rest():
    names = ["password", "DB_PASSWORD", "clientSecret", "X-Api-Key", "access_token", "Token"]
    spared = ["nextPageToken", "next_token", "continuationToken", "cursor", "secret_name", "key"]
    rest = {"has_password": True, "secret": {"type": "string"}, "api_key": "", "max_tokens": 1}
    rest |= dict.fromkeys(spared, "eyJ" + "a" * 40) | {"a": "task-" + "a" * 30}
    data, expected = (dict.fromkeys(names, value) | rest for value in ("x", R))
    assert Redactor().data(data) == expected
    assert Redactor().text(json.dumps(data)) == json.dumps(expected)


@pytest.mark.parametrize(
    "value",
    [nested(129), "\\" + "u005c" * 20, "FAKE-1 \\" + "u005c" * 2000, [b"FAKE-1"], [10**5000]],
    ids=range(5),
)
def test_what_cannot_be_read_raises(value):
    with pytest.raises(Unreadable):
        FAKE.data(value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"defaults": False}, "nothing to redact"),
        ({"defaults": "no"}, "true or false"),
        ({"patterns": "abc"}, "a list of strings"),
        ({"keys": None}, "a list of strings"),
        ({"keys": [""]}, "not empty"),
        ({"patterns": [re.compile("a")]}, "must hold strings"),
        ({"patterns": ["a*"]}, "matches empty text"),
        ({"patterns": ["(?=a)b"]}, "cannot use the pattern '(?=a)b'"),
        ({"patterns": ["a{,3}"]}, "cannot use the pattern"),
        ({"patterns": [r"[\w--a]"]}, "ambiguous"),
        ({"patterns": [r"\C"]}, "cannot use the pattern"),
    ],
)
def test_what_cannot_work_is_an_error(options, words):
    assert words in error_of(Redactor, **options)


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, as on Debian 12, Python misreads `(?:ab)*+`. Write `(?>(?:ab)*)`."""
    for file in Path(_secrets.__file__).parent.glob("*.py"):
        assert re.findall(r".*[^\\]\)(?:[*+?]|\{[\d,]+\})\+", file.read_text()) == []


def as_text(value, chance):
    """JSON in which any letter or digit of a string may be escaped."""

    def escape(match):
        is_plain = len(match[0]) == 1 and match[0].isascii() and match[0].isalnum()
        return f"\\u{ord(match[0]):04x}" if is_plain and chance.random() < 0.1 else match[0]

    text = json.dumps(value, ensure_ascii=chance.random() < 0.5, indent=chance.choice([None, 1]))
    return re.sub(r'"(?:[^"\\]|\\.)*"', lambda s: re.sub(r"\\u....|\\.|.", escape, s[0]), text)


NOISE = ["", "é😀", '5" ', "C:\\dir\\ ", "[1] ", "{ ", '["', "\n", '": ', "\\u12 ", "\0", "\\n "]


def bury(value, chance):
    """The value some levels down, and a function that digs up what is then in its place."""
    steps = []
    for _ in range(chance.randint(0, 6)):
        before, after = chance.choice(NOISE), chance.choice(NOISE)
        kind = chance.choice(["array", "object", "text", "prose"])
        if kind == "array":
            value = [before, value, 42.0]
            steps.append(lambda found: found[1])
        elif kind == "object":
            value = {before: after, "k": value}
            steps.append(lambda found: found["k"])
        elif kind == "text":
            value = as_text(value, chance)
            steps.append(json.loads)
        else:
            if '"' in before:  # between two quotes, the array could as well be a string's text
                after = after.replace('"', "")
            value = before + as_text([value], chance) + after
            ends = len(before), len(after)
            steps.append(lambda found, e=ends: json.loads(found[e[0] : len(found) - e[1]])[0])

    def dig(found):
        for step in reversed(steps):
            found = step(found)
        return found

    return value, dig


@pytest.mark.parametrize("seed", range(4))
def test_a_secret_never_survives_and_what_holds_it_stays_readable(seed):
    chance = random.Random(seed)
    cases = [
        ("a FAKE-777 b", f"a {R} b"),
        ({"FAKE-777": 42.0}, {R: 42.0}),
        ({"SSN": [777, {"a": "777"}], "b": 1}, {"SSN": R, "b": 1}),
        ({"ssn": 'a"777'}, {"ssn": R}),
        ([777777777], [R]),
    ]
    for _ in range(300):
        secret, expected = chance.choice(cases)
        value, dig = bury(secret, chance)
        assert dig(FAKE.data(value)) == expected, value


@pytest.mark.parametrize("secret", ["hunter2", "it's", "a \"b\" 'c' \\ d", b"x y", '["a"]'])
@pytest.mark.parametrize("carry", [str, json.dumps, lambda text: json.dumps({"error": text})])
def test_a_dict_as_python_prints_it(secret, carry):
    def message(value):
        data = {"user": "ann's", "db": {"Password": value, "port": 5}, "token": ""}
        return carry(f"Can't use {data}: try again")

    assert Redactor().text(message(secret)) == message("[redacted]")


@pytest.mark.parametrize("secret", [1234, None, {"a": ("}", [1])}, frozenset({"a b"})])
def test_any_value_under_a_named_key_as_python_prints_it(secret):
    redactor = Redactor(keys=["pin"], defaults=False)
    assert redactor.text(str([{"pin": secret}, 7])) == "[{'pin': '[redacted]'}, 7]"
    assert redactor.text("{'pin': ('cut', 'sho") == "{'pin': '[redacted]'"
