"""Finds the names under which a text may give a secret, as in `password: x` or `DB_PASSWORD=x`.

The text may be JSON, YAML, an ini file, a shell line, a URL, an HTTP header, XML, source code or a
printed object, and may be cut short or lie in prose. So nothing is parsed. The native engine finds
the parts of the text that have a sign of a name, and only those are searched closely.
"""

import bisect
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._conditions.patterns import Search, compile_native
from .._masking import SECRET_NAME_ENDING, VALUE_KEYS, is_secret_name
from . import json_text, lookalikes

NEAR = 256
"""The longest name, and the longest sign of one, in characters."""

# Signs, in native syntax. Each `{}` stands for the end of a name.
_NAME_SIGNS = (
    r"""{}(?:["']\]?[ \t\r\n]*|(?:\*\*)?[ \t]*)(?::(?:[^:]|$)|=(?:[^=]|$))""",
    r"--[a-z0-9-]*{} ",
    r"(?-i:ENV) [a-z0-9_]*{}[ \t]",
    r"""<[a-z0-9_.:-]*{}(?:>|\s+[a-z0-9_.:-]+=["'])""",
    r"""(?:["']--|[(\[]\s*["'])[a-z0-9_-]*{}["'],\s*["']""",
)
_LABEL_SIGN = r"""(?:name|key)["']? ?[:=] *["']?[a-z0-9_./-]*{}(?:[^a-z0-9_]|$)"""
# Each `{}` adds many states to the engine's automaton, so all that may follow a heading shares one.
_HEADING_SIGNS = (
    r"""{}(?:"?[,;\t]"?[a-z0-9_]|[*`]* *[|│]|(?:, |  )[a-z0-9_, ]*[a-z0-9]\r?\n)""",
    r"""(?:[,;\t][" ]?|[|│] *|[a-z0-9]  +)(?:[a-z0-9_]+[ .-]?)*{}"? *\r?\n""",
)
_HEADING_IN_A_LIST_SIGN = (
    r"""{}["'`]?(?:,\s*["'`]?[a-z0-9_ .-]+["'`]?)*\s*[\])]\s*"""
    r"""(?:values|,\s*(?:[\[(]|["'](?:rows|data|values)))"""
)
_ESCAPED_KEY_SIGN = r"""\\[u/][^"\n]*"[ \t\r\n]*:"""

# A quoted name is tried at every quote, since a stray one would make the others pair up wrongly.
_NAME = re.compile(
    r"""
    (?<!\\) (?P<quote>["'])
      (?= (?P<quoted> (?>(?:(?!(?P=quote))[^\\\n]|\\.){1,256}) ) (?P=quote) (?:\](?![\s,]*+["']))?
          \s{0,64}+ (?P<after_quoted> :=?+ | =>?+ | , ) (?![:=]) )
    | (?<![\w.-]) (?P<word> [\w.-]++ )
      (?= (?:\*\*)? [ \t]{0,64}+ (?P<after_word> :=?+ | =>?+ ) (?![:=]) )
    | (?<![\w.-]) (?P<flag> --[\w-]++ ) (?= (?P<after_flag> [ ] ) )
    | (?<=\bENV[ ]) (?P<variable> \w++ ) (?= (?P<after_variable> [ \t] ) )
    | (?<=[<:]) (?P<tag> [\w.-]++ ) (?= (?P<after_tag>) (?: > | \s++[\w.:-]++=["'] ) )
    """,
    re.VERBOSE,
)
_FLAG = re.compile(r"--\w[\w-]*+")
_LAST_ITEM = re.compile(r"""\s*+(["'])((?>(?:(?!\1)[^\\\n]|\\.)*))\1[\s,]*+[)\]]""")
_SCHEME_AND_TOKEN = re.compile(r"(?i:basic|bearer|token) \S++")
_LABEL = re.compile(r"""(?i)(?:name|key)["']? ?[:=] {0,8}["']?([\w./-]{1,256}+)""")
VALUE_KEY = re.compile(rf"""(?<![\w.-])(["']?)(?:{"|".join(VALUE_KEYS)})\1 ?([:=])""")
_END_OF_ENTRY = re.compile(r"""[{}]|/>|\n[ \t]*+- |\n\s*\n|\b(?i:name|key)["']? ?[:=]""")


class Name(NamedTuple):
    """A name in a text, with what joins it to its value."""

    text: str
    start: int
    """Where it starts, with its quote."""
    quote: str
    separator: str
    """One of `:`, `=`, `:=` and `=>`, a comma, a space, or nothing after the name of a tag."""
    end: int
    """Where the separator ends."""


