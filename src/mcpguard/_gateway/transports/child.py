"""A process of ours, with all that it starts. Launchers such as npx put the real program further
down, so it gets a process group, or on Windows a job, and all that is in it is ended."""

import asyncio
import contextlib
import os
import signal
import sys
from asyncio.subprocess import PIPE, SubprocessStreamProtocol
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from .lines import CHUNK

if sys.platform == "win32":
    from . import windows

_AFTER_SIGTERM = 1.0  # hosts give the gateway itself two seconds


class Child(SubprocessStreamProtocol):
    """asyncio's own `Process.wait` also waits for the pipes, which a grandchild can hold open."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    _process: asyncio.SubprocessTransport

    def __init__(self) -> None:
        super().__init__(CHUNK, asyncio.get_running_loop())
        self._exit = asyncio.Event()

    @classmethod
    async def start(
        cls,
        command: Sequence[str],
        stdout: int = PIPE,
        env: Mapping[str, str | None] | None = None,
        cwd: Path | None = None,
    ) -> Self:
        """`env` changes our own variables, and None in it removes one. Raises OSError."""
        variables = {k: v for k, v in {**os.environ, **(env or {})}.items() if v is not None}
        command, flags = list(command), 0
        if sys.platform == "win32":
            command, flags = windows.command_for(command, variables, cwd), windows.SUSPENDED
        _, child = await asyncio.get_running_loop().subprocess_exec(
            cls,
            *command,
            stdout=stdout,
            env=variables,
            cwd=cwd,
            start_new_session=True,
            creationflags=flags,
        )
        return child

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        self._process = transport
        if sys.platform == "win32":
            self._job = windows.Job(transport.get_pid())
        super().connection_made(transport)

    def process_exited(self) -> None:
        self._signal(force=True)  # whatever it has left running
        self._exit.set()
        super().process_exited()

    def write(self, data: bytes) -> None:
        if not self.stdin.is_closing():
            self.stdin.write(data)

    def unread(self) -> int:
        """Bytes that wait for room in its input."""
        return self.stdin.transport.get_write_buffer_size()

    async def wait(self) -> int | None:
        await self._exit.wait()
        return self._process.get_returncode()

    async def end(self, patience: float) -> int | None:
        """Close its input, then ask it to end, then make it. Returns its exit status."""
        self.stdin.close()
        try:
            if not await self._exits_within(patience):
                self._signal(force=False)
                await self._exits_within(_AFTER_SIGTERM)
        finally:  # even when cancelled
            if not self._exit.is_set():
                self._signal(force=True)
        return await self.wait()

    async def _exits_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._exit.wait(), seconds)
        return self._exit.is_set()

    def _signal(self, *, force: bool) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # none is left
            if sys.platform == "win32":
                self._job.end()
            else:
                os.killpg(self._process.get_pid(), signal.SIGKILL if force else signal.SIGTERM)
