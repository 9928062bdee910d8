"""`redact` on large results, beside the JSON encoding that every such result goes through."""

import json
import time

from mcpguard import Guard

from .results import Table
from .timing import Batch, check, interleave

_SECRET = "FAKE-4711"
_PROSE = "The backup of guest 204 on node pve2 ended after 41 seconds, and wrote 3.2 GiB. "
_RECORD = json.dumps({"vmid": 204, "name": "web", "status": "running", "notes": "a\nb"}) + ", "
_CODE = "def log_in(user, password: str):\n    return connect(user, password=password)\n"
_TEXTS = {
    "prose with no match": _PROSE,
    "JSON with no match": _RECORD,
    "code that names a password in each 2 kB": f"# {_PROSE}\n" * 24 + _CODE,
    "prose with a match in each kB": _PROSE * 12 + _SECRET + " ",
}


async def redact() -> list[Table]:
    """Redaction of 1 MB and 10 MB of text."""
    guard = Guard()
    guard.tools("read").redact([r"FAKE-\d+"], keys=["pin"])
    batches = {"`json.dumps`, 1 MB of prose": _encoding(_filled(_PROSE, 1))}
    sizes = dict.fromkeys(batches, 1)
    for kind, piece in _TEXTS.items():
        for megabytes in 1, 10:
            name = f"{megabytes} MB of {kind}"
            batches[name], sizes[name] = _redacting(guard, _filled(piece, megabytes)), megabytes
    rows = await interleave(batches, rounds=7, calls=1)
    speeds = {name: f"{sizes[name] * 1e6 / cost:,.0f} MB/s" for name, cost in rows.items()}
    return [Table("`redact`, with a pattern, a key and the defaults: CPU", rows, speeds)]


def _filled(piece: str, megabytes: int) -> str:
    return piece * (megabytes * 10**6 // len(piece))


def _encoding(text: str) -> Batch:
    async def batch(calls: int) -> float:
        started = time.process_time()
        for _ in range(calls):
            json.dumps(text)
        return time.process_time() - started

    return batch


def _redacting(guard: Guard, text: str) -> Batch:
    async def run(arguments: object) -> dict[str, list[dict[str, str]]]:
        return {"content": [{"type": "text", "text": text}]}

    async def batch(calls: int) -> float:
        started = time.process_time()
        for _ in range(calls):
            result = await guard.call("read", {}, run)
        seconds = time.process_time() - started
        expected = text.replace(_SECRET, "[redacted]")
        check(result["content"][0]["text"] == expected, "the text was not redacted as it should be")
        return seconds

    return batch
