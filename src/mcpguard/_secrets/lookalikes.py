"""Tells a secret from what only stands where one could: a placeholder, a setting or a sentence.

It sees a name and a value, and knows nothing of the text around them.
"""

import re

from .._masking import is_secret_name, snake_case

_PLACEHOLDER = re.compile(
    r"""
    (?: (?i:basic|bearer|token) [ ]? )?
    (?: \$\{[^{}]*+\} | \$\([^()]*+\) | \$(?:[A-Z][A-Z_]*+\d?|[a-z_]++|\d) | %[A-Z_]++%  # variables
      | \$?\{\{.*\}\} | \#?\{[^{}"':]*+\} | %(?:\(\w++\))?[srv]                          # templates
      | <[\w .-]*+> | \[[A-Za-z]++\]++ | REDACTED | \*++ | [xX]{3,}+                      # blanks
      | [\w-]{0,8}(?:\.\.\.|…) | (?i:your)[-_ ][\w -]++
    )?
    """,
    re.VERBOSE,
)
_SETTING = re.compile(
    r"""
    true|false|null|none|nil|undefined|yes|no|on|off|required|optional|enabled|disabled
    | include|omit|same-origin|write|read | sha\d++ | arn:aws\S++ | \#[0-9a-f]{6}
    | (?:[~^]|[<>]=?[ ]?) v?\d++(?>(?:\.[\dx*]++)*) (?:[-+ ,].*)? | v?\d{1,3}\.\d{1,3}\.[\dx]{1,3}
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A file or an environment variable in which the secret is kept.
_PLACE = re.compile(
    r"(?:~|\.\.?|[A-Z]:)?(?>(?:[/\\][A-Za-z]?[a-z0-9_. -]*+)+)|[A-Z]++(?>(?:_[A-Z]++)+)"
)
_PASSWORD = re.compile(r"pass_?(?:word|wd|phrase|code)")
_COMMON_WORD = re.compile(r"\b(?i:the|an?|to|for|of|is|if|or|and|not|be|your|this|in|with|no)\b")
_RANDOM = re.compile(r"(?=.*?[A-Za-z])(?=.*?\d)\S{6,}|[A-Za-z+/]{24,}=*|\d{4,}")
_TOKEN = re.compile(r"(?=(?:\D*+\d){3})(?=.*[A-Za-z])[\w+/=.-]++")
_ORDINARY_NAME = re.compile(
    r"(?:^|_)(?:token|auth|pass|pwd?|pin|cookies?|bearer|jwt)(?:_?(?:\d+|value|string|text|data))?$"
)
_ACCESS_TOKEN = re.compile(
    r"(?:access|refresh|id|auth|session|security|bearer|api|bot|private|secret|github|gitlab|gh"
    r"|npm|hf|slack|vault|oauth|admin|client|csrf|deploy|registry|service)_token|_(?:pass|pwd)$"
)


def is_placeholder(value: str) -> bool:
    """Whether this is empty, or only stands for a secret, as `${DB_PASSWORD}` and `***` do."""
    return _PLACEHOLDER.fullmatch(value) is not None


def is_secret_value(name: str, value: str) -> bool:
    """Whether this string, under a secret's name, may be the secret.

    It is not if it is a placeholder, a setting such as `required` or `^0.7.1`, a path, the name
    over again as in an enum, or a sentence about the secret.
    """
    if is_placeholder(value.strip()) or _SETTING.fullmatch(value):
        return False
    if len(value) > 512:
        return True
    words, spelt = snake_case(name), snake_case(value)
    if name.upper() == "PWD" and value.startswith("/"):  # the shell's working directory
        return False
    if not is_secret_name(words):  # it is any `*_KEY`, and most of those are keys of a mapping
        return len(value) >= 16 and _TOKEN.fullmatch(value) is not None
    if name.lower() == "accesskey" and len(value) == 1:  # a keyboard shortcut in HTML
        return False
    if _PLACE.fullmatch(value) and not _PASSWORD.search(words):
        return False
    if spelt == words and (value != name or "_" in words):
        return False
    is_about_it = words.rpartition("_")[2] in spelt.split("_")
    return not (is_about_it and value.count(" ") >= 2 and is_prose(value))


def is_secret_number(name: str, digits: str) -> bool:
    """Whether this number, under a secret's name, is a password or a PIN, and no count or flag."""
    words = snake_case(name)
    is_code = _PASSWORD.search(words) or words.rpartition("_")[2] in ("pin", "otp")
    return bool(is_code) and digits.isdigit() and len(digits) >= 4


def is_password_name(name: str) -> bool:
    """Whether a person chooses the secret of this name, so that it may be several words."""
    return _PASSWORD.search(snake_case(name)) is not None


def is_ordinary_name(name: str) -> bool:
    """Whether code and prose often mean something else by this name, as a lexer does by `token`."""
    words = snake_case(name)
    return _ORDINARY_NAME.search(words) is not None and not _ACCESS_TOKEN.search(words)


def is_prose(value: str) -> bool:
    """Whether this holds one of the small words that few English sentences do without."""
    return _COMMON_WORD.search(value) is not None


def looks_random(value: str) -> bool:
    """Whether this looks made up as a secret, as `hunter2` does, and is no word."""
    return _RANDOM.fullmatch(value) is not None
