"""All that the engine knows of a rule, and all that a rule is given. The kinds are in `_rules`."""

import abc
import dataclasses
import fnmatch
import re
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from .._conditions.comparison import PERMITS, RESTRICTS, Effect
from .._conditions.condition import Condition, ValueCondition
from .._conditions.facts import Fact, HasState, Operand
from .._conditions.paths import Path
from .._conditions.section import SectionCondition
from .._names import Item, Name
from .._values import Call, Code
from .charging import Charger
from .check import Check
from .mistakes import Mistake, Mistakes
from .route import Definition
from .steps import Step

T = TypeVar("T")

Target = Name | None
"""What a rule is attached to: a name or a pattern, or None for `all_tools`."""

Approver = Callable[[Call], bool | Awaitable[bool]]


class OwnApprover(abc.ABC):  # noqa: B024
    """An approver of this package, in the place of a user's function. Its kinds are in
    `_rules/approval.py`."""


_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def is_pattern(target: Target) -> bool:
    text = target.name if isinstance(target, Item) else target
    return text is not None and ("*" in text or "?" in text)


def counted_for(called: Name, target: Target) -> Target:
    """Whose count a limit on this target draws on. Each tool or prompt of a pattern has its own,
    but the URIs of a pattern share one, since a caller can make up any number of them."""
    is_resource = isinstance(target, Item) and target.kind == "resource"
    return called if is_pattern(target) and not is_resource else target


def matcher(pattern: str) -> Callable[[str], bool]:
    """Compile a name, or a pattern with `*` and `?`."""
    literal_brackets = pattern.replace("[", "[[]")
    return lambda tool: fnmatch.fnmatchcase(tool, literal_brackets)


@dataclass(eq=False, kw_only=True)
class Services(HasState):
    """What one guard lends to its rules. A rule keeps what all its calls share with `state`."""

    charger: Charger
    mistakes: Mistakes
    approver: Approver | OwnApprover | None
    shadow: bool
    clock: Callable[[], float]
    local_time: Callable[[], datetime]
    sleep: Callable[[float], Awaitable[None]] | None
    """How a call waits for room, or None if no call may wait."""
    is_pause: Callable[[BaseException], bool]
    """Whether an error only pauses the agent's run, and so must be let through."""
    is_listed: Callable[[Name, str, str | None], bool]
    """Whether a tool is listed to this caller, on this server."""

    def __post_init__(self) -> None:
        self._states = {}  # now, since several threads may ask for the first state at once


class SharedCount(NamedTuple):
    """A count that several rules may draw on, because they give it one name and window."""

    key: tuple[str, int]
    terms: Hashable
    """What all those rules must agree on."""
    refunds: bool = False
    """In a policy's table of counts, this is true only if it is true for all those rules."""


class OwnCount(NamedTuple):
    """A count with no name. It is stored under its family and its rank, and not under its amounts,
    so that what was spent stays spent when they change."""

    family: str
    """A digest of all that identifies it but its amounts. Stored counts depend on its recipe."""
    amounts: tuple[int, ...]


class Need(NamedTuple):
    """A rule refuses every call that has none of these paths."""

    paths: tuple[Path, ...]
    remedy: str


