"""Short ways to write a policy and to read its verdicts."""

from pathlib import Path

import pytest

from mcpguard import Guard, PolicyError

SAMPLES = Path(__file__).parent / "files" / "samples"

OK, DENIED, INVALID, LIMITED = "allowed", "denied", "invalid_arguments", "rate_limited"


def policy(default="deny", **keys):
    return {"version": "1", "default": default, **keys}


def entry(**keys):
    """A policy with one tool, `t`."""
    return policy(tools={"t": keys})


def condition(path="args.a", op="eq", **keys):
    return entry(require=[{"conditions": [{"path": path, "op": op, **keys}]}])


def limit(**keys):
    return entry(limits=[{"max": 5, "window": "hour", **keys}])


def guarded(verb, *terms, **options):
    """A guard with one rule, on the tool `t`."""
    guard = Guard()
    getattr(guard.tools("t"), verb)(*terms, **options)
    return guard


async def code(guard, arguments=None, tool="t", **options):
    return (await guard.authorize(tool, arguments, **options)).code


async def codes(guard, *calls, **options):
    return [await code(guard, arguments, **options) for arguments in calls]


def error_of(function, *args, **kwargs):
    with pytest.raises(PolicyError) as caught:
        function(*args, **kwargs)
    return str(caught.value)


def nested(levels, wrap=lambda inner: [inner]):
    value = 1
    for _ in range(levels):
        value = wrap(value)
    return value
