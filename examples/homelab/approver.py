"""Asks the person at the controlling terminal, on Unix.

It uses neither stdin nor stdout, which carry the protocol in a stdio server.
"""

import os
import secrets
import termios
from io import FileIO

import anyio

from mcpguard import Call

# Polling, since macOS cannot wait on /dev/tty, and a thread would go on reading after a time-out.
POLL_SECONDS = 0.05

_turn = anyio.Lock()


async def ask_at_terminal(call: Call) -> bool:
    """Raises OSError without a terminal, which the guard turns into `approval_unavailable`."""
    async with _turn:
        with FileIO("/dev/tty", "r+") as terminal:
            if os.tcgetpgrp(terminal.fileno()) != os.getpgrp():
                raise OSError("a background job would be stopped for using the terminal")
            os.set_blocking(terminal.fileno(), False)
            termios.tcflush(terminal, termios.TCIFLUSH)

            # A plain "y", meant for a question that has just timed out, would approve the next.
            code = secrets.token_hex(3)
            await _show(terminal, f"\n{call}\nType {code} to approve, or Enter to refuse: ")
            try:
                while (line := terminal.read(4096)) is None:
                    await anyio.sleep(POLL_SECONDS)
            except anyio.get_cancelled_exc_class():
                terminal.write(b"\nToo late: the call was not made.\n")
                raise
            return line.strip() == code.encode()


async def _show(terminal: FileIO, text: str) -> None:
    rest = text.encode()
    while rest := rest[terminal.write(rest) or 0 :]:
        await anyio.sleep(POLL_SECONDS)
