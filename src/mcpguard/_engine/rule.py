"""All that the engine knows of a rule. The kinds are in `_rules`."""

import abc
import dataclasses
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from .._conditions.criterion import Criterion
from .._conditions.facts import Operand
from .._conditions.paths import Path
from .._conditions.proviso import Proviso
from .definitions import Entries
from .steps import Step

T = TypeVar("T")

Target = str | None
"""A tool's name or a pattern. None is `all_tools`."""


class SharedCount(NamedTuple):
    """Rules that give a count the same name and window must also give it the same terms."""

    name: str
    window: int
    terms: Hashable


class OwnCount(NamedTuple):
    """A count with no name. It is stored under its family and its rule's `rank`, and not under its
    amounts, so that what was spent stays spent when they change."""

    family: str
    """A digest of all that identifies it but its amounts. Stored counts depend on its recipe."""
    amounts: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A frozen value that knows nothing of the tools it is attached to. One that exists can be
    enforced, since whatever built it has checked it."""

    reason: str | None = None
    where: str = field(default="", repr=False, compare=False)
    conditions: tuple[Criterion, ...] = ()
    section: Proviso | None = None
    rank: int = field(default=0, repr=False, compare=False)
    """How many counts of its own count's family are smaller. The policy sets it for each plan."""

    allows: ClassVar[bool] = False
    hides: ClassVar[bool] = False
    widens: ClassVar[bool] = False
    """Whether its conditions let more run by holding."""
    reads_definitions: ClassVar[bool] = False

    def lists(self, entries: Entries) -> bool:
        """Whether a tool may be listed, for what the server says of it."""
        return True

    def steps(self, tool: str, target: Target) -> Iterable[Step]:
        """Called once for each tool, so this is the place for work that no call should repeat."""
        return ()

    def operands(self) -> Iterator[Operand]:
        """The arguments and facts that it reads by name."""
        for condition in self.conditions:
            yield from condition.operands()

    def all_conditions(self) -> Iterator[Criterion]:
        """Its own, and those of its section."""
        yield from self.conditions
        yield from self.section.conditions() if self.section else ()

    def readings(self) -> Iterator[tuple[Criterion, bool]]:
        """All its conditions, each with whether it widens."""
        yield from ((condition, self.widens) for condition in self.conditions)
        yield from self.section.readings(self.allows) if self.section else ()

    def stateful_conditions(self) -> Iterator[tuple["Stateful", bool]]:
        return ((each, widens) for each, widens in self.readings() if isinstance(each, Stateful))

    def companions(self) -> Iterator["Attached"]:
        """The rules on other tools that its conditions depend on."""
        for condition, widens in self.stateful_conditions():
            where = self.where
            if self.section is not None and condition not in self.conditions:
                where = self.section.where
            yield from condition.companions(widens, where)

    def all_operands(self) -> Iterator[Operand]:
        """Its own, and those of its section."""
        yield from self.operands()
        for condition in self.section.conditions() if self.section else ():
            yield from condition.operands()

    def paths(self) -> Iterator[Path]:
        """The arguments that it or its section reads by name."""
        return (operand for operand in self.all_operands() if isinstance(operand, Path))

    def checked_names(self) -> Iterable[Path]:
        """The arguments that a schema or model of its own names."""
        return ()

    @property
    def reads_all(self) -> bool:
        """Whether it also reads arguments that it does not name."""
        return False

    @property
    def flags(self) -> tuple[str, ...]:
        """Boolean arguments of its own, which are listed for a tool that lacks them."""
        return ()

    @property
    def follows(self) -> bool:
        """Whether, on a decorated function's own name, it holds under any name that the function
        is served by. Other rules do so only with `protect(name)`."""
        return False

    @property
    def shared_count(self) -> SharedCount | None:
        return None

    def own_count(self, tool: str | None) -> OwnCount | None:
        """The count with no name that it keeps for this tool, or for all tools together."""
        return None

    @property
    def by_caller(self) -> bool:
        """Whether all that it keeps in the storage belongs to one caller."""
        return True


class Attached(NamedTuple):
    target: Target
    rule: Rule


class Stateful(Criterion):
    """A condition on what the storage holds, which steps of its own fetch before it is judged."""

    @abc.abstractmethod
    def steps(self, widens: bool) -> Iterable[Step]: ...

    @abc.abstractmethod
    def companions(self, widens: bool, where: str) -> Iterable[Attached]:
        """The rules that put there what it reads."""


def is_pattern(target: Target) -> bool:
    return target is not None and ("*" in target or "?" in target)


def renamed(part: T, names: Mapping[str, tuple[str, ...]]) -> T:
    """A rule, or a part of one, whose paths start with other argument names."""
    if isinstance(part, Path):
        first, *rest = part.steps
        return cast(T, Path((*names.get(first, (first,)), *rest)))
    if isinstance(part, tuple):
        return cast(T, tuple(renamed(item, names) for item in part))
    if isinstance(part, Rule | Criterion | Proviso):
        value: Any = part  # each of these is a dataclass
        given = [field.name for field in dataclasses.fields(value) if field.init]
        changed = {name: renamed(getattr(value, name), names) for name in given}
        return cast(T, dataclasses.replace(value, **changed))
    return part
