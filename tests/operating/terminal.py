"""`mcpguard approve` on a real pseudo-terminal, with a person played by the test."""

import contextlib
import functools
import os
import select
import signal
import subprocess

from gateway.hosts import MCPGUARD, PATIENCE


class Terminal:
    def __init__(self, keyboard):
        self._keyboard, self._screen = keyboard, b""

    def type(self, line):
        os.write(self._keyboard, f"{line}\n".encode())

    def read_until(self, text):
        """All that is shown up to the next such text."""
        while text.encode() not in self._screen:
            assert select.select([self._keyboard], [], [], PATIENCE)[0], self._screen
            self._screen += os.read(self._keyboard, 65536)
        shown, _, self._screen = self._screen.partition(text.encode())
        return shown.decode().replace("\r\n", "\n")

    def question(self):
        return self.read_until("Enter to skip: ")


@contextlib.contextmanager
def approving(*args, **options):
    keyboard, device = os.openpty()
    streams = {"stdin": device, "stdout": device, "stderr": device}
    command = [*MCPGUARD, "approve", *map(str, args)]
    # A job that a shell runs in the background ignores Ctrl-C, and so would its children.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, preexec_fn=heed, **streams, **options) as process:
        try:
            terminal = Terminal(keyboard)
            terminal.process = process
            terminal.read_until("Ctrl-C to leave.")
            yield terminal
        finally:
            process.kill()
            os.close(device)
            os.close(keyboard)
