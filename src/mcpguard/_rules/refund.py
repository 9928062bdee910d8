"""`refund`, on a limit: a call's charge comes back if its tool fails."""

import functools
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass

from .._engine import charging
from .._engine.check import Check
from .._engine.ending import Ending, is_time_out
from .._engine.results import Unreadable, causes_of, fields_of, is_a
from .._engine.rule import Rule
from .._engine.steps import Later, LaterStep, Stage, Step
from .._stores.protocol import Charge, Store
from .._values import DECISION_KEY, PolicyViolation


@dataclass(frozen=True, kw_only=True)
class Refundable(Rule):
    """A rule whose charges may come back."""

    refund: bool = False

    def refunding_steps(self) -> Iterator[Step]:
        if self.refund:
            yield _KEEP_RECEIPTS


def _keep_receipts(check: Check) -> None:
    """Each check on the call's way in keeps its own, since each may have paid a part."""
    charges = [charge for charge in check.taken if _all_refund(check, charge)]
    if charges and check.route.sees_end:
        refund = functools.partial(_refund, charging.store_of(check), charges)
        check.after_tool(refund, LaterStep(Later.REFUND, refund, spans_rounds=True))


_KEEP_RECEIPTS = Step(Stage.ADMITTED, _keep_receipts, shared=True)


def _all_refund(check: Check, charge: Charge) -> bool:
    if not _refunds(charge.label):
        return False
    return all(_refunds(other.label) for other in check.charges if other.key == charge.key)


def _refunds(rule: object) -> bool:
    return isinstance(rule, Refundable) and rule.refund


def _refund(
    store: Store, charges: list[Charge], check: Check, ending: Ending
) -> Awaitable[None] | None:
    if not _has_failed(check, ending):
        return None
    due = [charge for charge in charges if _others_agree(check, charge.label)]
    return charging.give_back(store, due, check.caller)


def _others_agree(check: Check, rule: object) -> bool:
    """A named count may have rules on other tools too."""
    count = rule.shared_count if isinstance(rule, Rule) else None
    if count is None:
        return True
    return all(_refunds(other) for _, other in check.engine.policy if other.shared_count == count)


def _has_failed(check: Check, ending: Ending) -> bool:
    """Whether the tool itself has said so. After anything else, it may well have done its work."""
    if not ending.answered or ending.outcome == "ok":
        return False
    if ending.error is not None:
        return not (ending.on_wire or _leaves_doubt(ending.error))
    # A proxy returns its server's error results, so what it raises is a failure of its own.
    if check.raised is not None and (not check.route.local or _leaves_doubt(check.raised)):
        return False
    try:
        fields = fields_of(ending.result, ending.on_wire)
    except Unreadable:
        return False
    if fields is None:
        return False
    meta = fields.get("_meta")
    return not (isinstance(meta, dict) and DECISION_KEY in meta)


def _leaves_doubt(error: BaseException) -> bool:
    """Servers wrap what a tool raises, so what lies behind an error counts too."""
    return any(
        is_time_out(each) or isinstance(each, PolicyViolation) or is_a(each, "McpError", "MCPError")
        for each in (error, *causes_of(error))
    )
