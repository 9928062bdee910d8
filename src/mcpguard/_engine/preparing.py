"""The step that makes a call's arguments fit to be judged, before any rule reads them."""

from collections.abc import Awaitable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from .._conditions.arguments import snapshot, without
from .._conditions.paths import Path, Schema, cached_by_schema, properties
from .._conditions.reading import Fill, KeyOnPath, Lookalikes, defaults_filler, keys_on
from .._refusal import Refusal
from .._text import printable, suggest
from .check import Check
from .mistakes import Mistake, Mistakes
from .steps import Run


class Expected(NamedTuple):
    """Paths of which a tool must take one, or else a rule that names the tool misses."""

    tool: str
    paths: tuple[Path, ...]
    where: str
    other_tools: tuple[str, ...]
    """The other tools that the same rule names. It may be meant for only some of them."""

    def is_ruled_out_by(self, schema: Schema | None) -> bool:
        return schema is not None and all(path.is_ruled_out_by(schema) for path in self.paths)

    def mistake(self, schema: Schema) -> Mistake:
        path = self.paths[0]
        hint = "use the names in its schema"
        if path.steps[0] not in (names := properties(schema)):
            hint = suggest(path.steps[0], [printable(name, 80) for name in names][:50])
        fix = f"{self.tool} does not take {path}; {hint}"
        return Mistake("undeclared_path", self.where, fix, {"tool": self.tool, "path": str(path)})


class _FromSchema(NamedTuple):
    own_flags: tuple[str, ...]
    fill_defaults: Fill | None
    missing: list[Expected]
    keys: list[KeyOnPath]
    plain_keys: frozenset[str]
    """The declared arguments that look like no other, and that no path leads into."""


def undeclared(flags: Sequence[str], schema: Schema) -> tuple[str, ...]:
    declared = properties(schema) if flags else {}
    return tuple(flag for flag in flags if flag not in declared)


def missing_from(schema: Schema, expected: Sequence[Expected]) -> Iterator[Expected]:
    return (each for each in expected if each.is_ruled_out_by(schema))


def preparing(
    *,
    paths: Sequence[Path],
    flags: Sequence[str],
    names: Sequence[Path],
    expected: Sequence[Expected],
    needs_schema: bool,
    mistakes: Mistakes,
) -> Run:
    """Compile the step. It takes a private copy of the arguments, gets the tool's schema, works out
    the defaults on `paths`, and keeps from the rules those `flags` that the guard has added. It
    refuses a key that a server may take for one of `names`, and a tool that lacks what is
    `expected`.
    """
    lookalikes = Lookalikes([path.steps for path in names])

    @cached_by_schema
    def from_schema(schema: Schema) -> _FromSchema:
        return _FromSchema(
            own_flags=undeclared(flags, schema),
            fill_defaults=defaults_filler(paths, schema),
            missing=list(missing_from(schema, expected)),
            keys=list(keys_on(paths, schema)),
            plain_keys=lookalikes.harmless_among(properties(schema)),
        )

    # The last schema that was found to call for nothing, with its plain keys.
    uneventful: tuple[Schema, frozenset[str]] = {}, frozenset()

    def prepare(check: Check) -> Awaitable[None] | None:
        if not check.is_copied:  # before any wait, in which the caller could change them
            check.given = check.arguments = snapshot(check.sent)
            check.is_copied = True
        schema, plain_keys = uneventful
        has_plain_keys = check.schema is schema and plain_keys.issuperset(check.given)
        if has_plain_keys and not check.route.inner_flags:
            return None
        similar = lookalikes.search(check.given)
        if check.schema is None:
            check.schema = check.route.outline
            if check.schema is None and (needs_schema or similar):
                return fetch_schema(check, similar)
        return use_schema(check, similar)

    async def fetch_schema(check: Check, similar: Sequence[Path]) -> None:
        check.schema = await check.route.connection.schema(str(check.tool))
        waiting = use_schema(check, similar)
        if waiting is not None:
            await waiting

    def use_schema(check: Check, similar: Sequence[Path]) -> Awaitable[None] | None:
        nonlocal uneventful
        schema = check.schema
        for path in similar:
            if schema is None or not lookalikes.is_own_key(path, schema):
                check.hold(_differs_by_spelling(path))
        learnt = _NO_SCHEMA if schema is None else from_schema(schema)
        own_flags, fill_defaults, missing, keys, plain_keys = learnt
        if schema is not None and not (own_flags or fill_defaults or missing):
            uneventful = schema, plain_keys
        if own_flags or check.route.inner_flags:
            check.own_flags = own_flags
            check.arguments = without(check.given, own_flags + check.route.inner_flags)
        if not plain_keys.issuperset(check.arguments):
            aliases_of = partial(check.route.connection.aliases, check.route.function)
            for each in keys:
                if each.may_be_aliased_in(check.arguments, aliases_of):
                    check.hold(_may_be_aliased(each))
        if fill_defaults is not None:
            check.with_defaults = fill_defaults(check.arguments)
        return refuse_if_missed(check, missing) if missing else None

    async def refuse_if_missed(check: Check, missing: list[Expected]) -> None:
        for each in missing:
            for tool in each.other_tools:
                if not each.is_ruled_out_by(await check.route.connection.schema(tool)):
                    break
            else:
                raise mistakes.refusal(each.mistake(check.schema or {}))

    return prepare


_NO_SCHEMA = _FromSchema((), None, [], [], frozenset())


def _differs_by_spelling(path: Path) -> Refusal:
    """Go's JSON decoder, among others, takes `VMID` for `vmid`. Unless the tool has an argument of
    that very name, nobody can say what a rule on `vmid` should make of it."""
    name = printable(str(path), 200)
    return Refusal(
        "invalid_arguments", f"{name} differs from another argument only by its spelling"
    )


def _may_be_aliased(absent: KeyOnPath) -> Refusal:
    name = printable(str(Path((*absent.holder.steps, absent.key))), 200)
    return Refusal("invalid_arguments", f"{name} is missing; send it under exactly that name")
