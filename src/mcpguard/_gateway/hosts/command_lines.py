"""Makes command lines for a host to start, and for a person to read.

A host starts its servers in a folder and with a PATH of its own, so nothing in them is relative.
"""

import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ..._masking import MASK, holds_secret, masked, snake_case
from ..._secrets.redactor import REDACTED, Redactor
from ..._text import embedded_json
from ..target import GatewayError, secret_parts

_ONLY_A_VARIABLE = re.compile(r"((Bearer|Basic|Token) )?\$\{[\w.-]+(:[\w.][\w.-]*)?\}", re.I)
_NAMED_VALUE = re.compile(r"([\w.-]+)(=|: *(?!//))(.+)", re.DOTALL)
_HEADER_FLAGS = ("--header", "--headers", "-H")
_LOGIN_FLAGS = ("-u", "--user", "--proxy-user")
# A URL, a path on Windows and the numeric ids of `docker -u` are not logins.
_LOGIN = re.compile(r"(?![A-Za-z]:[\\/]|\d+:\d+\Z)([^\s:/\\]*):(?!//)(.*)()", re.DOTALL)
_LOGIN_AND_ADDRESS = re.compile(r"([\w.-]+):(?!//)(\S+)(@(?:\w+\(|/|[\w.-]+:\d+\b)\S*)")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_SHELL_WORD = re.compile(rf"((?:{_QUOTED.pattern}|\S)+)")


def own_program() -> str:
    """The path of the `mcpguard` that is running. A bare name could mean another program."""
    name = "mcpguard.exe" if sys.platform == "win32" else "mcpguard"
    for folder in os.path.dirname(sys.argv[0]), sysconfig.get_path("scripts"):
        if folder and os.path.isfile(path := os.path.join(folder, name)):
            return os.path.abspath(path)
    raise GatewayError("the mcpguard program was not found; run it by its full path")


def absolute(command: Sequence[str]) -> list[str]:
    """The command, with full paths for its program and for the files and folders that it names."""
    program, *arguments = command
    # Links are not followed: that of a virtual environment's Python leads out of it.
    found = shutil.which(program)
    return [program if found is None else os.path.abspath(found), *map(_absolute, arguments)]


def doubtful_folders(command: Sequence[str]) -> list[str]:
    """The arguments that `absolute` leaves as they are, although a folder here has that name."""
    kept = [word for word in command[1:] if not os.path.isabs(_absolute(word))]
    return [word for word in kept if os.path.isdir(word)]


def without_secrets(command: Sequence[str]) -> list[str]:
    """The command with a mask for each secret that can be told by its name or by its form."""
    redactor = Redactor()
    return [
        word
        if before == "--header-env"  # it only names a variable
        else redactor.text(_masked_word(word, before)).replace(REDACTED, MASK)
        for before, word in pairwise(["", *command])
    ]


def secrets_in(command: Sequence[str]) -> Iterator[str]:
    """The parts of the command that `without_secrets` masks."""
    for word, shown in zip(command, without_secrets(command), strict=True):
        pattern = "(.*?)".join(map(re.escape, shown.split(MASK)))
        match = re.fullmatch(pattern, word, re.DOTALL)
        yield from match.groups() if match else [word]


def masked_value(value: str) -> str:
    """A mask, unless the value only names a variable for the host to expand."""
    return value if _ONLY_A_VARIABLE.fullmatch(value) else MASK


def _absolute(word: str) -> str:
    """A bare word that is also a folder's name, as after `-m`, is more likely meant as a word."""
    is_folder = os.path.isdir(word) and (word in (".", "..") or os.sep in word or "/" in word)
    return os.path.abspath(word) if is_folder or os.path.isfile(word) else word


def _masked_word(word: str, before: str) -> str:
    if _QUOTED.fullmatch(word):
        return word[0] + _masked_word(word[1:-1], before) + word[-1]
    follows_a_flag = before.startswith("-") and "=" not in before and not word.startswith("--")
    if follows_a_flag and _names_a_secret(before):
        return masked_value(word)
    login = _LOGIN.fullmatch(word) if before in _LOGIN_FLAGS else None
    if login := login or _LOGIN_AND_ADDRESS.fullmatch(word):
        user, password, address = login.groups()
        return f"{user and masked_value(user)}:{password and masked_value(password)}{address}"
    if named := _NAMED_VALUE.fullmatch(word):
        name, sign, value = named.groups()
        is_secret = _names_a_secret(name) or (before in _HEADER_FLAGS and sign != "=")
        return name + sign + (masked_value(value) if is_secret else _masked_word(value, name))
    if embedded_json(word) is not None:
        word = masked(word)
    if re.search(r"\s", word):
        return _masked_line(word)
    return str(masked('"'.join(map(_masked_url, word.split('"')))))


def _masked_line(line: str) -> str:
    """Mask each word of a line for a shell, and keep the space between the words as it is."""
    parts = _SHELL_WORD.split(line)
    if parts == ["", line, ""]:  # all of its spaces are inside quotation marks
        parts = re.split(r"(\S+)", line)
    parts[1::2] = [_masked_word(word, before) for before, word in pairwise(["", *parts[1::2]])]
    return "".join(parts)


def _masked_url(url: str) -> str:
    for part in reversed(secret_parts(url)):
        url = url[: part.start] + MASK + url[part.stop :]
    return url


def _names_a_secret(name: str) -> bool:
    # Among a tool's arguments `key` and `pat` often say what to act on, so only commands mask them.
    is_access_token = snake_case(name).rpartition("_")[2] == "pat"
    return name == "--key" or is_access_token or holds_secret({}, name.lstrip("-"))
