"""Compiles the patterns of a policy, for the `regex` operator and for `redact`.

The engine is Rust's `regex`, which comes with pydantic. It searches in linear time, and its classes
are Unicode.
"""

import functools
import re
from collections.abc import Callable

import pydantic_core
from pydantic_core import core_schema

from .._text import has_lone_surrogate
from .._values import PolicyError
from .comparison import RESTRICTS, Comparison, Effect, of_same_type
from .dialect import Dialect, Disputed, rewrite, tokens
from .facts import Location

Search = Callable[[str], bool]

# Each repeat of a Unicode class compiles to some 50 kB. This is room for `\w{1,2000}`.
_MAX_COMPILED_BYTES = 128 * 2**20
_UNICODE_CLASS = re.compile(r"\\[wWdDpP]")
_TOO_LARGE = "size limit"

_GO_CLASSES = {
    r"\w": "[:word:]",
    r"\W": "[:^word:]",
    r"\d": "[:digit:]",
    r"\D": "[:^digit:]",
    r"\s": r"\t\n\f\r\x20",
    r"\S": r"\x00-\x08\x0b\x0e-\x1f\x21-\x{10ffff}",
}
_GO = Dialect(
    outside={escape: f"[{members}]" for escape, members in _GO_CLASSES.items()}
    | {r"\b": r"(?-u:\b)", r"\B": r"(?-u:\B)"},
    inside=_GO_CLASSES,
    range_from_hyphen=True,
)


def regex(value: object) -> Comparison:
    """The `regex` operator, which holds for a string that has a match anywhere."""
    if not isinstance(value, str):
        raise PolicyError("needs a pattern, as a string")
    within_a_line = compile_pattern(value)
    across_lines = compile_pattern(value, "(?s)") if "." in tokens(value) else within_a_line

    def test(found: object, effect: Effect, location: Location) -> bool | None:
        if type(found) is not str or has_lone_surrogate(found):
            return None
        # A line break must not carry `curl ... sh` past a rule that forbids it.
        return across_lines(found) if effect is RESTRICTS else within_a_line(found)

    return of_same_type(test, value)


def as_in_go(pattern: str) -> str:
    """A pattern that means here what this one means in Go, where `\\w` and its kin are ASCII."""
    try:
        return rewrite(pattern, _GO)
    except Disputed:
        return pattern


@functools.lru_cache(maxsize=64)
def compile_pattern(pattern: str, flags: str = "") -> Search:
    """Compile a pattern as an author writes it, to a test of whether a text has a match."""
    try:
        return compile_native(flags + rewrite(pattern))
    except Disputed:
        pass
    except PolicyError as error:
        if _TOO_LARGE in str(error):
            raise
    # What the three languages do not share, such as `[a-z--b]`, has the engine's own meaning.
    return compile_native(flags + pattern)


def compile_native(pattern: str) -> Search:
    """Compile a pattern in the engine's own syntax. It finds nothing beside a lone surrogate."""
    try:
        schema = core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
        return pydantic_core.SchemaValidator(schema).isinstance_python
    except (pydantic_core.SchemaError, ValueError) as error:
        last_line = str(error).splitlines()[-1].strip()
    if _TOO_LARGE in last_line and _UNICODE_CLASS.search(pattern):
        return _compile_large(pattern)
    cause = last_line.removeprefix("SchemaError: ").removeprefix("error: ")
    raise PolicyError(f"cannot use this pattern: {cause}")


def _compile_large(pattern: str) -> Search:
    """pydantic's copy of the engine says what is wrong with a pattern, but has a fixed size."""
    import jsonschema_rs

    options = jsonschema_rs.RegexOptions(size_limit=_MAX_COMPILED_BYTES, syntax="engine")
    try:
        return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options).is_valid
    except ValueError:
        raise PolicyError(f"cannot use this pattern: it exceeds the {_TOO_LARGE}") from None
