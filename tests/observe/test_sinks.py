"""`audit=` with a list of sinks."""

import json

import pytest

from mcpguard import Guard


async def test_no_sink_can_spoil_anothers_event(tmp_path, caplog):
    def spoiling(event):
        event["arguments"]["ids"].clear()
        event["argument_names"].clear()
        raise RuntimeError

    path, events = tmp_path / "audit.jsonl", []
    guard = Guard(audit=[spoiling, path, events.append], audit_args=["args.ids"])
    assert await guard.authorize("act", {"ids": [1]})
    assert json.loads(path.read_text()) == {**events[0], "event": "tool_call"}
    assert (events[0]["arguments"], events[0]["argument_names"]) == ({"ids": [1]}, ["ids"])
    assert "event" not in events[0]
    assert "audit_failed" in caplog.text


@pytest.mark.parametrize("sinks", [[], [None], [print, 1], [[print]]])
def test_a_list_that_cannot_work(sinks):
    with pytest.raises(TypeError):
        Guard(audit=sinks)
