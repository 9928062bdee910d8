"""The steps that make a call's arguments fit to be judged, before any rule reads them."""

import functools
from collections.abc import Awaitable, Sequence

from .._conditions.arguments import snapshot, without
from .._conditions.lookalikes import lookalikes
from .._conditions.paths import Path, Schema, for_last_schema, properties
from .._refusal import Refusal
from .._text import printable
from .check import Check
from .steps import Stage, Step


def undeclared(flags: Sequence[str], schema: Schema) -> tuple[str, ...]:
    declared = properties(schema) if flags else {}
    return tuple(flag for flag in flags if flag not in declared)


def copying(flags: Sequence[str], paths: Sequence[Path], denials_follow: bool) -> Step:
    """Take a private copy of the arguments, keep from the rules the flags that guards add, and
    refuse a key that a server may take for one of these paths."""
    own_flags_in = for_last_schema(functools.partial(undeclared, flags))
    similar = lookalikes(paths)

    def copy(check: Check) -> Awaitable[None] | None:
        # Before any wait, in which the caller could change what it sent.
        given = check.given = check.arguments = snapshot(check.sent)
        route = check.route
        schema = route.outline or route.schema
        found = () if similar.harmless.issuperset(given) else similar.search(given)
        if found or (flags and schema is None):
            return with_schema(check, found)
        own_flags = own_flags_in(schema) if flags and schema is not None else ()
        if own_flags or route.inner_flags:
            _set_aside(check, own_flags)
        return None

    async def with_schema(check: Check, found: Sequence[Path]) -> None:
        for path in found:
            if not await _is_declared(check, path):
                doubt(check, _misspelt(path))
                break
        if not denials_follow:
            _raise_doubt(check)
        if flags and check.route.outline is None:
            await _fetch_schema(check)
        schema = check.route.outline or check.schema
        _set_aside(check, () if schema is None else own_flags_in(schema))

    return Step(Stage.COPY, copy)


async def _is_declared(check: Check, path: Path) -> bool:
    if check.route.outline is not None and path.is_named_in(check.route.outline):
        return True
    await _fetch_schema(check)
    return check.schema is not None and path.is_named_in(check.schema)


def _misspelt(path: Path) -> Refusal:
    """Go's JSON decoder, among others, takes `VMID` for `vmid`. Unless the tool has an argument of
    that very name, nobody can say what a rule on `vmid` should make of it."""
    name = printable(str(path), 200)
    return Refusal("invalid_arguments", f"{name} differs from another argument only by letter case")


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
