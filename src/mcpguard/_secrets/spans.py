"""Finds where a pattern matches, in time that is linear in the text.

The engine behind `regex` says only whether a text has a match. This file adds the positions, and
leaves the meaning of every class, letter and anchor to that engine, so a pattern has one meaning.

A pattern becomes a graph of nodes. One pass over the text, from its end, notes at each position the
nodes from which a match can still be completed. A pass from the start then follows each match
without ever trying a branch that fails, so even `a*b|a` reads no character more than twice.
"""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from .._conditions.dialect import Disputed, rewrite, tokens
from .._conditions.patterns import compile_native
from .._text import has_lone_surrogate
from .._values import PolicyError

_ANCHOR = re.compile(r"[$^]|\\[AzbB].*")
_FLAGS = re.compile(r"\(\?([a-zA-Z]*)(?:-([a-zA-Z]*))?([:)])")
_COUNT = re.compile(r"\{([0-9]+)(,?)([0-9]*)\}")
_REPEATS = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}
_SURROGATE = re.compile("[\ud800-\udfff]")
# Characters that these do not tell apart are alike to every anchor.
_SEEN_BY_ANCHORS = (r"\w", r"(?-u:\w)", r"\n", r"\r")
_EDGE = ""
"""Stands for the character before the text's first, and after its last."""
_SHORTEST_PIECE = 128
_MAX_REMEMBERED = 200_000
_MAX_WORK = 2_000_000
"""Nodes that one search may add to new states. That takes about a second."""

_native = functools.lru_cache(maxsize=512)(compile_native)

Span = tuple[int, int]


class TooIntricate(Exception):
    """A pattern needs so many states for this text that the search was given up."""


class Pattern:
    """A pattern as an author writes it. Raises PolicyError if it cannot be used."""

    def __init__(self, pattern: str) -> None:
        try:
            self._source = rewrite(pattern)
        except Disputed:
            raise PolicyError("a '-' in a class is ambiguous; write '\\-' for a hyphen") from None
        self._search = compile_native(self._source)
        self._graph = _Graph(self._source)
        self._automaton = _Automaton(self._graph)
        self._barrier = next(itertools.filterfalse(self._graph.can_read, " \n"), None)

    @property
    def unanchored(self) -> str:
        """Native syntax that matches wherever this would match a part of the text taken alone."""
        parts = ("(?:)" if _ANCHOR.fullmatch(token) else token for token in tokens(self._source))
        return f"(?:{''.join(parts)})"

    def occurs_in(self, text: str) -> bool:
        return self._search(searchable(text))

    def spans(self, text: str) -> Iterator[Span]:
        """The start and end of each match that is not empty. Raises TooIntricate."""
        text = searchable(text)
        if not self._search(text):
            return
        if self._automaton.size > _MAX_REMEMBERED:
            self._automaton = _Automaton(self._graph)
        automaton = self._automaton
        limit = automaton.size + _MAX_WORK
        for offset, piece in self._pieces(text):
            if self._search(piece):
                for start, end in self._follow(automaton.states_of(piece, limit)):
                    yield offset + start, offset + end

    def _pieces(self, text: str) -> Iterator[tuple[int, str]]:
        """Cut the text where no match can pass, so that the engine can rule out most pieces."""
        start = 0
        while self._barrier and (end := text.find(self._barrier, start + _SHORTEST_PIECE)) >= 0:
            yield start, text[start : end + 1]  # anchors need the barrier on both its sides
            start = end
        yield start, text[start:]

    def _follow(self, states: list["_State"]) -> Iterator[Span]:
        end = 0
        can_start = map(operator.attrgetter("can_start"), states)
        for start in itertools.compress(itertools.count(), can_start):
            if start >= end:
                end, node = start, states[start].step(self._graph.start)
                while node is not None:
                    end += 1
                    node = states[end].step(node)
                if end > start:
                    yield start, end


