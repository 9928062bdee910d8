"""Knows the names of secrets, and masks them in what is logged or shown to a person."""

import enum
import functools
import json
import math
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from ._text import embedded_json

MASK = "[masked]"

# The one list of secret names, which the log, the approver and redaction share. These are sources
# of patterns, so that a program compiles only what it uses. Python and Rust read them alike.
_KINDS_OF_KEY = (
    "api|access|private|secret|signing|encryption|license|ssh|tls|client|master|account|auth|app"
)
_SECRET_WORDS = (
    "pass_?(?:word|wd|phrase|code)|secret|credential|authorization|cookie|bearer"
    f"|(?:{_KINDS_OF_KEY})[_. -]?key"
)
_SECRET_ENDINGS = "token|jwt|dsn|dbpass|conn(?:ection)?[_. -]?str(?:ing)?"
_SECRET_ABBREVIATIONS = "pass|pwd?|pin|otp|auth"  # only as words: `bypass` and `spin` are not
_QUALIFIERS = (
    "[0-9]{1,2}|value|string|text|data|hash|base|b64|base64|raw|plain|header"
    "|confirm|confirmation|old|new|prod|production|staging|dev|test|live"
)
SECRET_NAME_ENDING = (
    f"(?:(?:{_SECRET_WORDS})s?|{_SECRET_ENDINGS}|{_SECRET_ABBREVIATIONS}|(?-i:_KEY))"
    f"(?:[_.-]?(?:{_QUALIFIERS})){{0,2}}_{{0,2}}"
)
"""How every secret name ends, in any case. `is_secret_name` has the last word."""

# Tokens that mark a page of a list, a request or a place in a model's text give no access.
_HARMLESS_TOKENS = (
    "pag(?:e|ing|ination)|next|prev(?:ious)?|continu(?:e|ation)|cursor|marker|scroll|sync|delta"
    "|resum(?:e|ption)|start(?:ing)?|end|forward|backward|progress|idempotency|cancel(?:lation)?"
    "|bos|eos|pad|unk|sep|cls|mask|stop|first|last|per|input|output|lock|change|creation|request"
)
_LONGEST_NAME = 512  # characters that are read of a name, which a caller can make any length
_LABELS = ("name", "Name", "key", "Key", "ParameterKey")
VALUE_KEYS = ("value", "Value", "ParameterValue")
"""The keys whose value is named by a label beside it, as in `{"name": "TOKEN", "value": "x"}`."""

TOKEN_FORMS = (
    r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{2,}\.[A-Za-z0-9_-]*"  # JSON Web Token
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b"  # AWS
    r"|gh[opsur]_[A-Za-z0-9]{36,}|github_pat_[A-Za-z0-9_]{22,}"
    r"|glpat-[A-Za-z0-9_-]{20,}"  # GitLab
    r"|(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{9,}"  # Slack
    r"|sk-(?:(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{20,}|[A-Za-z0-9]{20,})"  # model vendors
    r"|[rs]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/]{32,}=*"  # Stripe
    r"|AIza[A-Za-z0-9_-]{35,}|ya29\.[A-Za-z0-9_-]{20,}"  # Google
    r"|(?:npm|hf)_[A-Za-z0-9]{34,}|pypi-AgE[A-Za-z0-9_-]{50,}"
)
"""The well-known tokens, which can be told by how they start."""
_END_OF_USER = r"(?=(?::x-oauth-basic|:)?@)"
TOKEN_AS_USER = rf"(?<=://)(?=[a-zA-Z]*+\d)[a-zA-Z0-9]{{32,}}+{_END_OF_USER}"
_TOKEN = (
    rf"""(?a)(?<![^\s"'=:(])(?P<word>(?>{TOKEN_FORMS}))(?=\.?(?:[\s"',;&|)]|\Z))"""
    rf"|(?<=://)(?>{TOKEN_FORMS}){_END_OF_USER}|{TOKEN_AS_USER}"
)
"""A token that is a whole word or a URL's user, and so is no part of an address or a path."""
_HEADER = r"(?ai)([\w-]{1,256}+): ((?:basic|bearer|token) [\w.~+/=-]++)"
# A value of mere words may be a setting such as `disabled`, and `--secret` names what to act on.
_MADE_UP = r"(?=[A-Za-z_.~+=@!#^-]*+\d)[\w.~+=@!#^-]{6,}+"
_SETTING = rf"(?a)([\w.-]{{1,256}}+): ({_MADE_UP})"
_ASSIGNMENT = rf"""(?a)(?<![^\s"';])(?!--secrets?=)([\w.-]{{1,256}}+)=({_MADE_UP})(?![^\s"';&|])"""
"""A word that sets a variable or an option. Wherever it stands in a line, it is no command."""

