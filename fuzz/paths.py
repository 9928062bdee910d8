"""Fuzzes argument paths and `within`. Text gives a PolicyError, or a verdict that is no fault.

pip install atheris
python fuzz/paths.py -max_total_time=120 -rss_limit_mb=1024 -timeout=10
"""

import asyncio
import sys

import atheris

with atheris.instrument_imports(include=["mcpguard"]):
    from mcpguard import Guard, PolicyError

STARTS = ["", "args.", "args.a", "args.b.", "args.*."]


def one_input(data):
    choices = atheris.FuzzedDataProvider(data)
    path = choices.PickValueInList(STARTS) + choices.ConsumeUnicode(choices.ConsumeIntInRange(0, 9))
    folder = choices.PickValueInList(["/", "/srv", "C:\\srv", choices.ConsumeUnicode(4)])
    value = choices.PickValueInList(["", folder]) + choices.ConsumeUnicode(64)
    guard = Guard()
    try:
        guard.all_tools.require(path, "within", folder).quota(1, "day", per=path.replace("*", "a"))
    except PolicyError:
        return
    arguments = {"a": value, "b": {"a": value, "b": [value, None, {"a": value}]}}
    decision = asyncio.run(guard.authorize("tool", arguments, dry_run=True))
    if decision.code not in ("allowed", "invalid_arguments"):
        raise AssertionError(path, folder, value, decision)


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
