"""Warns, once each, of rules that a server's list of tools shows to be aimed at nothing."""

import re
from collections.abc import Hashable, Iterable, Iterator

from .._conditions.paths import Schema
from .._engine.decorated import Decorated
from .._engine.engine import Engine
from .._engine.patterns import matcher
from .._engine.rule import Rule, is_pattern
from .._observe.log import log

_MAX_NAMES = 10_000
_SEPARATOR = re.compile(r"[_.:/-]+")


class Advice:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._warned: set[Hashable] = set()
        self._names: set[str] = set()
        self._checked: object = None

    def see_tool(self, name: str, schema: Schema, decorated: tuple[Decorated, ...]) -> None:
        """A rule on this very tool may read an argument that it does not have."""
        plan = self._engine.policy.plan(name, decorated)
        for target, rule in () if plan.hidden else plan.attached:
            for path in rule.paths() if target == name else ():
                key = name, rule.where, path
                if key not in self._warned and not path.declared(plan.offered(schema)):
                    self._warned.add(key)
                    log.warning("undeclared_path", tool=name, path=str(path), rule=rule.where)

    def see_names(self, names: Iterable[str], *, whole: bool) -> None:
        """A rule may spell a name as a host shows it, `mcp__git__push`, where the server's is
        `push`. That shows once the last page of a list has been seen."""
        if len(self._names) < _MAX_NAMES:
            self._names.update(names)
        state = self._engine.policy.digest(), len(self._names)
        if not whole or state == self._checked:
            return
        self._checked = state
        for target, rule in self._engine.policy:
            if target is None or target in self._warned or self._match(target):
                continue
            meant = next(filter(None, map(self._match, _without_prefix(target))), None)
            if meant is not None:
                self._warn_of_prefix(target, meant, rule)

    def see_call(self, shown: str, tool: str) -> None:
        """The same for a hook, which sees no list, but sees both names of each call."""
        for target, rule in self._engine.policy.plan(shown).attached:
            if target and target not in self._warned and not matcher(target)(tool):
                self._warn_of_prefix(target, tool, rule)

    def _warn_of_prefix(self, target: str, tool: str, rule: Rule) -> None:
        self._warned.add(target)
        log.warning("prefixed_name", name=target, tool=tool, rule=rule.where)

    def _match(self, target: str) -> str | None:
        if not is_pattern(target):
            return target if target in self._names else None
        return min(filter(matcher(target), self._names), default=None)


def _without_prefix(target: str) -> Iterator[str]:
    for separator in _SEPARATOR.finditer(target):
        rest = target[separator.end() :]
        # A bare `*` is left of any pattern, and says nothing unless the prefix is plainly a host's.
        if rest.strip("*?") or (rest and target.startswith("mcp__")):
            yield rest