URL_USER = r"://[^\s:/?#\\]*:(?!\d*[?#\\])"
"""What comes before a URL's password. A host and port, with an `@` in the query, do not match."""
_ANY_PASSWORD = rf"({URL_USER})[^\s/]+@"
PLAIN_PASSWORD = rf"""({URL_USER})[^\s/?#\\'"`;&|(){{}}<>$]+@"""
"""A password in which a shell can read no command. A mask must not hide what a person approves."""
_WHOLE_URL = rf"(?=\S*+\Z)([\w+.:-]{{1,40}}{URL_USER})([^@/\\]+(?:@[^@/\\?#]*)*)@.*"
_SIGNATURE = r"(?:\A|_)(?:sig|signature)\Z"
# In a longer command line, `&NAME=value` can set a variable that the rest of the line runs.
_PLAIN_URI = r"""[^\s\\'"`;|(){}<>$]*+\s*+"""
_PLAIN_QUERY_VALUE = r"(?ai)(?!.*\.\.)(?:[\w.~+=-]|%2B|%2F|%3D)++"
_SHELL_OPERATORS = r"((?:\$\(|[&;|<>()`])+)"
_WORD_SPLITTERS = frozenset("$%,=")  # as in `rm$IFS*`, and in cmd.exe's `del,*`


