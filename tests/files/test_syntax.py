"""JSON and YAML as people save and type them, and the limits on a file."""

import json

import pytest

from mcpguard import Guard
from policies import DENIED, OK, code, codes, condition, error_of, nested

HEAD = "version: 1\ndefault: deny\n"
JSON = json.dumps(condition(value="café"), indent=2, ensure_ascii=False)


def yaml_with(value):
    rule = f"      - conditions:\n          - path: args.a\n            op: eq\n{' ' * 12}value: "
    return f"{HEAD}tools:\n  t:\n    require:\n{rule}{value}\n"


YAML = yaml_with("café")


@pytest.fixture
def load(tmp_path):
    def load(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Guard.from_file(str(tmp_path / name))

    return load


@pytest.mark.parametrize(("name", "text"), [("p.json", JSON), ("p.yaml", YAML), ("P.YML", JSON)])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n\n" + text.replace("\n", "  \n"),
        lambda text: text.replace("deny", "Deny").replace(": ", ":\t"),
    ],
)
async def test_ways_of_saving_give_the_same_policy(load, name, text, save):
    guard = load(name, save(text))
    assert await codes(guard, {"a": "café"}, {"a": "cafe"}) == [OK, "invalid_arguments"]
    assert await code(guard, tool="other") == DENIED


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("105", 105),
        ("-1.5e3", -1500),
        ("True", True),
        ("[~, null]", [None, None]),
        ("'no'", "no"),
        ('"0105"', "0105"),
        ("2030-01-02", "2030-01-02"),
        ("10.0.0.1", "10.0.0.1"),
        ("'\u201cx\u201d'", "\u201cx\u201d"),
        ("{on: 1, 2: 2}", {"on": 1, "2": 2}),
        ("[&x {a: 1, b: 1}, {b: 2, <<: *x}]", [{"a": 1, "b": 1}, {"a": 1, "b": 2}]),
        ("{<<: [{a: 1}, {a: 2}]}", {"a": 1}),
    ],
)
async def test_a_yaml_value_is_read_as_its_writer_meant_it(load, written, meant):
    assert await code(load("p.yaml", f"---\n{yaml_with(written)}---\n"), {"a": meant}) == OK


def doubling(first, next_line):
    return HEAD + f"x0: &a0 {first}\n" + "".join(next_line(i) + "\n" for i in range(1, 80))


WIDE = "{" + ", ".join(f"k{i}: a" for i in range(1100)) + "}"

BAD = [
    ("p.toml", "", "must end in .json, .yaml or .yml"),
    ("p.json", " \n", "is empty"),
    ("p.json", '{"version": 1,\n}', "no trailing comma"),
    ("p.json", '{"hide": ["a",]}', "no trailing comma"),
    ("p.json", "// mine\n{}", "line 1, column 1: JSON allows no comments"),
    ("p.json", "{'version': 1}", "double quotes"),
    ("p.json", JSON.encode("cp1252"), "save the file as UTF-8"),
    (
        "p.json",
        JSON.replace('"op"', '"op": "neq", "op"'),
        "conditions[0].op: this key is written more",
    ),
    ("p.json", JSON.replace('"café"', "NaN"), "JSON cannot hold nan"),
    ("p.json", "1" * 5000, "too many digits"),
    ("p.json", "[" * 100_000, "at most 64 levels"),
    ("p.json", JSON.ljust(8 * 2**20), "at most 8 MiB"),
    ("p.yaml", "# nothing yet\n", "is empty"),
    ("p.yaml", YAML.encode("cp1252"), "save the file as UTF-8"),
    ("p.yaml", HEAD + "tools:\n\tt: {}", "indent with spaces"),
    ("p.yaml", "version:\xa01\ndefault: deny", "no-break space"),
    ("p.yaml", HEAD + "tools:\n  t:\n", "tools.t: expected an object ({} for an empty one)"),
    ("p.yaml", HEAD + "default: allow", "default: this key is written more than once"),
    ("p.yaml", HEAD + "tools: {<<: {t: {action: deny}, t: {}}}", "written more than once"),
    ("p.yaml", HEAD + "tools: {<<: 1}", "expected an object, or a list of them"),
    ("p.yaml", HEAD + "hide: [*_vm]", "quote a pattern"),
    ("p.yaml", HEAD + "hide: [*]", "quote a pattern"),
    ("p.yaml", HEAD + "tools:\n  *_vm : {}", "quote a pattern"),
    ("p.yaml", HEAD + "hide: [\u201cvm\u201d]", "hide[0]: '\u201cvm\u201d' has a curly quote"),
    ("p.yaml", HEAD + "tools: {\u2018t\u2019: {}}", "curly quote"),
    ("p.yaml", HEAD + "tools: {!t t: {}}", "a key is text"),
    ("p.yaml", HEAD + "---\n" + HEAD, "one YAML document"),
    ("p.yaml", yaml_with("prod\xa0"), "invisible character"),
    ("p.yaml", yaml_with("!!python/name:os.getcwd"), "tags are not read"),
    ("p.yaml", yaml_with(""), "empty or null"),
    ("p.yaml", yaml_with("&a [*a]"), "unknown alias"),
    *(
        ("p.yaml", yaml_with(word), f"value: {word} is ambiguous")
        for word in ("no", "On", "0105", "0109", "0x10", "1_000", "12:30", ".inf")
    ),
    ("p.yaml", "[" * 100 + "]" * 100, "at most 64 levels"),
    ("p.yaml", doubling("[]", lambda i: f"x{i}: &a{i} [*a{i - 1}]"), "at most 64 levels"),
    ("p.yaml", doubling("[]", lambda i: f"x{i}: &a{i} [*a{i - 1}, *a{i - 1}]"), "at most 8 MiB"),
    ("p.yaml", f"a: &a {WIDE}\nb: {{<<: [{'*a, ' * 1000}]}}", "at most 8 MiB"),
]


@pytest.mark.parametrize(("name", "content", "words"), BAD, ids=[row[2] for row in BAD])
def test_a_bad_file_is_an_error_that_names_the_cause(load, name, content, words):
    message = error_of(load, name, content)
    assert name in message and words in message


def test_a_missing_file_is_a_policy_error(tmp_path):
    assert "No such file" in error_of(Guard.from_file, tmp_path / "p.json")


async def test_a_file_may_reach_the_limits(load):
    text = json.dumps(condition(value=nested(57)))  # seven levels lead to the value
    assert await code(load("p.json", text.ljust(8 * 2**20)), {"a": nested(57)}) == OK
    assert "64 levels" in error_of(Guard.from_dict, condition(value=nested(58)))
