"""The user's own checks, which can answer anything and fail in any way."""

import pytest

from mcpguard import Refuse
from policies import INVALID, OK, code, guarded

BROKEN = "guard_error"


def sync(answer):
    def check(call):
        if isinstance(answer, Exception):
            raise answer
        return answer

    return check


def awaited(answer):
    async def check(call):
        return sync(answer)(call)

    return check


@pytest.mark.parametrize("kind", [sync, awaited])
@pytest.mark.parametrize(
    ("answer", "expected", "words"),
    [
        (True, OK, ""),
        (False, INVALID, "Not today."),
        (Refuse("Pick another node"), INVALID, "Pick another node."),
        (Refuse(), INVALID, "Not today."),
        (None, BROKEN, "could not check"),
        (1, BROKEN, "could not check"),
        ("hunter2", BROKEN, "could not check"),
        (KeyError("hunter2"), BROKEN, "could not check"),
    ],
)
async def test_only_true_passes(kind, answer, expected, words, caplog):
    decision = await guarded("validate", kind(answer), reason="Not today").authorize("t")
    assert decision.code == expected
    assert words in decision.message and "hunter2" not in decision.message
    assert ('"event": "guard_error"' in caplog.text) == (expected == BROKEN)


async def test_a_condition_for_approval_that_fails_refuses():
    assert await code(guarded("require_approval", sync(KeyError()))) == BROKEN


async def test_a_check_cannot_change_what_is_forwarded():
    guard = guarded("validate", lambda call: call.arguments["ids"].append(105) or True)
    assert (await guard.authorize("t", {"ids": [1]})).arguments == {"ids": [1]}
