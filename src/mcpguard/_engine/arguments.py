"""The steps that make a call's arguments fit to be judged, before any rule reads them."""

import functools
from collections.abc import Awaitable, Sequence

from .._conditions.arguments import snapshot, without
from .._conditions.lookalikes import lookalikes
from .._conditions.paths import Path, Schema, for_last_schema, properties
from .._text import printable
from .._values import Refusal
from .check import Check
from .steps import Stage, Step


def undeclared(flags: Sequence[str], schema: Schema) -> tuple[str, ...]:
    declared = properties(schema) if flags else {}
    return tuple(flag for flag in flags if flag not in declared)


def copying(flags: Sequence[str]) -> Step:
    """Take a private copy of the arguments, and keep from the rules the flags that guards add."""
    own_flags_in = for_last_schema(functools.partial(undeclared, flags))

    def copy(check: Check) -> Awaitable[None] | None:
        # Before any wait, in which the caller could change what it sent.
        check.given = check.arguments = snapshot(check.sent)
        route = check.route
        if flags:
            schema = route.outline or route.schema
            if schema is None:
                return with_schema(check)
            own_flags = own_flags_in(schema)
            if own_flags:
                _set_aside(check, own_flags)
                return None
        if route.inner_flags:
            _set_aside(check, ())
        return None

    async def with_schema(check: Check) -> None:
        await _fetch_schema(check)
        _set_aside(check, () if check.schema is None else own_flags_in(check.schema))

    return Step(Stage.COPY, copy)


def spelling(paths: Sequence[Path]) -> Step:
    """Go's JSON decoder, among others, takes `VMID` for `vmid`. Unless the tool has an argument of
    that very name, nobody can say what a rule on `vmid` should make of it."""
    find = lookalikes(paths)

    def look(check: Check) -> Awaitable[None] | None:
        found = find(check.given)
        return refuse_unless_declared(check, found) if found else None

    async def refuse_unless_declared(check: Check, found: list[Path]) -> None:
        outline = check.route.outline
        for path in found:
            if outline is not None and path.is_named_in(outline):
                continue
            await _fetch_schema(check)
            if check.schema is None or not path.is_named_in(check.schema):
                name = printable(str(path), 200)
                reason = f"{name} differs from another argument only by its letter case"
                raise Refusal("invalid_arguments", reason)

    return Step(Stage.SPELLING, look)


def doubt(check: Check, refusal: Refusal) -> None:
    """Hold back the refusal of what cannot be judged, since a denial by any rule comes first."""
    check.doubt = check.doubt or refusal


def _raise_doubt(check: Check) -> None:
    if check.doubt is not None:
        raise check.doubt


def _need_schema(check: Check) -> Awaitable[None] | None:
    return _fetch_schema(check) if check.schema is None else None


async def _fetch_schema(check: Check) -> None:
    if check.schema is None:
        check.schema = await check.route.connection.schema(check.tool)


def _set_aside(check: Check, own_flags: tuple[str, ...]) -> None:
    check.own_flags = own_flags
    check.arguments = without(check.given, own_flags + check.route.inner_flags)


RAISE_DOUBT = Step(Stage.DOUBT, _raise_doubt, shared=True)
"""For a rule that calls `doubt`."""

NEED_SCHEMA = Step(Stage.SCHEMA, _need_schema, shared=True)
"""For a rule that reads `check.schema`, which is still None if the server does not list it."""
