"""Gives a tool a risk class from its name, description, schema and annotations.

The worst mistake is to call a tool Read when it is not, so the highest sign wins. The server wrote
all of this text: a class is advice for a person, and never a verdict.
"""

import itertools
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from . import vocabulary as v
from .catalog import Tool
from .vocabulary import DESTRUCTIVE, EXECUTE, FINANCIAL, READ, UNKNOWN, VERBS, WRITE

RISKS = {
    UNKNOWN: "unknown",
    READ: "low",
    WRITE: "medium",
    EXECUTE: "high",
    DESTRUCTIVE: "critical",
    FINANCIAL: "critical",
}
rank = list(RISKS).index

_READ_AT_MOST = 2_000
_PLAIN = VERBS.keys() - v.ALSO_NOUNS
_JOINS = ("and", "or", "then")
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+|,")
_SENTENCE_END = re.compile(r"[.!?](?:\s+|$)|\n\s*\n|\n\s*(?=[A-Z*-])")
_PREAMBLE = re.compile(
    r"(?:\W*?(?:\[[^\]]*\]|<[^>]*>|(?:purpose|description|deprecated|sensitive|warning):"
    r"|(?:use this|use it|this|an?|the|it)\b(?: (?:tool|function))?(?: (?:to|will|that))?\b"
    r"|(?:tool|used?|allows you|lets you)(?: to)?\b|(?:also|batch|bulk|\w{3,}[^p\W]ly)\b))*",
    re.IGNORECASE,
)
_READ_ONLY = re.compile(r"(?i:read[- ]?only)|\bSELECT\b(?!.*\b(?:INSERT|UPDATE|DELETE)\b)", re.S)
_HTTP = re.compile(r"\b(?:api|http|request|endpoint|post)\b")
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


class Sign(NamedTuple):
    category: str
    evidence: str


class Assessment(NamedTuple):
    category: str
    risk: str
    evidence: list[str]


def classify(tool: Tool) -> Assessment:
    signs = list(_in_text(tool))
    # Unknown tools are left out of a draft, so a hint that a tool writes must not let one in.
    if {sign.category for sign in signs} == {READ} and tool.hints.get("readOnlyHint") is False:
        signs.append(Sign(WRITE, "readOnlyHint is false"))
    # The protocol gives destructiveHint no meaning beside readOnlyHint, and some SDKs send both.
    if tool.hints.get("destructiveHint") is True and tool.hints.get("readOnlyHint") is not True:
        signs.append(Sign(DESTRUCTIVE, "destructiveHint is true"))
    signs += _in_schema(tool)
    category = max((sign.category for sign in signs), key=rank, default=UNKNOWN)
    evidence: dict[str, str] = {}
    for kind, text in signs:
        if kind == category:  # a word that the description repeats from the name is given once
            evidence.setdefault(text.rpartition(": ")[2], text)
    return Assessment(category, RISKS[category], list(evidence.values()) or ["no known verb"])


def words(text: str) -> list[str]:
    """Split a name of any style, or a sentence."""
    found: list[str] = []
    for word in map(str.lower, _WORD.findall(text[:_READ_AT_MOST])):
        if found and _stem(found[-1]) + word in v.PHRASES:
            word = _stem(found.pop()) + word
        found.append(word)
    return found


def is_raw_api(tool: Tool) -> bool:
    """Whether the caller picks both an address and an HTTP method that can change things."""
    names = {"_".join(words(name)): name for name in tool.arguments}
    method = names.get("method", names.get("http_method"))
    if method is None or not names.keys() & v.ADDRESS_ARGUMENTS:
        return False
    if choices := tool.choices(method):
        return any(str(c).lower() in ("post", "put", "patch", "delete") for c in choices)
    about = json.dumps([node.get("description") for node in tool.about(method)], default=str)
    return bool(_HTTP.search(" ".join(words(f"{tool.name} {method} {about} {tool.description}"))))


def code_arguments(tool: Tool) -> list[str]:
    """The arguments that take free text to run."""
    named = (name for name in tool.arguments if "_".join(words(name)) in v.CODE_ARGUMENTS)
    return [n for n in named if not tool.choices(n) and tool.types(n) <= {"string", "array"}]


def _in_text(tool: Tool) -> Iterator[Sign]:
    text = tool.description[:_READ_AT_MOST].strip()
    first, *later = (words(_PREAMBLE.sub("", part, 1)) for part in _SENTENCE_END.split(text))
    name = words(tool.name)
    company = {*name, *first, *(word for argument in tool.arguments for word in words(argument))}
    clauses = (list(g) for join, g in itertools.groupby(name, _JOINS.__contains__) if not join)
    named = [verb for clause in clauses for verb in _name_verbs(clause, first)]

    signs = [Sign(_kind(verb, name, company), f"name: {verb}") for verb in named]
    harmless = _READ_ONLY.search(text) or _looks(first)
    for verb in _sentence_verbs(first):
        kind = _kind(verb, first[:8], company)
        light = verb in v.LIGHT_VERBS and (kind == WRITE or (kind == EXECUTE and harmless))
        if not (named and light):
            signs.append(Sign(kind, f"description: {verb}"))
    signs = signs or list(_without_verbs(name, first, later))
    if {sign.category for sign in signs} == {READ}:
        signs += _side_effects(name, first, later, text)
    if v.SCREENS.intersection(name) and any(sign.category == WRITE for sign in signs):
        signs.append(Sign(EXECUTE, "name: drives a user interface"))
    yield from signs
    for kind, warning in _WARNINGS.items():
        if found := warning.search(text.lower()):
            yield Sign(kind, f'description: "{found[0]}"')