def masked(value: Any, in_url: str = _ANY_PASSWORD, depth: int = 64) -> Any:
    """Copy a value as strict JSON data, without its secrets.

    For a person who is to approve the value, give `PLAIN_PASSWORD` as `in_url`.
    """
    if value is None or (isinstance(value, int) and value.bit_length() < 4096):
        return value
    if isinstance(value, str):
        return _masked_text(value, in_url, depth)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, dict | list) and depth == 0:
        return MASK
    if isinstance(value, dict):
        return {
            key: MASK if holds_secret(value, key) else masked(item, in_url, depth - 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [masked(item, in_url, depth - 1) for item in value]
    return f"<{type(value).__name__}>"


def masked_uri(text: str, in_url: str = _ANY_PASSWORD) -> str:
    """A URI, or a text that holds some, without passwords, tokens and the secrets in queries."""
    text = re.sub(_TOKEN, _masked_token, text)
    if "@" in text:
        text = _masked_passwords(text, in_url)
    return _masked_queries(text, for_approver=in_url == PLAIN_PASSWORD) if "=" in text else text


def holds_secret(fields: Mapping[Any, object], key: object) -> bool:
    """Whether the log and the approver mask the value under this key.

    They lose little by masking too much, so a name such as `password_for_db` counts too.
    """
    return any(map(_mentions_a_secret, names_of(fields, key)))


def names_of(fields: Mapping[Any, object], key: object) -> list[str]:
    """The names of the value under this key: the key itself, and any label beside it."""
    given = [key, *map(fields.get, _LABELS)] if key in VALUE_KEYS else [key]
    names = [name.value if isinstance(name, enum.Enum) else name for name in given]
    return [name[-_LONGEST_NAME:] for name in names if isinstance(name, str)]


@functools.lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """Whether this is the name of a secret, as `DB_PASS` is and `password_policy` is not."""
    if name.endswith("--"):
        return False  # the first or last line of a private key
    words = snake_case(name)
    if name.isupper() and re.search(r"(?<!public)(?<!cache)_key\Z", words):
        return True  # an environment variable that is named after a service, as `STRIPE_KEY` is
    ending = re.search(rf"{SECRET_NAME_ENDING}\Z", words)
    if ending is None or re.search(rf"(?:\A|_)(?:next_.*|{_HARMLESS_TOKENS})_?token", words):
        return False
    starts_a_word = ending.start() == 0 or words[ending.start() - 1] == "_"
    return starts_a_word or re.match(f"{_SECRET_WORDS}|{_SECRET_ENDINGS}", ending[0]) is not None


def snake_case(name: str) -> str:
    """The words of a name in lower case, joined by `_`: `X-apiKey` gives `x_api_key`."""
    return re.sub(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])", "_", name).lower().strip("_")


def _masked_text(text: str, in_url: str, depth: int) -> str:
    inner = embedded_json(text)
    if inner is not None and (safe := masked(inner, in_url, depth)) != inner:
        return json.dumps(safe, ensure_ascii=False)
    # Only as a whole value is neither of these a part of a command that runs.
    setting = re.fullmatch(_HEADER, text) or re.fullmatch(_SETTING, text)
    if setting and is_secret_name(setting[1]):
        return text[: setting.start(2)] + MASK
    return masked_uri(re.sub(_ASSIGNMENT, _masked_assignment, text), in_url)


def _masked_assignment(word: re.Match[str]) -> str:
    return f"{word[1]}={MASK}" if is_secret_name(word[1]) else word[0]


def _masked_token(token: re.Match[str]) -> str:
    """A word that only starts like a token may be a path, a branch or a host, and must be seen."""
    ending = token[0].rpartition(".")[2]
    is_random = len(ending) >= 20 and re.search(r"[A-Z]|[a-z0-9]{20}", ending)
    return token[0] if token["word"] and ("/" in token[0] or not is_random) else MASK


def _masked_queries(text: str, *, for_approver: bool) -> str:
    """Mask the value of each parameter that has a secret's name.

    An approver still sees every value that could be a command or a path.
    """
    if for_approver and not re.fullmatch(_PLAIN_URI, text):
        return text
    is_uri = not for_approver and re.match(r"[\w+.-]++:\S", text)
    # A value in a URI may hold spaces. In other text it ends with its word or its quotation.
    values = re.compile(r"[^#&]*" if is_uri else r""""[^"]*"|'[^']*'|["']?[^#&\s"']*""")
    parts: list[str] = []
    copied = read = 0
    for name in re.finditer(r"[?#&;]([^?#&;=]*+)=", text):
        if name.end() <= read or not _is_secret_parameter(name[1], for_approver=for_approver):
            continue
        value = values.match(text, name.end())
        assert value is not None
        read = value.end()
        if not for_approver or re.fullmatch(_PLAIN_QUERY_VALUE, value[0]):
            parts += text[copied : value.start()], MASK
            copied = read
    return "".join([*parts, text[copied:]])


def _is_secret_parameter(name: str, *, for_approver: bool) -> bool:
    name = unquote(name)[-_LONGEST_NAME:]
    words = snake_case(name)
    if words in ("key", "code"):
        return not for_approver  # these may also say which record to change, or what to run
    return _mentions_a_secret(name) or re.search(_SIGNATURE, words) is not None


def _masked_passwords(text: str, in_url: str) -> str:
    if in_url == PLAIN_PASSWORD and (url := re.fullmatch(_WHOLE_URL, text.rstrip())):
        rest = re.sub(in_url, rf"\1{MASK}@", text[url.end(2) :])
        return url[1] + _masked_but_for_commands(url[2]) + rest
    return re.sub(in_url, rf"\1{MASK}@", text)


def _masked_but_for_commands(password: str) -> str:
    """Mask the password of a URL that is a whole value, but show what a shell would run of it.

    The part before the first operator is no command. Nor is the part after the last, which runs on
    into `@host`. What lies between two operators could be one.
    """
    first, *between = re.split(_SHELL_OPERATORS, password)
    last = between.pop() if between else ""
    if not _WORD_SPLITTERS.isdisjoint(last):
        return "".join([first and MASK, *between, last])
    if len(between) <= 1:
        return MASK
    return "".join([first and MASK, *between, last and MASK])


@functools.lru_cache(maxsize=1024)
def _mentions_a_secret(name: str) -> bool:
    words = snake_case(name)
    if words.endswith(("name", "path", "file")):  # `secret_name` says which, and is none itself
        return False
    return is_secret_name(name) or re.search(_SECRET_WORDS, words) is not None
