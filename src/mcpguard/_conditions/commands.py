"""The `command_in` operator: whether a line for a POSIX shell runs only listed commands.

It reads the small part of the shell's language in which every word stands for itself, and does not
hold for anything else. `shlex` cannot serve, since it does not tell a quoted `;` or `$` from a bare
one. Nothing here knows what a program does with its words.
"""

import re

from .._values import PolicyError
from .comparison import Comparison, Effect
from .facts import Location
from .parsing import shown

Command = tuple[str, ...]

# A tilde is expanded at the start of a word, and after `=` or `:`, but not in `HEAD~1`.
_BARE = r"(?:[\w@%+=:,./^-]|[^\x00-\x7f\s]|(?<=[A-Za-z0-9^~])~)++"
# A server may type the line into an interactive shell, where "!x" recalls an earlier command.
_DOUBLE_QUOTED = r'(?:[^"$`\\!]|!(?=[ \t\n="]))*+'
_TOKEN = re.compile(
    rf"""(?P<bare>{_BARE})|'(?P<single>[^']*+)'|"(?P<double>{_DOUBLE_QUOTED})"|"""
    r"(?P<blank>[ \t]++)|(?P<join>&&|\|\||[;|])|(?P<other>(?s:.))"
)
_BARE_WORD = re.compile(_BARE)
# A shell or its terminal acts on control characters even inside quotes. Surrogates have no bytes.
_NEVER_PLAIN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# These are syntax when they are bare and programs when they are quoted, and so is `A=1`.
_NOT_A_PROGRAM = re.compile(
    r"(?s:.*=.*)|case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until"
    r"|while|"
)


def command_in(value: object) -> Comparison:
    entries = value if isinstance(value, list) else [value]
    if not entries or not all(isinstance(entry, str) for entry in entries):
        raise PolicyError("needs one or more commands, as strings, such as 'git status' or 'ls *'")
    parsed = [_parse_entry(str(entry)) for entry in entries]
    exact = {words for words, _ in parsed}
    beginnings = {words for words, takes_more in parsed if takes_more}
    lengths = set(map(len, beginnings))

    def is_listed(command: Command) -> bool:
        return command in exact or any(command[:length] in beginnings for length in lengths)

    def test(found: object, effect: Effect, location: Location) -> bool | None:
        if type(found) is str:
            commands = _commands_in(found)
            return commands is not None and all(map(is_listed, commands))
        if type(found) is list and all(type(word) is str for word in found):
            return all(map(_needs_no_quotes, found)) and is_listed(tuple(found))
        return None

    return Comparison(test, ("string", "array"), "a command line, or an array of its words")


def _parse_entry(entry: str) -> tuple[Command, bool]:
    """An entry's words, and whether more may follow them."""
    takes_more = entry.rstrip().endswith(" *")
    commands = _commands_in(entry.rstrip()[:-1] if takes_more else entry)
    if commands is None or len(commands) > 1:
        raise PolicyError(
            f"cannot take {shown(entry)}; write one command in plain or quoted words, "
            "with at most a final ' *' for any further words"
        )
    if _NOT_A_PROGRAM.fullmatch(commands[0][0]):
        raise PolicyError(
            f"cannot take {shown(entry)}; start with a program, and not with an assignment or a "
            "keyword of the shell"
        )
    return commands[0], takes_more


def _commands_in(line: str) -> list[Command] | None:
    """The words of each command in a line, or None if a shell might do more than run them."""
    if _NEVER_PLAIN.search(line):
        return None
    commands: list[Command] = []
    words: list[str] = []
    pieces: list[str] = []
    for token in _TOKEN.finditer(f"{line};"):
        kind = token.lastgroup
        if kind == "other":
            return None
        if kind in ("bare", "single", "double"):
            pieces.append(token[kind])
            continue
        if pieces:
            words.append("".join(pieces))
            pieces = []
        if kind == "join":
            if not words:
                return None
            commands.append(tuple(words))
            words = []
    return commands


def _needs_no_quotes(word: str) -> bool:
    """Whether a word stays the same if a server joins it into a line."""
    return bool(_BARE_WORD.fullmatch(word)) and not _NEVER_PLAIN.search(word)
