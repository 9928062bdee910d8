"""`redact`: secrets are taken out of whatever the tool gives."""

import contextlib
from collections.abc import Awaitable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..._conditions import validators
from ..._conditions.paths import cached_by_schema
from ..._engine.check import Check, End, Ending
from ..._engine.rule import Context, Rule
from ..._engine.steps import Step, step_on_result
from ..._refusal import Refusal, Unreadable
from ..._secrets.redactor import Redactor
from ..._values import PolicyError
from ..results import as_json, fields_of
from .rewriting import rewrite_error, rewritten


@dataclass(frozen=True)
class Redact(Rule):
    patterns: tuple[str, ...]
    keys: tuple[str, ...]
    defaults: bool
    redactor: Redactor = field(repr=False, compare=False)

    can_refuse = False
    covers_all_content = True

    def rewritten(self, data: object) -> object:
        plain = as_json(data)
        redacted = self.redactor.data(plain)
        return data if redacted is plain else redacted

    def describe(self) -> tuple[str, str]:
        return "Result", "redacted"

    def steps(self, context: Context) -> Iterator[Step]:
        validator_for = cached_by_schema(validators.for_output)

        def redact(check: Check, ending: Ending) -> Awaitable[None] | None:
            if ending.refusal is not None:
                self._redact_reason(ending.refusal)
            elif isinstance(ending.error, Exception) and ending.answered:
                rewrite_error(ending.error, self.redactor.data)
                ending.replace(None)
            elif ending.answered or ending.outcome is None:
                own = ending.result
                ending.replace(rewritten(own, ending.on_wire, self.redactor.data))
                if ending.result is not own and ending.outcome == "ok":
                    return keep_to_schema(check, own, ending)
            return None

        async def keep_to_schema(check: Check, own: object, ending: Ending) -> None:
            """A client raises for a result that breaks the schema, and the model learns nothing."""
            before, after = _structured(own, ending), _structured(ending.result, ending)
            schema = None
            if before != after:
                schema = await check.route.connection.output_schema(str(check.tool))
            if schema is None:
                return
            try:
                problem_in = validator_for(schema)
            except PolicyError:
                raise Unreadable("the tool's output schema cannot be used") from None
            if problem_in(after) and not problem_in(before):
                reason = "Its result would not fit the tool's output schema without its secrets"
                raise Refusal("result_withheld", self.reason or reason, self.where)

        yield step_on_result(self, self.where, End.REDACT, redact, alters=True)

    def _redact_reason(self, refusal: Refusal) -> None:
        """A check of the result may quote it."""
        reason, refusal.reason = refusal.reason, "Its result is withheld"
        with contextlib.suppress(Unreadable):
            refusal.reason = self.redactor.text(reason)


def _structured(result: object, ending: Ending) -> Any:
    fields = fields_of(result, ending.on_wire)
    return as_json(result if fields is None else fields.get("structuredContent"))


def redact(patterns: Iterable[str], keys: Iterable[str], defaults: bool) -> Redact:
    patterns, keys = _kept(patterns), _kept(keys)
    redactor = Redactor(patterns, keys, defaults)
    return Redact(tuple(patterns), tuple(keys), defaults, redactor)


def _kept(names: Iterable[str]) -> Iterable[str]:
    """An iterator can be read only once. What is no list is left for the redactor to turn down."""
    return list(names) if isinstance(names, Iterator) else names
