"""Fuzzes rates and windows. Text gives a PolicyError, or a limit that admits its first call.

pip install atheris
python fuzz/rates.py -max_total_time=120 -rss_limit_mb=1024 -timeout=10
"""

import asyncio
import sys

import atheris

with atheris.instrument_imports(include=["mcpguard"]):
    from mcpguard import Guard, PolicyError

PIECES = [*"0129./ s", "000000", " per ", "second", "minute", "hour", "day", "week"]


def one_input(data):
    text = "".join(PIECES[byte % len(PIECES)] if byte > 127 else chr(byte) for byte in data)
    for verb, terms in (
        ("rate_limit", [text]),
        ("rate_limit", [data.decode(errors="surrogateescape")]),
        ("quota", [1, text]),
    ):
        guard = Guard()
        try:
            getattr(guard.all_tools, verb)(*terms)
        except PolicyError:
            continue
        if not asyncio.run(guard.authorize("tool")):
            raise AssertionError(terms)


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
