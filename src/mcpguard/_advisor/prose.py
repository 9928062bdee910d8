"""The signs of risk in a tool's name and description, which are mostly their verbs."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from . import vocabulary as v
from .catalog import Tool
from .categories import DESTRUCTIVE, EXECUTE, FINANCIAL, READ, WRITE, Sign, only_reads, rank
from .english import READ_AT_MOST, says_read_only, sentences, stem, words
from .vocabulary import VERBS

_ONLY_VERBS = VERBS.keys() - v.ALSO_NOUNS
_JOINS = ("and", "or", "then")
# What stands before a sentence's verb, as in "[Beta] This tool quickly finds".
_PREAMBLE = re.compile(
    r"(?:\W*?(?:\[[^\]]*\]|<[^>]*>|(?:purpose|description|deprecated|sensitive|warning):"
    r"|(?:use this|use it|this|an?|the|it)\b(?: (?:tool|function))?(?: (?:to|will|that))?\b"
    r"|(?:tool|used?|allows you|lets you)(?: to)?\b|(?:also|batch|bulk|\w{3,}[^p\W]ly)\b))*",
    re.IGNORECASE,
)
# "... by running a script", "..., which is then destroyed"
_ASIDE = re.compile(r"(?:\bby|\bwhile|,) (\w+)ing (?!or |and |stat)|\bthen (?:be |is )?(\w+)ed\b")
_WARNINGS = {
    DESTRUCTIVE: re.compile(
        r"(?:cannot|can't|can not) be (?:undone|reversed|recovered)|irreversibl[ey]"
        r"|^permanently \w+|(?<!to )(?<!not )permanently (?:delete|remove|erase|destroy)s?\b"
        r"|(?<!non-)(?<!non)(?<!not )(?<!no )\bdestructive\b"
    ),
    EXECUTE: re.compile(r"\barbitrary (?:\w+ )?(?:code|commands?|sql|javascript|scripts?)\b"),
    FINANCIAL: re.compile(
        r"\b(?:spends?|moves?|uses?|costs?) real (?:money|funds)\b"
        r"|\bcharges? (?:your|the) (?:\w+ )?(?:account|card|wallet)\b"
        r"|\b(?:automatic(?:ally)?|will)(?: \w+)? (?:pay|pays|payment(?= handling))\b"
    ),
}


class _Prose(NamedTuple):
    description: str
    name: list[str]
    first: list[str]
    """The words of the first sentence, from its verb on."""
    later: list[list[str]]
    nearby_words: set[str]
    """The words of the name, the first sentence and the arguments' names."""


def signs_in_prose(tool: Tool) -> list[Sign]:
    prose = _read(tool)
    signs = _leading_verbs(prose) or list(_without_verbs(prose))
    if only_reads(signs):
        signs += _side_effects(prose)
    if v.SCREENS.intersection(prose.name) and any(sign.category == WRITE for sign in signs):
        signs.append(Sign(EXECUTE, "name: drives a user interface"))
    for category, warning in _WARNINGS.items():
        found = warning.search(prose.description.lower())
        if found:
            signs.append(Sign(category, f'description: "{found[0]}"'))
    return signs


def name_verbs(clause: list[str], sentence: list[str]) -> list[str]:
    """The words that say what one clause of a name does. If a word may be a verb or a noun, the
    description's first sentence decides."""
    verbs = [word for word in clause if word in VERBS]
    if not verbs:
        return []
    certain = [verb for verb in verbs if verb in _ONLY_VERBS]
    described = VERBS.get(stem(sentence[0])) if sentence else None
    if VERBS[verbs[0]] == READ:  # get_delete_status, but list_add_item
        return verbs[:1] if described == READ else verbs[:1] + certain
    if described != READ and clause[0] in v.COMMANDS:  # run_search
        return verbs[:1] + certain
    if certain:  # order_get, alter_table_drop_column
        return certain[:1] + [verb for verb in certain if rank(VERBS[verb]) > rank(EXECUTE)]
    if len(clause) > 1 and described in (READ, None):
        if VERBS.get(clause[-1]) == READ:  # order_search
            return clause[-1:]
        if clause[-1] in v.VIEWS:  # build_status
            return []
    is_noun = clause[0] not in VERBS or " ".join(clause[:2]) in " ".join(sentence)
    if described == READ and is_noun:  # order_book: "Get the order book"
        return []
    return verbs[:1]


def _read(tool: Tool) -> _Prose:
    description = tool.description[:READ_AT_MOST].strip()
    first, *later = (words(_PREAMBLE.sub("", part, 1)) for part in sentences(description))
    name = words(tool.name)
    arguments = (word for argument in tool.arguments for word in words(argument))
    return _Prose(description, name, first, later, {*name, *first, *arguments})