def searchable(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, which the engine cannot read."""
    return _SURROGATE.sub("\ufffd", text) if has_lone_surrogate(text) else text


@dataclass(eq=False, slots=True)
class _Node:
    kind: Literal["character", "anchor", "choice", "match"]
    following: list["_Node"]
    """Those of a choice are in order of preference."""
    source: str = ""
    """The pattern of a character or an anchor, with its flags."""


_Builder = Callable[[_Node], _Node]
"""Adds the nodes for a part of a pattern in front of a node, and gives the first of them."""


class _Graph:
    """The nodes of a pattern in native syntax. The engine has already found it to be valid."""

    def __init__(self, source: str) -> None:
        self._tokens = [*tokens(source), ")"][::-1]
        self.match = _Node("match", [])
        self.start = self._group(set("u"))(self.match)
        self.preceding: dict[_Node, list[_Node]] = {self.start: []}
        unvisited = [self.start]
        while unvisited:
            node = unvisited.pop()
            for following in node.following:
                if following not in self.preceding:
                    unvisited.append(following)
                self.preceding.setdefault(following, []).append(node)
        self._sources = {node.source for node in self.preceding if node.kind == "character"}
        self.tests = {source: _native(source) for source in {*self._sources, *_SEEN_BY_ANCHORS}}

    def can_read(self, character: str) -> bool:
        """Whether this character may be part of a match."""
        return any(self.tests[source](character) for source in self._sources)

    def _group(self, flags: set[str]) -> _Builder:
        """Read the alternatives up to the next unmatched `)`."""
        branches: list[list[_Builder]] = [[]]
        while (token := self._take(flags)) != ")":
            parts = branches[-1]
            if token == "|":
                branches.append([])
            elif change := _FLAGS.fullmatch(token):
                changed = (flags | set(change[1])) - set(change[2] or "")
                if change[3] == ":":
                    parts.append(self._group(changed))
                else:
                    flags = changed
            elif token == "(":
                if self._skip("?", flags):  # the group has a name
                    while self._tokens.pop() != ">":
                        pass
                parts.append(self._group(flags))
            elif count := _COUNT.fullmatch(_REPEATS.get(token, token)):
                most = int(count[3]) if count[3] else None if count[2] else int(count[1])
                greedy = self._skip("?", flags) == ("U" in flags)
                parts[-1] = functools.partial(_repeat, parts[-1], int(count[1]), most, greedy)
            else:
                parts.append(functools.partial(_single, token, flags))
        return functools.partial(_choice, branches)

    def _take(self, flags: set[str]) -> str:
        while "x" in flags and self._tokens[-1].isspace():
            self._tokens.pop()
        return self._tokens.pop()

    def _skip(self, token: str, flags: set[str]) -> bool:
        if (taken := self._take(flags)) != token:
            self._tokens.append(taken)
        return taken == token


def _single(token: str, flags: set[str], then: _Node) -> _Node:
    source = f"(?{''.join(sorted(flags - set('xU')))}{'' if 'u' in flags else '-u'}:{token})"
    return _Node("anchor" if _ANCHOR.fullmatch(token) else "character", [then], source)


def _choice(branches: list[list[_Builder]], then: _Node) -> _Node:
    firsts = []
    for parts in branches:
        first = then
        for part in reversed(parts):
            first = part(first)
        firsts.append(first)
    return _Node("choice", firsts)


def _repeat(part: _Builder, least: int, most: int | None, greedy: bool, then: _Node) -> _Node:
    def optional(more: _Node) -> list[_Node]:
        return [more, then] if greedy else [then, more]

    first = then
    if most is None:
        loop = _Node("choice", [])
        first = part(loop)
        loop.following = optional(first)
        if least == 0:
            return _Node("choice", optional(first))
        least -= 1
    else:
        for _ in range(most - least):
            first = _Node("choice", optional(part(first)))
    for _ in range(least):
        first = part(first)
    return first


class _State(dict[str, "_State"]):
    """What is known at one position. It maps a character to the state one position earlier."""

    __slots__ = ("_automaton", "_steps", "before", "can_start", "live")

    def __init__(self, automaton: "_Automaton", live: frozenset[_Node], before: str) -> None:
        self._automaton = automaton
        self._steps: dict[_Node, _Node | None] = {}
        self.live = live
        """The nodes from which a match can be completed."""
        self.before = before
        """A character that the pattern cannot tell from the one before this position."""
        self.can_start = automaton.graph.start in live

    def __missing__(self, character: str) -> "_State":
        alike = self._automaton.representative(character)
        if alike not in self:
            self[alike] = self._automaton.state_before(self, alike)
        self._automaton.size += 1
        return self.setdefault(character, self[alike])

    def step(self, node: _Node) -> _Node | None:
        """The node that a match reaches by reading one more character, or None if it ends here."""
        if node not in self._steps:
            best, seen = node, {node}
            untried: list[_Node] = []
            while best.kind not in ("character", "match"):
                untried += reversed(best.following)
                while best in seen or best not in self.live:
                    best = untried.pop()
                seen.add(best)
            self._steps[node] = best.following[0] if best.following else None
        return self._steps[node]


class _Automaton:
    """Builds the states of the backward pass as they are needed, and remembers them."""

    def __init__(self, graph: _Graph) -> None:
        self.graph = graph
        self.size = 0
        self._limit = 0
        self._states: dict[tuple[frozenset[_Node], str], _State] = {}
        self._representatives: dict[frozenset[str], str] = {}
        self._passed: dict[str, frozenset[str]] = {_EDGE: frozenset()}
        self._past_the_end = _State(self, frozenset(), _EDGE)

    def states_of(self, text: str, limit: int) -> list[_State]:
        """The state at each position, from 0 to the text's length. `size` may grow to the limit."""
        self._limit = limit
        backwards = itertools.chain(text[::-1], [_EDGE])
        # Remembered steps are lookups in a dict, so this loop runs no Python code for them.
        states = itertools.accumulate(backwards, operator.getitem, initial=self._past_the_end)
        return list(states)[:0:-1]

    def representative(self, character: str) -> str:
        """The first character that was seen to pass the same tests as this one."""
        if character == _EDGE:
            return _EDGE
        if character not in self._passed:
            passed = (source for source, test in self.graph.tests.items() if test(character))
            self._passed[character] = frozenset(passed)
        return self._representatives.setdefault(self._passed[character], character)

    def state_before(self, later: _State, before: str) -> _State:
        """The state one position earlier than `later`, where `before` is the character before."""
        preceding, passed = self.graph.preceding, self._passed[later.before]
        live = {self.graph.match}
        for node in later.live:
            live.update(n for n in preceding[node] if n.kind == "character" and n.source in passed)
        unvisited = list(live)
        while unvisited:
            for node in preceding[unvisited.pop()]:
                if node.kind == "character" or node in live:
                    continue
                if node.kind == "choice" or _holds_between(node.source, before, later.before):
                    live.add(node)
                    unvisited.append(node)
        self.size += len(live)
        if self.size > self._limit:
            raise TooIntricate
        key = frozenset(live), before
        return self._states.setdefault(key, _State(self, *key))


def _holds_between(anchor: str, before: str, after: str) -> bool:
    return _native(rf"(?s)\A{'.' * len(before)}{anchor}{'.' * len(after)}\z")(before + after)