def _name_verbs(clause: list[str], sentence: list[str]) -> list[str]:
    """The words that say what one clause of a name does. The description settles doubts."""
    verbs = [word for word in clause if word in VERBS]
    plain = [verb for verb in verbs if verb in _PLAIN]
    lead = VERBS.get(_stem(sentence[0])) if sentence else None
    if not verbs:
        return []
    if VERBS[verbs[0]] == READ:  # get_delete_status, but list_add_item
        return verbs[:1] if lead == READ else verbs[:1] + plain
    if lead != READ and clause[0] in v.COMMANDS:  # run_search
        return verbs[:1] + plain
    if plain:  # order_get, alter_table_drop_column
        return plain[:1] + [verb for verb in plain if rank(VERBS[verb]) > rank(EXECUTE)]
    if len(clause) > 1 and lead in (READ, None) and VERBS.get(clause[-1]) == READ:
        return clause[-1:]  # order_search
    if len(clause) > 1 and lead in (READ, None) and clause[-1] in v.VIEWS:
        return []  # build_status
    noun = clause[0] not in VERBS or " ".join(clause[:2]) in " ".join(sentence)
    return [] if lead == READ and noun else verbs[:1]  # order_book: "Get the order book"


def _sentence_verbs(sentence: list[str]) -> list[str]:
    """The verb that a sentence starts with, and those joined on that do more than read."""
    stems = list(map(_stem, sentence))
    lead = [verb for verb in stems[:1] if verb in VERBS]
    joins = (*_JOINS, ",") if lead and VERBS[lead[0]] != READ else _JOINS
    after = (word for before, word in itertools.pairwise(stems) if before in joins)
    return lead + [w for w in after if (w in _PLAIN or w == "run") and VERBS[w] != READ]


def _looks(sentence: list[str]) -> bool:
    """Whether its verb's object is a way of reading, as in "Performs a web search"."""
    what = itertools.takewhile(lambda word: word not in _JOINS, sentence[1:7])
    reads = any(VERBS.get(_stem(word)) == READ or word in v.TOPICS for word in what)
    return reads and not v.RUNNERS.intersection(sentence)


def _stem(word: str) -> str:
    """The verb of which this is the third person."""
    forms = (word[:-1], word[:-2], word[:-3] + "y") if word.endswith("s") else ()
    return next((form for form in forms if form in VERBS or form in ("roll", "tear")), word)


def _kind(verb: str, phrase: list[str], company: set[str]) -> str:
    money = bool(company & v.MONEY) or company in ({"transfer"}, {"swap"})
    objects = v.PAYMENTS | v.DEALS if money else v.PAYMENTS
    pays = verb in v.PAYING_VERBS and objects.intersection(phrase) and "method" not in phrase
    if pays or (verb in v.TRANSFERS and money):
        return FINANCIAL
    kind, nouns = v.OBJECTS.get(verb, ("", frozenset()))
    return kind if nouns.intersection(phrase) else VERBS[verb]


def _without_verbs(name: list[str], first: list[str], later: list[list[str]]) -> Iterator[Sign]:
    plain = [w for w in map(_stem, first) if w in _PLAIN]
    plain += [verb for sentence in later[:2] for verb in _sentence_verbs(sentence)[:1]]
    # Any tool "returns" something, so only a verb that leads can speak for reading.
    yield from (Sign(VERBS[w], f"description: {w}") for w in plain if VERBS[w] != READ)
    # Signs that the description leads with a verb that we do not know.
    acts = v.ARTICLES.intersection(first[1:2]) or first[:1] == [f"{word}s" for word in name[:1]]
    if name and name[-1] in v.TOPICS and not acts:
        yield Sign(READ, f"name: {name[-1]}")
    elif runners := v.RUNNERS.intersection(name):
        yield Sign(EXECUTE, f"name: {min(runners)}")
    elif not acts and (topics := v.TOPICS.intersection(first[:4])):
        yield Sign(READ, f"description: {min(topics)}")


def _side_effects(
    name: list[str], first: list[str], later: list[list[str]], text: str
) -> Iterator[Sign]:
    """What a tool that seems to read may do besides."""
    for word, *_ in filter(None, later):
        verb = _stem(word)
        if verb != word and verb in _PLAIN and rank(VERBS[verb]) > rank(WRITE):
            yield Sign(VERBS[verb], f"description: {verb}")
    for stem in map("".join, _ASIDE.findall(_SENTENCE_END.split(text.lower())[0])):
        for verb in {stem, stem + "e", stem[:-1]} & {"run", *_PLAIN}:  # "... by running a script"
            if rank(VERBS[verb]) > rank(WRITE):
                yield Sign(VERBS[verb], f"description: {verb}")
    free = name[-1:] == ["query"] and (not first or v.DATABASES.intersection(name + first))
    if free and not _READ_ONLY.search(text) and not _PLAIN.intersection(name):
        yield Sign(EXECUTE, "name: a query that may write")


def _in_schema(tool: Tool) -> Iterator[Sign]:
    if is_raw_api(tool):
        yield Sign(DESTRUCTIVE, "schema: any API method and path")
    for name in code_arguments(tool):
        if name != "sql" or not _READ_ONLY.search(tool.description[:_READ_AT_MOST]):
            yield Sign(EXECUTE, f"schema: takes {name}")
    for name in filter(v.ACTION_ARGUMENTS.__contains__, tool.arguments):
        for choice in tool.choices(name):
            for verb in _name_verbs(words(str(choice)), []):
                if VERBS[verb] != READ:
                    yield Sign(VERBS[verb], f"schema: {name} can be {verb}")
