"""Finds the secrets that can be told by their form: tokens, private keys and logins."""

import re
from collections.abc import Iterator

from .._conditions.patterns import compile_native
from .._masking import TOKEN_AS_USER, TOKEN_FORMS, URL_USER
from .lookalikes import is_placeholder
from .spans import Pattern, Span

_BEARER = r"[Bb]earer [A-Za-z0-9._~+/-]{19,}[A-Za-z0-9_~+/-]=*"
_TOKEN_FORMS = TOKEN_FORMS.replace(r"\b", r"(?-u:\b)")
# A colour code or a URL's escape ends in a letter or digit, so no word starts after it.
_ESCAPE = r"\x1b?\[[0-9;]*[mK]|%[0-9A-Fa-f]{2}"
_TOKEN = Pattern(rf"(?:(?-u:\b)|{_ESCAPE})(?:{_BEARER}|{_TOKEN_FORMS})")
_LEADING_ESCAPE = re.compile(_ESCAPE)
_BEARER_IN_PROSE = re.compile(
    r"[Bb]earer (?>(?:(?:[A-Z]?[a-z]{1,20}+|[A-Z]{1,20}+)(?:[-/._]|\Z))+)"
)

_URL_PASSWORD = re.compile(
    rf"""
    (?: {URL_USER}   # A database's URL has no fragment, and no query without a value:
      | (?<!http) (?<!https) ://[^\s:/?\#\\]*: (?= \d*+ [?\#] [^\s@/=]*+ @ ) )
    (?P<password>
        [^\s/"`<>@]*+ (?>(?: @ [^\s/"'`<>@?,;]*+ (?=@) )*)
        | (?!\d*+/) [\w+/=]{{1,128}}+   # Base64, whose slashes should have been escaped
    ) @ (?=[\w\[$%{{/])
    | (?P<token> {TOKEN_AS_USER} )
    """,
    re.VERBOSE,
)
_URL_SIGN = r"://[^\s/@]*(?::[^\s@]*|[a-zA-Z0-9]{32})@"
_has_url_sign = compile_native(_URL_SIGN)

_LOGIN = re.compile(
    r"""
    \bcurl [^\n]{0,256}? [ ](?:-u|--user)[ ]['"]?[\w.@-]{1,64}: ([^\s'"\\]++)
    | \blogin[ ][\w.@-]{1,64}\s{1,16}password[ ] (\S{1,512}+) (?=[ \t\r]*+(?:\n|\Z))  # .netrc
    | \b(?:PASSWORD|IDENTIFIED[ ]BY)[ ]' ((?>(?:[^'\n]|''){1,512})) '  # SQL
    | \b(?i: pass(?:word|phrase) (?:[ ]for[ ][\w.@-]{1,64})?  # a sentence
            [ ](?:is|was|set[ ]to)(?:[ ]now)? ) :?[ ]
      ["'`]? (?=[^\s"'`\d]{0,64}+\d) ([^\s"'`\\]{6,128}?) (?=["'`]|[.,]?(?:\s|\Z))
    | (?m:^)(?:requirepass|masterauth)[ ] (\S++)  # Redis
    | (?m:^) [\w.*-]++ : (?:\*|543\d|6432) : (?>(?:[A-Za-z_*][\w.@-]*+:){2})  # .pgpass
      (\S++) (?![^\r\n])
    | (?: slack\.com/services/T\w++/B\w++ | discord(?:app)?\.com/api/webhooks/\d++ ) / ([\w-]{20,}+)
    | (?<![\w.-]) [\w.-]{1,64}+ :(?!//) ([^\s"'`]{1,256}?) @(?:tcp[46]?|unix)\(  # a DSN in Go
    | \b(?: (?:mysql|mariadb)[\w-]{0,16}+ (?=[ ]) [^\n|;&]{0,256}? [ ]-p
            (?! \d++:\d | (?:rint0?|erm|rune|ath)\b )  # options of docker and of find
          | sshpass [ ]-p[ ]?
          | (?:docker|podman)[ ]login [^\n|;&]{0,256}? [ ]-p[ ]
          | redis-cli [^\n|;&]{0,256}? [ ]-a[ ] )
      (?: '([^'"\n]{1,256}+)' | "(?![\s,:\]}])([^"\n]{1,256}+)"
        | (?!\$[({]|\{\{|<) ((?>(?: [^\s'"`\\;]++ | ;(?=\w) )+)) )
    """,
    re.VERBOSE,
)
_LOGIN_SIGN = (
    r"curl.* (?:-u|--user) \S+:|login \S+\s+password "
    r"|(?:PASSWORD|IDENTIFIED BY) '|requirepass |masterauth |@(?:tcp[46]?|unix)\("
    r"|(?:mysql|mariadb|sshpass|(?:docker|podman) login).* -p|redis-cli.* -a "
    r"|(?i:pass(?:word|phrase) (?:for \S+ )?(?:is|was|set to)(?: now)?:? \S*[0-9])"
    r"|:(?:\*|543[0-9]|6432):[A-Za-z_*]|slack\.com/services/|/api/webhooks/"
)
_has_login_sign = compile_native(_LOGIN_SIGN)

