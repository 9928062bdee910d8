"""An audit sink that puts each verdict on the current OpenTelemetry span, and counts calls.

A function sink runs in the call's own context, so on a wrapped server the span is the request's.
"""

from typing import Any

from opentelemetry import metrics, trace

from mcpguard import Guard

calls = metrics.get_meter("mcpguard").create_counter("mcpguard.calls", unit="{call}")


def to_opentelemetry(event: dict[str, Any]) -> None:
    # The model chooses the tool's name, so that would make series without bound.
    verdict = {"mcpguard.code": event["code"] or "none", "mcpguard.outcome": event["outcome"]}
    calls.add(1, verdict)
    span = trace.get_current_span()
    span.set_attributes(verdict)
    if event["rule"] is not None:
        span.set_attribute("mcpguard.rule", event["rule"])


guard = Guard(audit=["audit.jsonl", to_opentelemetry])