class Names:
    """The keys that a policy lists and, with `defaults`, the well-known names of secrets."""

    def __init__(self, keys: Iterable[str], defaults: bool) -> None:
        spellings = sorted({spelling for key in keys for spelling in (key, key.casefold())})
        self._keys = frozenset(map(str.casefold, spellings))
        self._phrases = [key for key in self._keys if not re.fullmatch(r"[\w.-]+", key)]
        self._defaults = defaults
        endings = [re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", key[-64:]) for key in spellings]
        ending = f"(?:{'|'.join([*endings, SECRET_NAME_ENDING] if defaults else endings)})"
        name_sign = f"(?i:{'|'.join(sign.format(ending) for sign in _NAME_SIGNS)})"
        label_sign = f"(?i:{_LABEL_SIGN.format(ending)})"
        heading_sign = f"(?i:{'|'.join(sign.format(ending) for sign in _HEADING_SIGNS)})"
        list_sign = f"(?i:{_HEADING_IN_A_LIST_SIGN.format(ending)})"
        signs = [name_sign, label_sign, heading_sign, list_sign]
        self.signs = signs if spellings or defaults else []
        """Patterns in native syntax. A text that matches none of them has none of the names."""
        self._has_name = compile_native(f"{name_sign}|{_ESCAPED_KEY_SIGN}")
        self._has_label = compile_native(label_sign)
        self.has_heading = compile_native(heading_sign)
        """Whether one of the names may head a column in a text."""
        self.has_heading_in_a_list = compile_native(list_sign)

    def is_listed(self, name: str) -> bool:
        """Whether the policy lists this name, so that its value is a secret whatever it is."""
        return name.casefold() in self._keys

    def is_wanted(self, name: str) -> bool:
        return self.is_listed(name) or (self._defaults and is_secret_name(name))

    def find(self, text: str) -> list[Name]:
        """Each of the names in the text, in order."""
        if not self.signs:
            return []
        return sorted([*self._written(text), *self._labelled(text)], key=lambda name: name.start)

    def _written(self, text: str) -> Iterator[Name]:
        for match in _matches_near(self._has_name, _NAME, text):
            separator = match.lastgroup or 0
            if match["quote"]:
                name, start = json_text.unescape(match["quoted"]), match.start()
            else:
                name, start = self._unquoted_name(text, match)
            sign, end = match[separator].replace("\t", " "), match.end(separator)
            if sign == "," and not _comes_before_its_value(name, text, start, end):
                continue
            if self.is_wanted(name.removeprefix("--")):
                yield Name(name.removeprefix("--"), start, match["quote"] or "", sign, end)

    def _unquoted_name(self, text: str, word: re.Match[str]) -> tuple[str, int]:
        """The name and its start. A listed key may follow `user.`, or be several words."""
        for phrase in self._phrases:
            start = max(0, word.end() - len(phrase))
            if text[start : word.end()].casefold() == phrase:
                return phrase, start
        last = word[0].rpartition(".")[2]
        return last if self.is_listed(last) else word[0][-NEAR:], word.start()

    def _labelled(self, text: str) -> Iterator[Name]:
        """The `value` of each entry such as `{name: DB_PASSWORD, value: x}`, under its label."""
        for label in _matches_near(self._has_label, _LABEL, text):
            if self.is_wanted(label[1]) and (key := _value_key_beside(label)):
                yield Name(label[1], key.start(), key[1], key[2], key.end())


def is_flag(item: object) -> bool:
    """Whether this is an option of a command line, such as `--password`."""
    return isinstance(item, str) and _FLAG.fullmatch(item) is not None


def is_pair(name: object, value: object) -> bool:
    """Whether a list of these two items gives a value for a name, and is no list of names."""
    if not (isinstance(name, str) and isinstance(value, str)):
        return False
    if not re.fullmatch(r"[\w-]{1,256}", name) or name.startswith("-"):
        return False
    if _SCHEME_AND_TOKEN.fullmatch(value):
        return True
    word = value[:NEAR].partition(" ")[0]
    return lookalikes.looks_random(word) and not is_secret_name(word)


def _comes_before_its_value(name: str, text: str, start: int, end: int) -> bool:
    """Whether this item starts a pair, as in `["--password", "x"]` and `("API_KEY", "x")`."""
    before = text[max(0, start - NEAR) : start]
    is_setting = name.isupper() or name.lower() == "authorization"
    if is_flag(name) or (before.endswith("(") and is_setting):
        return True
    last = _LAST_ITEM.match(text, end) if before.rstrip().endswith(("(", "[")) else None
    return last is not None and is_pair(name, json_text.unescape(last[2]))


def _value_key_beside(label: re.Match[str]) -> re.Match[str] | None:
    text = label.string
    later = VALUE_KEY.search(text, label.end(), label.end() + NEAR)
    if later and not _END_OF_ENTRY.search(text, label.end(), later.start()):
        return later
    earlier = list(VALUE_KEY.finditer(text, max(0, label.start() - NEAR), label.start()))
    if earlier and not _END_OF_ENTRY.search(text, earlier[-1].end(), label.start()):
        return earlier[-1]
    return None


def _matches_near(has_sign: Search, pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """The matches of a slow pattern on each line where a quick search finds a sign."""
    position = 0
    for end in _ends_of_signs(has_sign, text):
        start = max(position, end - 2 * NEAR)
        start += text[start:end].rstrip(" \t\r\n:=,\"'").rfind("\n") + 1
        for match in pattern.finditer(text, start, end + NEAR // 4):
            if match.start() >= end:
                break
            position = match.end()
            yield match


def _ends_of_signs(has_sign: Search, text: str) -> Iterator[int]:
    """Where each sign ends. The search only says whether there is one, so this bisects."""
    start, size = 0, NEAR
    while start < len(text):
        window = text[start : start + size + NEAR]
        if has_sign(window):
            length = _shortest_prefix(has_sign, window)
            yield start + length
            start, size = start + length - 1, NEAR  # its last quote may start the next
        else:
            start, size = start + size, min(2 * size, 16 * NEAR)


def _shortest_prefix(has_sign: Search, text: str) -> int:
    return bisect.bisect_left(range(len(text)), True, key=lambda length: has_sign(text[:length]))
