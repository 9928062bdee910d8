"""Splits names and descriptions into the words that the vocabulary knows."""

import re

from .vocabulary import PHRASES, VERBS

READ_AT_MOST = 2_000
"""Characters of any one text. A server wrote it, so it may be of any length."""

_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+|,")
_SENTENCE_END = re.compile(r"[.!?](?:\s+|$)|\n\s*\n|\n\s*(?=[A-Z*-])")
_READ_ONLY = re.compile(r"(?i:read[- ]?only)|\bSELECT\b(?!.*\b(?:INSERT|UPDATE|DELETE)\b)", re.S)


def words(text: str) -> list[str]:
    """Split a name of any style, or a sentence."""
    found: list[str] = []
    for word in map(str.lower, _WORD.findall(text[:READ_AT_MOST])):
        if found and stem(found[-1]) + word in PHRASES:
            word = stem(found.pop()) + word
        found.append(word)
    return found


def nouns(text: str) -> set[str]:
    """The words of a text, each also without a plural's `s`."""
    found = words(text)
    return {*found, *(word.removesuffix("s") for word in found)}


def snake_case(name: str) -> str:
    return "_".join(words(name))


def sentences(text: str) -> list[str]:
    """Always at least one, which may be empty."""
    return _SENTENCE_END.split(text[:READ_AT_MOST].strip())


def stem(word: str) -> str:
    """The verb of which this is the third person."""
    if word.endswith("s"):
        for form in word[:-1], word[:-2], word[:-3] + "y":
            if form in VERBS or form in ("roll", "tear"):
                return form
    return word


def says_read_only(text: str) -> bool:
    return bool(_READ_ONLY.search(text[:READ_AT_MOST]))
