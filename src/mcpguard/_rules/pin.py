"""`pin`: a tool is listed and called only while its definition is one that a person has saved."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from .._engine.check import Check
from .._engine.definitions import Definition, Entries
from .._engine.rule import Rule, Target
from .._engine.steps import Stage, Step
from .._observe.log import log
from .._refusal import Refusal, redefined
from .._text import digest, printable
from .._values import PolicyError

_MAX_LOGGED = 10_000


class Pinned:
    """The saved definitions. With several servers' lists, a name may have several."""

    def __init__(self, definitions: Iterable[Definition]) -> None:
        self.by_name: dict[str, list[Definition]] = {}
        for definition in definitions:
            if definition.fingerprint is None:
                raise PolicyError(f"the tool '{printable(definition.name, 80)}' is not JSON data")
            self.by_name.setdefault(definition.name, []).append(definition)
        self._verdicts: WeakKeyDictionary[Definition, bool] = WeakKeyDictionary()

    def __contains__(self, listed: Definition) -> bool:
        """Each entry of a list is compared once, however many calls follow."""
        verdict = self._verdicts.get(listed)
        if verdict is None:
            saved = (each.without(listed.flags) for each in self.by_name.get(listed.name, ()))
            fingerprints = {definition.fingerprint for definition in saved}
            verdict = listed.without(listed.flags).fingerprint in fingerprints
            self._verdicts[listed] = verdict
        return verdict

    def __repr__(self) -> str:
        """The policy's digest is made of this."""
        saved = (str(each.fingerprint) for named in self.by_name.values() for each in named)
        return f"Pinned({digest(sorted(saved))})"


@dataclass(frozen=True, kw_only=True)
class Pin(Rule):
    pinned: Pinned
    _logged: set[str | None] = field(default_factory=set, repr=False, compare=False)

    reads_definitions = True

    def lists(self, entries: Entries) -> bool:
        for definition in entries:
            if definition not in self.pinned:
                self._log_once(definition)
                return False
        return bool(entries)

    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        async def compare(check: Check) -> None:
            entries = await check.route.connection.definitions(tool)
            if entries is None:
                reason = "Its definition is pinned, and the guard cannot see the server's list"
                raise Refusal("guard_error", reason, self.where)
            if not self.lists(entries):
                raise redefined(self.where)

        yield Step(Stage.DEFINITION, compare)

    def _log_once(self, definition: Definition) -> None:
        key = definition.without(definition.flags).fingerprint
        if key not in self._logged and len(self._logged) < _MAX_LOGGED:
            self._logged.add(key)
            log.warning("definition_changed", tool=definition.name[:512], rule=self.where)
