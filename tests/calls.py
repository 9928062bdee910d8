"""Short ways to make a call with `guard.call`."""

import anyio
from mcp import types

from mcpguard import PolicyViolation
from support import MCP2


class Broken(Exception):
    pass


def giving(value):
    async def run(arguments):
        return value

    return run


def raising(error):
    async def run(arguments):
        raise error

    return run


async def failing(arguments):
    raise Broken


async def hanging(arguments):
    await anyio.sleep_forever()


async def code_of(guard, tool="act", run=None, arguments=None, **options):
    """The code of a refusal, or else "ok" or "failed"."""
    try:
        await guard.call(tool, arguments, run or giving("done"), **options)
    except PolicyViolation as violation:
        return violation.decision.code
    except Broken:
        return "failed"
    return "ok"


def protocol_error():
    if MCP2:
        from mcp import MCPError

        return MCPError(-32603, "lost")
    from mcp import McpError

    return McpError(types.ErrorData(code=-32603, message="lost"))


def text_result(*texts, **more):
    return {"content": [{"type": "text", "text": text} for text in texts], **more}
