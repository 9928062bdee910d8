"""Where a pattern matches."""

import random
import re

import pytest

from mcpguard._conditions.patterns import compile_pattern
from mcpguard._refusal import Unreadable
from mcpguard._secrets.redactor import Redactor
from mcpguard._secrets.spans import Pattern


def matches(pattern, text):
    return [text[start:end] for start, end in Pattern(pattern).spans(text)]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"\bété\b", "un été, étés", ["été"]),
        (r"(?-u:\b)PIN\d", "的PIN1 aPIN2", ["PIN1"]),
        (r"\b{start}a+\b{end}", "aa ba a", ["aa", "a"]),
        (r"(?i)k\p{Greek}|x(?-i)y", "KΛ XY Xy", ["KΛ", "Xy"]),
        (r"(?m)^a$|b\z", "a\nab\nb", ["a", "b"]),
        (r"(?s)a.b|(?U)c.+d", "a\nb cxdxd", ["a\nb", "cxd"]),
        ("(?x) (?P<name> a + ) \\  b  # or [ not\n", "aa b", ["aa b"]),
        (r"\Qa.b\E[[:digit:]]{2,}", "a.b12 axb12", ["a.b12"]),
        (r"\w{1,2000}", "é" * 2001, ["é" * 2000, "é"]),
        (r"(a*)*b|(|c)+d", "aab ccd", ["aab", "ccd"]),
        ("a.", "a\ud800", ["a\ud800"]),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_meaning(pattern, text, expected):
    assert matches(pattern, text) == expected


def random_pattern(chance, depth):
    """No repeated part can match empty text, since engines differ on what that does."""
    if depth == 0:
        return chance.choice(["a", "b", "é", ".", r"\w", r"\s", "[^a]", "(?i:A)"])
    one, two = random_pattern(chance, depth - 1), random_pattern(chance, depth - 1)
    anchor = chance.choice([r"\b", r"\B", "^", "(?m:^)", "(?m:$)"])
    repeat = chance.choice(["*", "+", "?", "{2}", "{1,2}", "{2,}"]) + chance.choice(["", "?"])
    forms = [one + two, f"({one}|{two})", f"(?:{one}){repeat}{two}", f"{one}(?:{two}){repeat}"]
    return chance.choice([*forms, anchor + one, one + anchor])


@pytest.mark.parametrize("seed", range(4))
def test_random_patterns_agree_with_python_and_with_the_regex_operator(seed):
    chance = random.Random(seed)
    for _ in range(60):
        source = random_pattern(chance, chance.randint(1, 3))
        pattern = Pattern(source)
        for _ in range(20):
            text = "".join(chance.choices("aabé \n", k=chance.randint(1, 12)))
            spans = list(pattern.spans(text))
            assert spans == [match.span() for match in re.finditer(source, text)], (source, text)
            assert bool(spans) == compile_pattern(source)(text)


@pytest.mark.parametrize("source", [r"\ba+b\b", r"^a|b\Z", "(?m)^a.*$", r"a\s+b"])
def test_a_long_text_has_the_matches_that_python_finds(source):
    text = "a" + "".join(random.Random(0).choices("aab  \n", k=5_000)) + "b"
    expected = [match.span() for match in re.finditer(source, text)]
    assert list(Pattern(source.replace(r"\Z", r"\z")).spans(text)) == expected


def test_a_pattern_that_reads_far_past_each_match_finishes():
    assert len(matches("a*b|a", "a" * 200_000)) == 200_000


def test_a_search_that_needs_too_many_states_withholds_the_text():
    text = "".join(random.Random(0).choices("ab", k=50_000))
    with pytest.raises(Unreadable, match="too intricate"):
        Redactor(["[ab]{300}a"], defaults=False).text(text)
