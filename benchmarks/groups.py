"""The groups of tables, by the names that the command line takes, in the order that they run."""

from . import (
    callers,
    calls,
    gateway,
    history,
    lasting_counts,
    policy,
    redaction,
    report,
    round_trip,
    shared_counts,
)

GROUPS = {
    "call": calls.call,
    "roundtrip": round_trip.round_trip,
    "gateway": gateway.gateway,
    "callers": callers.callers,
    "history": history.history,
    "policy": policy.policy,
    "redact": redaction.redact,
    "report": report.report,
    "sqlite": lasting_counts.sqlite,
    "redis": shared_counts.redis,
}
