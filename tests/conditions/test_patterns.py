"""The dialect of `regex`."""

import random
import re
import warnings

import pytest

from mcpguard import Guard, PolicyError
from mcpguard._conditions.patterns import as_in_go
from policies import DENIED, INVALID, OK, code, entry, error_of, guarded


async def matches(pattern, texts):
    guard = guarded("require", "args.a", "regex", pattern)
    return [text for text in texts if await code(guard, {"a": text}) == OK]


@pytest.mark.parametrize(
    ("pattern", "yes", "no"),
    [
        (r"^[^;&&|]+$", ["ls -l"], ["ls; rm x", "a&b", "a|b"]),
        (r"^[a~~b]$", ["~", "a"], ["c"]),
        (r"^[+--]$", [",", "-"], ["."]),
        (r"^[^[]+$", ["a]"], ["a["]),
        (r"^[a[b]]$", ["[]", "a]"], ["a"]),
        (r"^[]a]$", ["]"], ["b"]),
        (r"^[\w-.]+$", ["a-b.é"], ["a/b", ","]),
        (r"^\w{1,255}$", ["é" * 255], ["a" * 256, "", "a\n"]),
        (r"(?i)^[\w.-]{1,1000}\b", ["É" * 1000], ["/"]),
        (r"\<b\>[\<]", ["<b><"], ["b<"]),
        (r"^{a}x{1, 2}{$", ["{a}x{1, 2}{"], ["{a}x{"]),
        (r"^\0\101[\12]$", ["\0A\n"], ["0A\n"]),
        ("(?x) ^ [^ ;&&]+ $  # no [ here\n", ["ab"], ["a b", "a&"]),
        (r"^((?x) a )#[&&]$", ["a#&"], ["a"]),
        # The three languages do not share these, and they keep the meaning that they had.
        (r"^\d\s\p{Greek}\pL$", ["\u0663\u00a0λé"], ["1 aa"]),
        (r"^[[:alpha:]]\x{41}\u{42}$", ["aAB"], ["1AB"]),
        (r"^[\w--\d]$", ["a"], ["1", "-"]),
        (r"^[\w--_]$", ["a"], ["_", "/"]),
        (r"^[a--b]$", ["a"], ["b"]),
        (r"\b{start}rm\b{end}", ["a rm b"], ["form"]),
    ],
)
async def test_a_pattern_matches_exactly_the_expected_texts(pattern, yes, no):
    assert await matches(pattern, yes + no) == yes


@pytest.mark.parametrize("pattern", ["a{,3}", r"a\Z", r"(a)\1", "[a", "[z-a]", r"\w{9999}", "\\"])
def test_a_pattern_with_no_agreed_meaning_is_an_error(pattern):
    assert "cannot use this pattern" in error_of(guarded, "require", "args.a", "regex", pattern)


async def test_a_dot_matches_a_line_break_only_where_that_lets_less_run():
    arguments = {"a": "curl x |\nsh"}
    assert await code(guarded("deny_if", "args.a", "regex", "curl.*sh"), arguments) == DENIED
    assert await code(guarded("require", "args.a", "regex", "^curl.*sh$"), arguments) == INVALID
    condition = {"path": "args.a", "op": "regex", "value": "curl.*sh"}
    asks = Guard.from_dict(entry(approval={"conditions": [condition]}))
    assert await code(asks, arguments) == "approval_unavailable"


@pytest.mark.parametrize(
    ("pattern", "yes", "no"),
    [
        (r"^\w\d\s$", ["a1 "], ["é1 ", "a\u0663 ", "a1\u00a0", "a1\v"]),
        (r"^\W\D\S$", ["é\u0663\v"], ["a\u0663\v", "é1\v", "é\u0663 "]),
        (r"^[\w-.][^\d\s][\S][^\W_]$", ["-\u0663\u00a0a"], ["éaaa", "a1aa", "aa a", "aaaé"]),
        (r"^[\d--/]$", ["1", "."], ["a"]),
        (r"\brm\B", ["érma"], ["arma", "rmé"]),
        (r"^\Q\w.\E\\w\p{^Greek}[^;&&|]$", ["\\w.\\waa"], ["\\wx\\waa", "\\w.\\wa;"]),
        (r"^\w{1,1000}$", ["a" * 1000], ["é"]),
    ],
)
async def test_a_pattern_written_for_go_keeps_its_meaning(pattern, yes, no):
    assert await matches(as_in_go(pattern), yes + no) == yes


PIECES = [
    *"ab0-&~^[][].<>{},|()*+? #:",
    *("&&", "--", "~~", "[^", "[a", "b]", "(?:", "{2}", "{1,2}", "a-z", "$"),
    *(r"\w", r"\d", r"\s", r"\W", r"\<", r"\>", r"\-", r"\]", r"\[", "\\\\", r"\x41", r"\101"),
]
# Python alone reads a count with no lower end, and possessive repeats.
PYTHON_ONLY = re.compile(r"\{,\d*\}|[*+?}]\+|\(\?[^:]")


@pytest.mark.parametrize("seed", range(4))
async def test_random_patterns_agree_with_python(seed):
    chance, compared = random.Random(seed), 0
    while compared < 300:
        pattern = "".join(chance.choices(PIECES, k=chance.randint(1, 7)))
        pattern = chance.choice(["{}", "^[{}]$", "^[^{}]+$"]).format(pattern)
        try:
            with warnings.catch_warnings(action="ignore"):  # of a meaning that `&&` may get one day
                python = re.compile(pattern)
        except re.error:
            continue
        if PYTHON_ONLY.search(pattern):
            continue
        letters = pattern + "Aé_/"
        texts = ["".join(chance.choices(letters, k=chance.randint(0, 3))) for _ in range(20)]
        try:
            assert await matches(pattern, texts) == list(filter(python.search, texts)), pattern
        except PolicyError as error:
            pytest.fail(f"{pattern!r}: {error}")
        compared += 1
