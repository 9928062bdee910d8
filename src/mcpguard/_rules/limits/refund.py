"""`refund`, on a limit: a call's charge comes back if its tool says that it has failed."""

import functools
from collections.abc import Awaitable

from ..._conditions.facts import Location
from ..._engine.check import Check, End, Ending, EndStep
from ..._engine.steps import Stage, Step
from ..._refusal import Unreadable
from ..._stores.protocol import Charge, Store
from ..._values import DECISION_KEY, PolicyViolation
from ..concurrency import DetachedTask
from ..results import causes_of, fields_of, is_a, is_time_out
from .counts import Label, labels_on


def keeping_receipts(label: Label) -> Step:
    def keep_receipts(check: Check) -> None:
        """Each check on the call's way in keeps its own, since each may have paid a part."""
        charges = [
            charge
            for charge in check.taken
            if charge.label is label and all(other.refunds for other in labels_on(check, charge))
        ]
        if charges and check.route.sees_end:
            refund = functools.partial(_refund, label.services.charger.store_of(check), charges)
            check.at_end(refund, EndStep(End.REFUND, refund, spans_rounds=True))

    return Step(Stage.ADMITTED, keep_receipts)


def _refund(
    store: Store, charges: list[Charge], check: Check, ending: Ending
) -> Awaitable[None] | None:
    waiting = store.give_back(charges, check.caller) if _has_failed(check, ending) else None
    # In a task of its own, since no shield holds against asyncio's cancellation.
    return None if waiting is None else DetachedTask(waiting).wait()


def _has_failed(check: Check, ending: Ending) -> bool:
    """Whether the tool itself has said so. After anything else, it may well have done its work."""
    if not ending.answered or ending.outcome == "ok":
        return False
    if ending.error is not None:
        return not (ending.on_wire or _leaves_doubt(ending.error))
    # A proxy returns its server's error results, so what it raises is a failure of its own.
    raised, is_proxied = check.call.raised, check.location is not Location.IN_PROCESS
    if raised is not None and (is_proxied or _leaves_doubt(raised)):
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