class Context(NamedTuple):
    """What a rule is compiled for."""

    tool: Name
    """All the URIs that match the same patterns share a plan, and the name is then empty."""
    target: Target
    aliases: Mapping[Name, bool]
    """What else it is known by, each with whether that is certain enough to permit anything: the
    names of a tool's decorated functions, or the patterns that a resource or a prompt matches."""
    counts: Mapping[tuple[str, int], SharedCount]
    rank: Callable[[OwnCount], int]
    """Gives the number of smaller counts in a count's family, so that they are kept apart."""
    services: Services


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A rule is a frozen value that knows nothing of other rules, nor of the tools that it is
    attached to. Whatever built it has checked it, so one that exists can be enforced."""

    reason: str | None = None
    where: str = field(default="", repr=False, compare=False)
    conditions: tuple[Condition, ...] = ()
    section: SectionCondition | None = None
    identity: object = field(default_factory=object, init=False, repr=False, compare=False)
    """Tells it from an equal rule, and unlike `id` is never used again."""

    effect: ClassVar[Effect] = RESTRICTS
    """What its own conditions do by holding."""
    allows: ClassVar[bool] = False
    """Whether it lists its tool under `default: deny`."""
    hides: ClassVar[bool] = False
    """Whether it takes its tool out of the list."""
    covers_all_content: ClassVar[bool] = False
    """Whether, under `all_tools`, it is on all else that the server sends for a model to read."""
    can_refuse: ClassVar[bool] = True
    """Whether it can refuse a call or ask about one, so that a policy test should see it do so."""
    reads_schema: ClassVar[bool] = False
    """Whether it needs `Check.schema` even though it names no argument."""
    reads_definitions: ClassVar[bool] = False
    """Whether `lists` needs the tool's whole entry in the server's list."""

    def steps(self, context: Context) -> Iterable[Step]:
        """Compile the rule. This is called once for each tool, so it is the place for all work
        that no call should repeat."""
        return ()

    def lists(self, entries: Sequence[Definition]) -> bool:
        """Whether a tool may be listed, for what the server says of it."""
        return True

    def rewritten(self, data: object) -> object:
        """What it makes of the text of a notification, if it `covers_all_content`."""
        return data

    def operands(self) -> Iterator[Operand]:
        """The arguments and facts that it reads by name: those in its fields and its conditions.
        The engine copies the arguments for such a rule, and judges again when they change."""
        yield from self._in_fields()
        for condition in self.conditions:
            yield from condition.operands()

    def required_paths(self) -> Iterator[tuple[Path, ...]]:
        """Groups of paths. If a tool takes no path of some group, the rule could never do what its
        author meant, and so the tool is refused."""
        yield from ((each,) for each in self._in_fields() if isinstance(each, Path))
        for condition in self.conditions:
            yield from condition.required_paths()

    def checked_names(self) -> Iterable[Path]:
        """The keys that a schema or a model of its own names, at any depth."""
        return ()

    def mistakes(self) -> Iterator[Mistake]:
        """What is wrong with it for any tool."""
        for condition in self.all_conditions():
            if (text := condition.placeholder) is not None:
                cure = "write the value itself"
                if text.startswith("caller."):
                    cure = "name it in 'value_from'"
                fix = f"{text} is not expanded; {cure}"
                yield Mistake("placeholder_not_expanded", self.where, fix, {"text": text})

    @property
    def reads_all(self) -> bool:
        """Whether it also reads arguments that it does not name."""
        return False

    @property
    def flags(self) -> tuple[str, ...]:
        """Boolean arguments of its own, which are added to the schema of a tool that lacks them."""
        return ()

    @property
    def refuses_all(self) -> bool:
        """Whether it refuses every call that it applies to."""
        return False

    @property
    def only_permits(self) -> bool:
        """Whether it can only let more calls run, so that nothing gets through if it misses."""
        return self.allows

    @property
    def follows_function(self) -> bool:
        """Whether, on a decorated function's own name, it holds under any name that the function
        is served by. Other rules do so only with `protect(name)`."""
        return False

    @property
    def shared_count(self) -> SharedCount | None:
        return None

    def own_count(self, tool: Target) -> OwnCount | None:
        """The count with no name that it keeps for this tool, or for all tools together."""
        return None

    @property
    def by_caller(self) -> bool:
        """Whether all that it keeps in the storage belongs to one caller."""
        return True

    # These only inform `explain` and `lint`. No verdict depends on them.

    def describe(self) -> tuple[str, str] | None:
        """A label and a text for `explain`, if the rule bounds a call that it lets run."""
        return None

    def restricts(self, target: Target) -> bool:
        """Whether `lint` may count on it to keep a risky tool from running freely."""
        return False

    @property
    def asks_about_all(self) -> bool:
        """Whether a person must approve every call that it applies to."""
        return False

    def needs(self) -> Iterator[Need]:
        """The arguments that it insists on, for `lint` to look for in each tool."""
        return iter(())

    def types_wanted(self) -> Iterator[tuple[Path, tuple[str, ...]]]:
        """The JSON types that it can judge at each path, for `lint` to compare with a schema."""
        for each in self.all_conditions():
            if isinstance(each, ValueCondition) and each.comparison and not each.facts:
                yield from ((path, each.comparison.types) for path in each.paths)

    # No kind of rule overrides the rest.

    def _in_fields(self) -> Iterator[Operand]:
        values = (getattr(self, each.name) for each in dataclasses.fields(self))
        return (value for value in values if isinstance(value, Path | Fact))

    @property
    def section_effect(self) -> Effect:
        """What its section does by applying."""
        return PERMITS if self.allows else RESTRICTS

    def effects(self) -> Iterator[tuple[Condition, Effect]]:
        """Its own conditions and those of its section, each with its effect."""
        yield from ((condition, self.effect) for condition in self.conditions)
        yield from self.section.effects(self.section_effect) if self.section else ()

    def all_conditions(self) -> Iterator[Condition]:
        return (condition for condition, _ in self.effects())

    def plain_conditions(self) -> list[ValueCondition]:
        """Those of its own conditions that compare arguments with a value in the policy."""
        return plain_among(self.conditions)

    def stored_conditions(self) -> Iterator[tuple["StoredCondition", Effect, str]]:
        """Those that read the storage, each with its effect and the place where it was written."""
        for condition, effect in self.effects():
            if isinstance(condition, StoredCondition):
                is_own = self.section is None or condition in self.conditions
                yield condition, effect, (self if is_own else self.section or self).where

    def companions(self) -> Iterator["Attached"]:
        """The rules on other tools that its conditions depend on."""
        for condition, effect, where in self.stored_conditions():
            yield from condition.companions(effect, where)

    def all_operands(self) -> Iterator[Operand]:
        """What it reads by name, and what its section does."""
        yield from self.operands()
        for condition in self.section.conditions() if self.section else ():
            yield from condition.operands()

    def paths(self) -> Iterator[Path]:
        return (operand for operand in self.all_operands() if isinstance(operand, Path))


class RefusalCounter(Rule, abc.ABC):
    """A rule that is told of each refused call of a tool, whatever has refused it. A policy has at
    most one."""

    @abc.abstractmethod
    async def count(self, check: Check, code: Code, services: Services) -> None: ...


class Attached(NamedTuple):
    target: Target
    rule: Rule


class StoredCondition(Condition):
    """A condition on what the storage holds, which steps of its own fetch before it is judged."""

    @abc.abstractmethod
    def steps(self, context: Context, effect: Effect, where: str) -> Iterable[Step]: ...

    @abc.abstractmethod
    def companions(self, effect: Effect, where: str) -> Iterable[Attached]:
        """The rules that put into the storage what it reads."""


def plain_among(conditions: Iterable[Condition]) -> list[ValueCondition]:
    """The conditions that compare arguments with a value in the policy, which `lint` can try."""
    comparing = (each for each in conditions if isinstance(each, ValueCondition))
    return [each for each in comparing if not each.facts and each.value_from is None]


def stable_repr(part: "Rule | Attached") -> str:
    """A text that is the same for equal rules in any process. Of a function, it has the name."""
    return _ADDRESS.sub("", repr(part))


def renamed(part: T, names: Mapping[str, tuple[str, ...]]) -> T:
    """A rule, or a part of one, whose paths start with other argument names. What has no such path
    is returned as it is."""
    if isinstance(part, Path) and part.steps[0] in names:
        return cast(T, Path((*names[part.steps[0]], *part.steps[1:])))
    if isinstance(part, tuple):
        items = tuple(renamed(item, names) for item in part)
        return part if items == part else cast(T, items)
    if isinstance(part, Rule | Condition | SectionCondition):
        value: Any = part  # each of these is a dataclass
        old = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        new = {name: renamed(item, names) for name, item in old.items()}
        if any(new[name] is not old[name] for name in old):
            return cast(T, dataclasses.replace(value, **new))
    return part
