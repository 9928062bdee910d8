"""The risk classes, in order of risk, and `Sign`: a piece of evidence for one of them."""

from typing import NamedTuple

READ, WRITE, EXECUTE = "Read", "Write", "Execute"
DESTRUCTIVE, FINANCIAL, UNKNOWN = "Destructive", "Financial", "Unknown"

RISKS = {
    UNKNOWN: "unknown",
    READ: "low",
    WRITE: "medium",
    EXECUTE: "high",
    DESTRUCTIVE: "critical",
    FINANCIAL: "critical",
}


class Sign(NamedTuple):
    category: str
    evidence: str


def rank(category: str) -> int:
    return list(RISKS).index(category)


def only_reads(signs: list[Sign]) -> bool:
    return {sign.category for sign in signs} == {READ}
