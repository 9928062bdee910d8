"""What it takes on Windows to give a program its arguments, and to end all that it starts."""

import ctypes
import errno
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

assert sys.platform == "win32"

import win32api  # noqa: E402
import win32con  # noqa: E402
import win32job  # noqa: E402

SUSPENDED = win32con.CREATE_SUSPENDED

_LINE = "MCPGUARD_COMMAND_LINE"


class Job:
    """Holds a process and its descendants. Windows ends them all when the job is closed, which it
    also is when this process is killed."""

    def __init__(self, pid: int) -> None:
        """Take a process that was started `SUSPENDED`, so has no children yet, and let it run."""
        self._handle = win32job.CreateJobObject(None, "")
        kind = win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(self._handle, kind)
        limits["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(self._handle, kind, limits)
        process = win32api.OpenProcess(win32con.PROCESS_ALL_ACCESS, False, pid)
        try:
            win32job.AssignProcessToJobObject(self._handle, process)
            # The documented way needs the handle of its first thread, which `subprocess` closes.
            ctypes.windll.ntdll.NtResumeProcess(ctypes.c_void_p(int(process)))
        finally:
            process.Close()

    def end(self) -> None:
        win32job.TerminateJobObject(self._handle, 1)


def command_for(command: Sequence[str], variables: dict[str, str], cwd: Path | None) -> list[str]:
    """The command that gives the program these very arguments. Raises OSError.

    A launcher such as npx is a batch file, which only cmd.exe can run. That acts on `&` and `|`
    unless they are quoted, and on `%` even then. But it does not expand the value of a variable
    again, so the line travels in one, which is added to `variables`.
    """
    command = [_find(command[0], variables, cwd or Path.cwd()), *command[1:]]
    if not command[0].lower().endswith((".bat", ".cmd")):
        return command
    if any("\n" in word or "\r" in word for word in command):
        raise OSError(errno.EINVAL, "a batch file cannot take an argument that has a line break")
    variables[_LINE] = " ".join(map(_quoted, command))
    shell = os.path.join(win32api.GetSystemDirectory(), "cmd.exe")
    return [shell, "/d", "/v:off", "/c", f"%{_LINE}%"]


def _find(program: str, variables: dict[str, str], cwd: Path) -> str:
    """`shutil.which` would prefer a file in our working folder, which an agent may have written."""
    settings = {name.upper(): value for name, value in variables.items()}
    suffixes = tuple(
        filter(None, settings.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";"))
    )
    names = [program] if program.lower().endswith(suffixes) else [program + s for s in suffixes]
    folders = [] if os.path.dirname(program) else settings.get("PATH", "").split(";")
    for folder in *filter(None, folders), ".":
        for name in names:
            if os.path.isfile(path := cwd / folder / name):
                return os.path.abspath(path)
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))


def _quoted(word: str) -> str:
    """A quote is doubled, since to cmd.exe one behind a backslash would still end the quoting."""
    if re.fullmatch(r"[\w@./:\\-]+", word, re.ASCII):
        return word
    word = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word)
    return '"' + word.replace('"', '""') + '"'
