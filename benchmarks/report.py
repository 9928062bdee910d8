"""`mcpguard report` on long audit logs, beside the JSON parsing that any reader must do."""

import json
import random
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from mcpguard import Guard

from .results import Table
from .timing import check

_TOOLS, _CALLERS, _DAYS = 50, 20, 30
_PARSE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
_MCPGUARD = "from mcpguard._cli import main; main()"


async def report() -> list[Table]:
    """`mcpguard report` on 100,000 and on a million events."""
    rows, remarks = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "audit.jsonl")
        for events in 100_000, 1_000_000:
            await _write_log(log, events)
            if not rows:
                rows["`json.loads` alone, 100,000 events"] = _run(_PARSE, log)[1] * 1e6 / events
            printed, seconds, megabytes = _run(_MCPGUARD, "report", "--json", log)
            check(json.loads(printed)["calls"] == events, "the report did not count every event")
            name = f"`report`, {events:,} events"
            rows[name] = seconds * 1e6 / events
            remarks[name] = f"{events / seconds:,.0f} a second, in {megabytes:.0f} MB"
    return [Table("An event in a log, with the process's start: CPU", rows, remarks)]


async def _write_log(path: Path, events: int) -> None:
    """A guard's own events, spread over a month and over many tools and callers."""
    samples: list[dict[str, object]] = []
    guard = Guard(audit=samples.append, audit_args=["args"])
    guard.all_tools.require("args.vmid", "lt", 9)
    for vmid in range(10):
        await guard.authorize("tool", {"vmid": vmid, "node": "pve2"})
    rng, start = random.Random(0), datetime(2026, 1, 1, tzinfo=UTC)
    with path.open("w") as file:
        for number in range(events):
            event = rng.choice(samples) | {
                "time": (start + timedelta(days=_DAYS * number / events)).isoformat(),
                "tool": f"tool_{rng.randrange(_TOOLS)}",
                "caller": f"caller_{rng.randrange(_CALLERS)}",
            }
            print(json.dumps(event), file=file)


def _run(program: str, *arguments: str | Path) -> tuple[bytes, float, float]:
    """A Python program's output, its seconds of CPU, and the most megabytes that it held."""
    # A child's peak memory starts at its parent's, so a small process stands between the two.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)"
    )
    command = [sys.executable, "-c", measure, sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, capture_output=True, check=True)
    seconds, peak = map(float, done.stderr.split())
    return done.stdout, seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)
