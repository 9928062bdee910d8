"""The plan for one tool: the rules that bear on it, compiled once into the steps of a call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from .._conditions.facts import Fact
from .._conditions.paths import Path, Schema
from .._names import Name, kind_of
from .._refusal import Refusal, unavailable
from .check import Check
from .mistakes import Mistake, Mistakes, prefixed_name
from .preparing import Expected, missing_from, preparing, undeclared
from .route import Definition, flag_schema
from .rule import Attached, Context, OwnCount, Rule, Services, SharedCount, matcher
from .sections import choosing, only_in, section_key
from .steps import RAISE_INVALID, SURVEY_STAGES, Run, Stage, Step

R = TypeVar("R", bound=Rule)


class Prefixed(NamedTuple):
    """A restriction that spells this tool's name as a host shows it, such as `mcp__git__push`."""

    written: str
    meant: str
    where: str


@dataclass(frozen=True, slots=True)
class Steps:
    """A compiled plan."""

    judge: tuple[Run, ...]
    prepare: tuple[Run, ...]
    """All that is left to do for a call that these rules have already admitted further out."""
    survey: tuple[Run, ...]


@dataclass(eq=False, kw_only=True)
class Plan:
    tool: Name
    attached: Sequence[Attached]
    default: str
    aliases: Mapping[Name, bool] = field(default_factory=dict)
    counts: Mapping[tuple[str, int], SharedCount] = field(default_factory=dict)
    rank: Callable[[OwnCount], int] = lambda count: 0
    mistakes: Sequence[Mistake] = ()
    prefixed: Sequence[Prefixed] = ()
    expected: Sequence[Expected] = ()
    fault: str | None = None
    """Why its name is refused, whatever the rules say."""

    def __post_init__(self) -> None:
        self.steps: Steps | None = None
        """Set by `compile`. A list of tools, and lint, need no steps."""
        rules = self._rules = [rule for _, rule in self.attached]
        self._hiding = [rule for rule in rules if rule.hides and section_key(rule) is None]
        self._allows = [rule for rule in rules if rule.allows]
        self.hidden = bool(self._hiding) or (self.default == "deny" and not self._allows)
        self.is_barred = self.hidden or any(r.refuses_all and not section_key(r) for r in rules)
        """Whether every call is denied."""
        self.flags = tuple(dict.fromkeys(flag for rule in rules for flag in rule.flags))
        self._paths = list(dict.fromkeys(path for rule in rules for path in rule.paths()))
        self._reads_all = any(rule.reads_all for rule in rules)
        self.reads_arguments = bool(self._paths or self.flags or self._reads_all)
        self.identity = self.default, frozenset((at, rule.identity) for at, rule in self.attached)
        """The same for two plans that would give the same verdicts."""

    def rules(self, kind: type[R]) -> list[R]:
        """The rules of this kind that apply to every call."""
        return [rule for rule in self._rules if isinstance(rule, kind) and not section_key(rule)]

    def reads(self, argument: str) -> bool:
        return self._reads_all or any(path.steps[0] in (argument, "*") for path in self._paths)

    def own_flags(self, schema: Schema) -> tuple[str, ...]:
        """The confirm flags that the tool does not declare, and so must not be given."""
        return undeclared(self.flags, schema)

    def offer(self, schema: Schema, entries: Sequence[Definition] | None) -> Schema | None:
        """The tool's input schema as the model should see it, or None if it is not to be listed."""
        if self.hidden or not (entries is None or all(r.lists(entries) for r in self._rules)):
            return None
        added = {flag: flag_schema() for flag in self.own_flags(schema)}
        if not added:
            return schema
        return {**schema, "properties": (schema.get("properties") or {}) | added}

    def report_mistakes(self, schema: Schema, mistakes: Mistakes) -> None:
        """Log early, as the tool is listed, the paths for which its calls will be refused."""
        for missing in () if self.hidden else missing_from(schema, self.expected):
            if not missing.other_tools:
                mistakes.report(missing.mistake(schema))

    def compile(self, services: Services, shadow: bool) -> Steps:
        steps = sorted(dict.fromkeys(self._all_steps(services, shadow)), key=lambda s: s.stage)
        judge = tuple(step.run for step in steps if step.stage is not Stage.SURVEY)
        self.steps = Steps(
            judge=(self._refuse_as_unknown,) if self.hidden else judge,
            prepare=tuple(step.run for step in steps if step.stage is Stage.PREPARE),
            survey=tuple(step.run for step in steps if step.stage in SURVEY_STAGES),
        )
        return self.steps

    def _all_steps(self, services: Services, shadow: bool) -> Iterator[Step]:
        yield from self._refusing_mistakes(services.mistakes)
        yield from self._preparing(services)

        keys = dict.fromkeys(filter(None, map(section_key, self._rules)))
        if keys:
            needs_allow = self.default == "deny" and all(map(section_key, self._allows))
            yield from choosing(keys, needs_allow)

        context = Context(self.tool, None, self.aliases, self.counts, self.rank, services)
        stored = {
            (condition, effect): where
            for rule in self._rules
            for condition, effect, where in rule.stored_conditions()
        }
        for (condition, effect), where in stored.items():
            yield from condition.steps(context, effect, where)

        for target, rule in self.attached:
            key = section_key(rule)
            for step in rule.steps(context._replace(target=target)):
                run = step.in_shadow if shadow and step.in_shadow else step.run
                if key is None or step.shared:
                    yield Step(step.stage, run, step.shared)
                else:
                    yield only_in(key, step.stage, run)

    def _preparing(self, services: Services) -> Iterator[Step]:
        def note_time(check: Check) -> None:
            check.time = services.local_time()  # one moment for all the conditions

        operands = [operand for rule in self._rules for operand in rule.all_operands()]
        if any(isinstance(operand, Fact) and operand.is_time for operand in operands):
            yield Step(Stage.PREPARE, note_time)
        if not self.reads_arguments:
            return
        names = [*self._paths, *(Path((flag,)) for flag in self.flags)]
        prepare = preparing(
            paths=self._paths,
            flags=self.flags,
            names=names + [path for rule in self._rules for path in rule.checked_names()],
            expected=self.expected,
            needs_schema=bool(names) or any(rule.reads_schema for rule in self._rules),
            mistakes=services.mistakes,
        )
        yield Step(Stage.PREPARE, prepare)
        yield RAISE_INVALID

    def _refusing_mistakes(self, mistakes: Mistakes) -> Iterator[Step]:
        def refuse(check: Check) -> None:
            raise mistakes.refusal(self.mistakes[0])

        async def refuse_if_prefixed(check: Check) -> None:
            # A program that names tools itself may judge a host's own tools beside `mcp__git__*`.
            is_served = check.call.on_wire or check.route.function is not None
            for written, meant, where in self.prefixed:
                is_meant = is_served or meant.strip("*")
                if is_meant and not any(
                    map(matcher(written), await check.route.connection.names())
                ):
                    raise mistakes.refusal(prefixed_name(written, str(self.tool), meant, where))

        if self.mistakes:
            yield Step(Stage.MISTAKES, refuse)
        if self.prefixed:  # it may wait, so the arguments are copied first
            yield Step(Stage.DEFINITION, refuse_if_prefixed)

    def _refuse_as_unknown(self, check: Check) -> None:
        if self.fault is not None:
            raise Refusal("denied", self.fault, "unsafe URI")
        if not self._hiding:
            raise unavailable("default", kind_of(self.tool))
        rule = self._hiding[0]  # its reason is for the operator alone
        where = f"{rule.where} ({rule.reason})" if rule.reason else rule.where
        raise unavailable(where, kind_of(self.tool))
