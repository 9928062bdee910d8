"""`--approver-cmd`: an approver that runs a program."""

import asyncio
import contextlib
import json
import shlex
import shutil
import sys

import anyio

from .._engine.route import Question
from .._masking import PLAIN_PASSWORD, masked
from .._rules.approval import DirectApprover
from .._text import printable
from .._values import Refuse
from .transports.child import Child
from .transports.interfaces import Say, Tasks
from .transports.lines import CHUNK, Lines, Oversize
from .transports.stderr import Stderr

_REASON = b"reason:"
_LONGEST_LINE = 4_096
_LONGEST_REASON = 500
_SECONDS_TO_DRAIN = 1.0


def split_command(text: str) -> list[str]:
    """A program and its arguments. Raises ValueError."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    words.escape = "" if sys.platform == "win32" else "\\"
    command = list(words)
    if not command or shutil.which(command[0]) is None:
        raise ValueError(f"--approver-cmd: no such program: {command[0] if command else text!r}")
    return command


class ApproverCommand(DirectApprover):
    def __init__(self, command: str, say: Say) -> None:
        """Raises ValueError if there is no such program."""
        self._command, self._say = split_command(command), say

    async def ask(self, question: Question) -> bool:
        """Raises, which refuses the call, unless the program exits with 0 or 1."""
        call = question.call
        asked = {
            "tool": call.tool,
            "arguments": masked(call.arguments, PLAIN_PASSWORD),
            "caller": call.caller,
            "server": call.server,
            "rule": question.rule,
        }
        if call.kind != "tool":
            asked |= {"kind": call.kind, "tool": masked(call.tool, PLAIN_PASSWORD)}
        child = await Child.start(self._command)
        tasks, stderr, output = Tasks(), Stderr(self._say, "approver"), _Output()
        stderr.release()
        tasks.start(stderr.copy(child.stderr))
        tasks.start(output.read(child.stdout))
        try:
            child.write(json.dumps(asked).encode() + b"\n")
            child.stdin.close()
            status = await child.wait()
            if status == 1:
                # Something that it has started may hold the pipe open.
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(output.ended.wait(), _SECONDS_TO_DRAIN)
        finally:
            with anyio.CancelScope(shield=True):  # the rule's time-out cancels us
                await child.end(patience=0)
                await tasks.cancel()
        if status not in (0, 1):
            raise ChildProcessError(f"the approver exited with status {status}")
        if status == 1 and output.reason:
            raise Refuse(output.reason)
        return status == 0


class _Output:
    """Reads all that the program prints, and keeps only the first reason."""

    def __init__(self) -> None:
        self.reason = ""
        self.ended = asyncio.Event()

    async def read(self, stream: asyncio.StreamReader) -> None:
        lines = Lines(_LONGEST_LINE)
        while not self.ended.is_set():
            chunk = await stream.read(CHUNK)
            for line in lines.feed(chunk):
                start = line.start if isinstance(line, Oversize) else line
                if start.startswith(_REASON) and not self.reason:
                    text = start.removeprefix(_REASON).decode(errors="replace").strip()
                    self.reason = printable(text, _LONGEST_REASON)
            if not chunk:
                self.ended.set()