_KEY_NAME = "[A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----"
_KEY_EDGE = re.compile(f"-----(BEGIN|END) {_KEY_NAME}")
_KEY_HEADERS = r"(?>(?:\s*+(?:Proc-Type|DEK-Info|Version|Comment): [^\n]*+)*)"
_KEY_LINES = r"(?>(?:[ \t\r]*+\n\s*+[A-Za-z0-9+/=]++(?=[ \t\r]*+(?:\n|\Z)|-----END))+)"
_WHOLE_KEY = re.compile(rf"{_KEY_HEADERS}{_KEY_LINES}(\s*+-----END {_KEY_NAME}|(?=\s*+\Z))")
_FULL_LINE = re.compile(r"(?<![A-Za-z0-9+/\\])(?>(?:\\[nr]|\+)?)([A-Za-z0-9+/]{40,}+=*+)")
_SHORT_LINE = re.compile(r"(?<![\w./\\-])(?>(?:\\[nr])?)([A-Za-z0-9+/]{4,}+=*+|\w\w==|\w{3}=)")
_WORD = re.compile(r"[A-Z]?[a-z/]++|[A-Z]++|\d++")
_NEXT_LINE = re.compile(r".{0,200}\n?.{0,200}")
_MAX_GAP = 200
"""Characters between two lines of a key, such as quotes, line numbers, a file's name or headers."""
_FIRST_PIECE = re.compile(rf"(?m)^[\W\d]{{0,16}}-----BEGIN {_KEY_NAME}\s*+\Z")
_LAST_PIECE = re.compile(rf"(?>(?:[A-Za-z0-9+/=]*+\r?\n)*)-----END {_KEY_NAME}(?![^\r\n])")

SIGNS = (_TOKEN.unanchored, _URL_SIGN, _LOGIN_SIGN, _KEY_EDGE.pattern)
"""Patterns in native syntax. A text that matches none of them holds none of these secrets."""


def find(text: str) -> Iterator[Span]:
    """The start and end of each secret. They may overlap."""
    yield from _tokens(text)
    yield from _url_passwords(text)
    yield from _login_passwords(text)
    yield from _private_keys(text)


def is_piece_of_a_key(text: str) -> bool:
    """Whether a private key starts at the end of this string, or ends without having started.

    Its other lines are then in other strings, and nothing tells them from harmless ones.
    """
    return "PRIVATE KEY" in text and bool(_FIRST_PIECE.search(text) or _LAST_PIECE.match(text))


def _tokens(text: str) -> Iterator[Span]:
    for start, end in _TOKEN.spans(text):
        if escape := _LEADING_ESCAPE.match(text, start):
            start = escape.end()
        if not _BEARER_IN_PROSE.fullmatch(text, start, end):
            yield start, end


def _url_passwords(text: str) -> Iterator[Span]:
    if not _has_url_sign(text):
        return
    for url in _URL_PASSWORD.finditer(text):
        part = url.lastgroup or 0
        if not is_placeholder(url[part]):
            yield url.span(part)


def _login_passwords(text: str) -> Iterator[Span]:
    for login in _LOGIN.finditer(text) if _has_login_sign(text) else ():
        if not is_placeholder(login[login.lastindex or 0]):
            yield login.span(login.lastindex or 0)


def _private_keys(text: str) -> Iterator[Span]:
    """A plain key is one secret. Of a key amid other text, each line of its body is one."""
    edges = list(_KEY_EDGE.finditer(text)) if "PRIVATE KEY" in text else []
    for before, after in zip([None, *edges], [*edges, None], strict=True):
        start, end = before.end() if before else 0, after.start() if after else len(text)
        opens = before is not None and before[1] == "BEGIN"
        closes = after is not None and after[1] == "END"
        limit = after.end() if after and closes else end
        if before and opens and (key := _WHOLE_KEY.match(text, start, limit)):
            yield before.start(), key.end()
        elif opens or closes:
            yield from _key_lines(text, start, end, opens, closes)


def _key_lines(text: str, start: int, end: int, opens: bool, closes: bool) -> Iterator[Span]:
    """The lines of Base64 that follow each other closely from a key's first or last line."""
    blocks: list[list[Span]] = []
    for line in _FULL_LINE.finditer(text, start, end):
        if line[1] not in (line[1].lower(), line[1].upper()) or "AAAA" in line[1]:
            if not blocks or line.start() - blocks[-1][-1][1] > _MAX_GAP:
                blocks.append([])
            blocks[-1].append(line.span(1))
    for block in blocks:
        is_last = closes and end - block[-1][1] <= _MAX_GAP
        if is_last or (opens and block[0][0] - start <= _MAX_GAP):
            yield from block
            rest = _NEXT_LINE.match(text, block[-1][1], end)
            yield from _short_lines(text, block[-1][1], rest.end() if rest and not is_last else end)


def _short_lines(text: str, start: int, end: int) -> Iterator[Span]:
    """What is left of a key's body after its last full line: Base64 that is no word or number."""
    for line in _SHORT_LINE.finditer(text, start, end):
        if not _WORD.fullmatch(line[1]):
            yield line.span(1)
