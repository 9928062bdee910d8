"""Fuzzes the policy loader. Bytes give a PolicyError, or a guard that judges calls without a fault.

pip install atheris
python fuzz/loader.py -max_total_time=120 -rss_limit_mb=1024 -timeout=10
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

import atheris
import yaml

with atheris.instrument_imports(include=["mcpguard"]):
    from mcpguard import Guard, PolicyError

SAMPLES = Path(__file__).parent.parent / "tests" / "policy" / "samples"
DOCUMENTS = [yaml.safe_load(path.read_bytes()) for path in sorted(SAMPLES.iterdir())]
SEEDS = [document for document in DOCUMENTS if "version" in document]
PARTS = [part for seed in SEEDS for part in (seed, *seed.get("sections", ()))]
TOOLS = sorted({name for part in PARTS for name in part.get("tools", ())})
VALUES = [None, True, 0, -1, 0.5, 1e300, 10**30, "", "*", "args.*", "1/day", [], {}, [[]], [{}]]
ARGUMENTS = {"vmid": 105, "amount": 5, "node": "a", "path": "/a", "tags": [None], "confirm": True}
SCHEMA = {"type": "object", "properties": {name: {} for name in ARGUMENTS}}


def slots(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from slots(holder[key])


def edited(choices):
    """A sample with some parts swapped, since random bytes seldom get past the syntax."""
    policy = json.loads(json.dumps(choices.PickValueInList(SEEDS)))
    for _ in range(choices.ConsumeIntInRange(0, 3)):
        places = list(slots(policy))
        (holder, key), (other, name) = (choices.PickValueInList(places) for _ in range(2))
        value = choices.PickValueInList([*VALUES, *[other[name]] * 10, choices.ConsumeUnicode(4)])
        key = name if isinstance(holder, dict) and choices.ConsumeBool() else key
        holder[key] = json.loads(json.dumps(value))
    return json.dumps(policy).encode()


async def judge(guard):
    for tool in TOOLS:
        decision = await guard.authorize(tool, ARGUMENTS, server="a", schema=SCHEMA, dry_run=True)
        # Where `authorize` cannot enforce a rule, the decision names that rule.
        if decision.code == "guard_error" and decision.rule is None:
            raise AssertionError(decision)


def one_input(data):
    kind, text = (data or b"0")[0], data[1:]
    path = Path(folder, "policy.json" if kind & 1 else "policy.yaml")
    path.write_bytes(edited(atheris.FuzzedDataProvider(text)) if kind & 2 else text)
    try:
        guard = Guard.from_file(path)
    except PolicyError:
        return
    asyncio.run(judge(guard))


with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as corpus:
    for i, seed in enumerate(SEEDS):
        for kind, text in enumerate([yaml.safe_dump(seed), json.dumps(seed), "\1" * 40]):
            Path(corpus, f"{i}-{kind}").write_bytes(bytes([kind]) + text.encode())
    atheris.Setup([*sys.argv, corpus], one_input)
    atheris.Fuzz()
