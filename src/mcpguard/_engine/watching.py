"""For rules that act while the tool runs, or after it."""

from .._refusal import Refusal
from .check import Check
from .rule import Rule
from .steps import Later, LaterStep, RunLater, Stage, Step


def need_end(check: Check, rule: Rule) -> bool:
    """Refuse the call unless its end will be seen. False in a dry run, which has no end."""
    if check.route.dry_run:
        return False
    if not check.route.sees_end:
        reason = "A rule on it must see how it ends, and that cannot be seen from here"
        raise Refusal("guard_error", reason, rule.where)
    check.needs_end = True
    return True


def at_end(rule: Rule, order: Later, run: RunLater) -> Step:
    """The step before the tool that leaves `run` for after it."""
    later = LaterStep(order, run, rule.where)

    def watch(check: Check) -> None:
        if need_end(check, rule):
            check.after_tool(rule, later)

    return Step(Stage.WATCH, watch)
