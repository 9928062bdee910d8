"""`--approver-cmd`: an approver that runs a program."""

import json
import shlex
import shutil
import subprocess
import sys

import anyio

from .._text import PLAIN_PASSWORD, masked
from .._values import Call
from .transports.child import Child
from .transports.interfaces import Say, Tasks
from .transports.stderr import Stderr


def split_command(text: str) -> list[str]:
    """A program and its arguments. Raises ValueError."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    words.escape = "" if sys.platform == "win32" else "\\"
    command = list(words)
    if not command or shutil.which(command[0]) is None:
        raise ValueError(f"--approver-cmd: no such program: {command[0] if command else text!r}")
    return command


class ApproverCommand:
    def __init__(self, command: str, say: Say) -> None:
        """Raises ValueError if there is no such program."""
        self._command, self._say = split_command(command), say

    async def approve(self, call: Call) -> bool:
        """Raises, which refuses the call, unless the program exits with 0 or 1."""
        arguments = masked(call.arguments, PLAIN_PASSWORD)
        question = {"tool": call.tool, "arguments": arguments, "caller": call.caller}
        # Its stdout must not reach ours, which is the protocol's.
        child = await Child.start(self._command, stdout=subprocess.DEVNULL)
        tasks, stderr = Tasks(), Stderr(self._say, "approver")
        stderr.release()
        tasks.start(stderr.copy(child.stderr))
        try:
            child.write(json.dumps(question).encode() + b"\n")
            child.stdin.close()
            status = await child.wait()
        finally:
            with anyio.CancelScope(shield=True):  # the rule's time-out cancels us
                await child.end(patience=0)
                await tasks.cancel()
        if status not in (0, 1):
            raise ChildProcessError(f"the approver exited with status {status}")
        return status == 0
