"""In a process of its own, since OpenTelemetry's providers can be set only once."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT, needs_mcp2

PROGRAM = """
import asyncio, json
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

spans, reader, tracing = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
tracing.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(tracing)
metrics.set_meter_provider(MeterProvider([reader]))

import peers
from telemetry import guard

async def main():
    guard.tools("status").quota(2, "day").time_limit(600)
    async with peers.connect(guard.wrap(peers.lab()[0])) as peer:
        for _ in range(3):
            await peer.call("status")

asyncio.run(main())
marked = [s for s in spans.get_finished_spans() if "mcpguard.code" in s.attributes]
scopes = reader.get_metrics_data().resource_metrics[0].scope_metrics
(counter,) = next(scope.metrics for scope in scopes if scope.scope.name == "mcpguard")
print(json.dumps({
    "spans": [(span.name, span.attributes["mcpguard.code"]) for span in marked],
    "counts": {p.attributes["mcpguard.code"]: p.value for p in counter.data.data_points},
}))
"""


@pytest.mark.slow
@needs_mcp2
def test_the_verdict_is_on_the_requests_span_and_calls_are_counted(tmp_path):
    folders = [os.environ.get("PYTHONPATH", ""), str(ROOT / "examples"), str(ROOT / "tests")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(folders), "OTEL_SDK_DISABLED": "false"}
    seen = json.loads(
        subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=env)
    )

    codes = ["allowed", "allowed", "rate_limited"]
    assert seen["spans"] == [["tools/call status", code] for code in codes]
    assert seen["counts"] == {"allowed": 2, "rate_limited": 1}
    lines = (tmp_path / "audit.jsonl").read_text().splitlines()
    assert [json.loads(line)["code"] for line in lines] == codes
