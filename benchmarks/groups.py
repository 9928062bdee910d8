"""The groups of cases, by the names that the command line takes, in the order that they run."""

from . import callers, hot_path, policy, round_trip, shared_counts

GROUPS = {
    "call": hot_path.call,
    "limiter": hot_path.limiter,
    "loop": hot_path.loop,
    "roundtrip": round_trip.round_trip,
    "callers": callers.callers,
    "crowd": callers.crowd,
    "pauses": callers.pauses,
    "policy": policy.policy,
    "redis": shared_counts.redis,
}