def _leading_verbs(prose: _Prose) -> list[Sign]:
    parts = itertools.groupby(prose.name, _JOINS.__contains__)
    clauses = (list(part) for is_join, part in parts if not is_join)
    named = [verb for clause in clauses for verb in name_verbs(clause, prose.first)]
    signs = [
        Sign(_category(verb, prose.name, prose.nearby_words), f"name: {verb}") for verb in named
    ]

    harmless = says_read_only(prose.description) or _object_is_a_read(prose.first)
    for verb in _sentence_verbs(prose.first):
        category = _category(verb, prose.first[:8], prose.nearby_words)
        mild = category == WRITE or (category == EXECUTE and harmless)
        if not (named and mild and verb in v.LIGHT_VERBS):
            signs.append(Sign(category, f"description: {verb}"))
    return signs


def _sentence_verbs(sentence: list[str]) -> list[str]:
    """The verb that a sentence starts with, and those joined on that do more than read."""
    stems = list(map(stem, sentence))
    lead = [verb for verb in stems[:1] if verb in VERBS]
    # After a verb of reading, commas more often list what is read than what else is done.
    joins = (*_JOINS, ",") if lead and VERBS[lead[0]] != READ else _JOINS
    joined = (word for before, word in itertools.pairwise(stems) if before in joins)
    verbs = (word for word in joined if word in _ONLY_VERBS or word == "run")
    return lead + [verb for verb in verbs if VERBS[verb] != READ]


def _object_is_a_read(sentence: list[str]) -> bool:
    """Whether its verb's object is a way of reading, as in "Performs a web search"."""
    what = itertools.takewhile(lambda word: word not in _JOINS, sentence[1:7])
    reads = any(VERBS.get(stem(word)) == READ or word in v.TOPICS for word in what)
    return reads and not v.RUNNERS.intersection(sentence)


def _category(verb: str, phrase: list[str], nearby_words: set[str]) -> str:
    about_money = bool(nearby_words & v.MONEY) or nearby_words in ({"transfer"}, {"swap"})
    payments = v.PAYMENTS | v.DEALS if about_money else v.PAYMENTS
    if verb in v.PAYING_VERBS and payments.intersection(phrase) and "method" not in phrase:
        return FINANCIAL
    if verb in v.TRANSFERS and about_money:
        return FINANCIAL
    category, objects = v.OBJECTS.get(verb, ("", frozenset()))
    return category if objects.intersection(phrase) else VERBS[verb]


def _without_verbs(prose: _Prose) -> Iterator[Sign]:
    """The signs for a tool whose name and first sentence start with no known verb."""
    name, first = prose.name, prose.first
    verbs = [word for word in map(stem, first) if word in _ONLY_VERBS]
    verbs += [verb for sentence in prose.later[:2] for verb in _sentence_verbs(sentence)[:1]]
    for verb in verbs:
        # Any tool "returns" something, so only a verb that leads can speak for reading.
        if VERBS[verb] != READ:
            yield Sign(VERBS[verb], f"description: {verb}")

    # "Frob a port", or "Zaps old logs" for zap_logs
    unknown_verb = v.ARTICLES.intersection(first[1:2]) or first[:1] == [f"{w}s" for w in name[:1]]
    runners = v.RUNNERS.intersection(name)
    topics = v.TOPICS.intersection(first[:4])
    if name and name[-1] in v.TOPICS and not unknown_verb:
        yield Sign(READ, f"name: {name[-1]}")
    elif runners:
        yield Sign(EXECUTE, f"name: {min(runners)}")
    elif topics and not unknown_verb:
        yield Sign(READ, f"description: {min(topics)}")


def _side_effects(prose: _Prose) -> Iterator[Sign]:
    """What a tool that seems to read may do besides."""
    # "Deletes it" tells of this tool. "Delete it with ..." tells of another.
    leads = (sentence[0] for sentence in prose.later if sentence)
    verbs = [stem(word) for word in leads if stem(word) != word and stem(word) in _ONLY_VERBS]
    for root in map("".join, _ASIDE.findall(sentences(prose.description.lower())[0])):
        verbs += sorted({root, root + "e", root[:-1]} & {"run", *_ONLY_VERBS})
    for verb in verbs:
        if rank(VERBS[verb]) > rank(WRITE):
            yield Sign(VERBS[verb], f"description: {verb}")

    name = prose.name
    if name[-1:] == ["query"] and not _ONLY_VERBS.intersection(name):
        on_a_database = not prose.first or v.DATABASES.intersection(name + prose.first)
        if on_a_database and not says_read_only(prose.description):
            yield Sign(EXECUTE, "name: a query that may write")
