"""Which patterns a resource's URI matches. It knows nothing of rules.

Servers read one URI in many ways. A pattern that permits must match it as it was sent, and a
pattern that restricts matches if any server might take the URI for one that it names.
"""

import contextlib
import fnmatch
import functools
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from .arguments import as_number
from .facts import Location
from .folders import ONLY_DOTS_AND_SPACES, SHORT_NAME, fold_name
from .links import Links

MAX_URI = 4_096

_MAX_DECODINGS = 4
_QUERY = re.compile(r"[?#].*", re.S)
_UNSAFE = re.compile(r"[\\\x00-\x1f\x7f-\x9f\ud800-\udfff]|(?<![^/?#&=;:]) *\.\. *(?![^/?#&;])")
_SCHEME = re.compile(r"\A([a-z][a-z0-9+.-]*:)")
_AUTHORITY = re.compile(r"([^/]*//)([^/]*@)?([^/]*?)\.?(:[0-9]*)?(?=/|\Z)")
_PARAMETERS = re.compile(r"[?#;].*", re.S)
_BETWEEN_PARAMETERS = re.compile(r"[&;]|(?=#)")
# In `log?.txt` or `vm-1??`, the question mark can only be meant as a wildcard.
_SPELLS_OUT_A_QUERY = re.compile(r"[^*?#]*(?:#|\?(?:\w|[^?#=]*=))")
_USUAL_PORT = re.compile(r"\A(https?://[^/]*):(?:80|443)(?=/|\Z)")
_FILE = re.compile(r"\A *file:(?://[^/*]*(?=/))?(.*)", re.I | re.S)
# In a pattern, digits beside a wildcard are only a part of a number, and keep their zeros.
_NUMBER = re.compile(r"(?<![\d*?])(?<!\d_)(\d(?:_?\d)*+)(?:\.0++(?!\d))?(?![*?])")
_UUID = re.compile(r"(?:urn:uuid:)?\{?((?:[0-9a-f]-*+){32})\}?")
_EXPRESSION = re.compile(r"\{([^{}]*)\}")
_ANY_TEXT = "\ue000" * 8
"""Stands for text that no pattern spells out."""


class Matches(NamedTuple):
    permitting: tuple[str, ...] = ()
    restricting: tuple[str, ...] = ()
    """These include all that permit."""
    fault: str | None = None
    """Why no pattern can be trusted with this URI."""


class _Spellings(NamedTuple):
    """A URI or a pattern, in two forms that leave out what servers may ignore."""

    as_text: str
    with_numbers_read: str


class _Parts(NamedTuple):
    """The spellings of a URI before its parameters, and those of each parameter."""

    bases: set[_Spellings]
    parameters: set[_Spellings]


class UriPatterns:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = [_Pattern(text) for text in sorted(patterns)]
        self._is_specific = any(pattern.text != "*" for pattern in self._patterns)
        self._names_parameters = any(pattern.splits for pattern in self._patterns)

    def matching(self, uri: str, location: Location) -> Matches:
        if not self._is_specific:
            everything = tuple(pattern.text for pattern in self._patterns)
            return Matches(everything, everything)
        if len(uri) > MAX_URI:
            return Matches(fault=f"A URI has at most {MAX_URI:,} characters")
        readings = _readings(uri)
        if readings is None:
            return Matches(fault="Its URI holds '..', a backslash or a control character")
        files = {path for reading in readings if (path := _path_in(reading)) is not None}
        links = Links() if files and location is not Location.ELSEWHERE else None
        try:
            real = {path for file in files for path in _real_paths(file, links)}
        except OSError:
            return Matches(fault="The file that its URI leads to cannot be found out")

        others = [f"file://{path}" for path in real | files]
        spellings = {_spellings(each, is_file=bool(files)) for each in {*readings, *others}}
        parts = _Parts(spellings, set())
        if self._names_parameters:
            bases = {_spellings(_PARAMETERS.sub("", r), is_file=bool(files)) for r in readings}
            parts = _Parts(spellings | bases, set(map(_parameter_spellings, _parameters_of(uri))))
        moved = real.difference(map(posixpath.normpath, files))
        permitting, restricting = [], []
        for pattern in self._patterns:
            real_patterns = pattern.with_links_followed(links)
            if pattern.admits(uri) and all(pattern.holds(path, real_patterns) for path in moved):
                permitting.append(pattern.text)
                restricting.append(pattern.text)
            elif pattern.matches(uri) or any(
                each.may_name(spellings, parts, is_file=bool(files))
                for each in (pattern, *real_patterns)
            ):
                restricting.append(pattern.text)
        return Matches(tuple(permitting), tuple(restricting))

    def examples(self, template: str) -> Iterator[str]:
        """URIs of a template: one that is as general as can be, and the same within each pattern.
        If any URI of the template is allowed, one of these is."""
        for pattern in ("*", *(each.text for each in self._patterns)):
            if (uri := example_of(template, pattern)) is not None:
                yield uri


def example_of(template: str, pattern: str) -> str | None:
    """A URI of this template that the pattern matches, if there is one."""
    if len(template) > MAX_URI:
        return None
    # An expression that adds a query or a fragment may be left out.
    plain = _EXPRESSION.sub(lambda found: "" if found[1][:1] in "?#&" else "*", template)
    if (uri := _common_text(plain, pattern)) is not None:
        return uri
    offered = _parameters_in(_EXPRESSION.sub(_as_parameters, template))
    for base, rest in _splits(pattern):
        start = _common_text(_PARAMETERS.sub("", plain), base)
        if start is not None and all(
            any(_common_text(each, wanted) is not None for each in offered)
            for wanted in _parameters_in(rest)
        ):
            return start + rest.replace("*", _ANY_TEXT)
    return None


def may_restrict(template: str, pattern: str) -> bool:
    """Whether a pattern that restricts applies to some URI of this template."""
    wanted = _decodings(pattern)[-1].casefold()
    readings = _with_plainer_authority(_decodings(template)[-1].casefold())
    return any(example_of(reading, wanted) is not None for reading in readings)


def _as_parameters(expression: re.Match[str]) -> str:
    """An expression of a template as a pattern: `{?a,b}` gives `?a=*&b=*`."""
    operator, variables = expression[1][:1], expression[1][1:].split(",")
    if operator not in ("?", "&", ";"):
        return "#*" if operator == "#" else "*"
    names = ("*" if each.endswith("*") else each.partition(":")[0] for each in variables)
    return operator + "&".join(f"{name}=*" for name in names)


def filled(template: str, values: dict[str, str]) -> str:
    """The template with these values in place of their variables. The others stay."""

    def fill(found: re.Match[str]) -> str:
        operator = found[1][:1] if found[1][:1] in "+/." else ""
        value = values.get(found[1].removeprefix(operator).removesuffix("*"))
        return found[0] if value is None else operator.removeprefix("+") + value

    return _EXPRESSION.sub(fill, template)


class _Pattern:
    def __init__(self, text: str) -> None:
        self.text = text
        self.matches = _compiled(text).match
        decoded = _decodings(text)[-1]
        self._path = _path_in(decoded)
        self._spells_out_a_query = bool(_SPELLS_OUT_A_QUERY.match(text))
        self._spelt = _pattern_spellings(decoded)
        self.splits = [
            (_pattern_spellings(base), [_parameter_spellings(p) for p in _parameters_in(rest)])
            for base, rest in _splits(decoded)
        ]

    def admits(self, uri: str) -> bool:
        if self._spells_out_a_query and uri == self.text:
            return True
        return bool(self.matches(uri) and self.matches(_QUERY.sub("", uri)))

    def may_name(self, spellings: set[_Spellings], parts: _Parts, *, is_file: bool) -> bool:
        """Whether it matches the whole URI, or else its base and some of its parameters. A server
        takes those in any order, and with others among them."""
        return _matches_any(self._spelt[is_file], spellings, is_file=is_file) or any(
            all(_matches_any(each, parts.parameters, is_file=False) for each in parameters)
            and _matches_any(base[is_file], parts.bases, is_file=is_file)
            for base, parameters in self.splits
        )

    def with_links_followed(self, links: Links | None) -> list["_Pattern"]:
        """The same pattern, from where its folder or its file really is."""
        if links is None or (path := self._path) is None:
            return []
        plain = re.split(r"[*?]", path)[0]
        start = path if plain == path else plain.rpartition("/")[0]
        with contextlib.suppress(OSError):  # then no URI can lead through it either
            moved = _real_paths(start, links) - {start}
            return [_Pattern(f"file://{each.rstrip('/')}{path[len(start) :]}") for each in moved]
        return []

    def holds(self, real_path: str, real_patterns: list["_Pattern"]) -> bool:
        """Whether the place that a link leads to is one that the pattern permits too."""
        own = self.text if self._path is None else f"file://{self._path}"
        texts = [own, *(each.text for each in real_patterns)]
        if self._spells_out_a_query:
            texts += [_QUERY.sub("", text) for text in texts]
        uri = f"file://{_decodings(real_path)[-1]}"  # as the pattern's own path is
        return any(_compiled(text).match(uri) for text in texts)


def _matches_any(own: _Spellings, spellings: Iterable[_Spellings], *, is_file: bool) -> bool:
    for spelt in spellings:
        for pattern, text in zip(own, spelt, strict=True):
            # A slash at the end may be ignored, or else be matched by the pattern's own.
            bare = _compiled(pattern.removesuffix("/"))
            if bare.match(text.removesuffix("/")) or _compiled(pattern).match(text):
                return True
        if is_file and "~" in spelt.as_text and _may_be_short_for(spelt.as_text, own.as_text):
            return True
    return False


def _splits(pattern: str) -> Iterator[tuple[str, str]]:
    """Each way to read a pattern as a base and then parameters. There may be several, since a `?`
    may be a wildcard, and the `*` of `db://*table=a` may stand for the start of the query."""
    for found in re.finditer(r"[?#;]|\*(?=[^/?#;]*=)", pattern):
        base, rest = pattern[: found.start()], pattern[found.start() :]
        if found[0] == "*":
            yield f"{base}*", f"?{rest}"
        elif _parameters_in(rest):
            yield base, rest


def _parameters_in(text: str) -> set[str]:
    """The pairs of a query or after a `;`, and the fragment with its `#`."""
    path, _, query = text.partition("?")
    ends = path.partition(";")[2], query, "".join(text.partition("#")[1:])
    return {each for end in ends for each in _BETWEEN_PARAMETERS.split(end) if each}


def _parameters_of(uri: str) -> set[str]:
    """All the parameters that a server may find, whether it splits before it decodes or after."""
    decodings = _decodings(uri)
    texts = {*decodings, unicodedata.normalize("NFKC", decodings[-1])}
    found = {each for text in texts for each in _parameters_in(text)}
    return {decoded for each in found for decoded in _decodings(each)}


def _parameter_spellings(parameter: str) -> _Spellings:
    # The slash makes the value a segment of its own, so that it may be read as a number.
    return _spellings(parameter.replace("=", "=/", 1), is_file=False)


def _pattern_spellings(pattern: str) -> dict[bool, _Spellings]:
    """Its spellings, by whether the URI that it is compared with is that of a file."""
    path = _path_in(pattern)
    return {
        False: _spellings(pattern, is_file=False),
        True: _spellings(f"file://{path}" if path else pattern, is_file=True),
    }


@functools.lru_cache(maxsize=4_096)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))


def _decodings(text: str) -> list[str]:
    """The text, and what each further decoding makes of it. A server behind a proxy has two."""
    found = [text]
    while len(found) <= _MAX_DECODINGS and (decoded := unquote(found[-1])) != found[-1]:
        found.append(decoded)
    return found


def _readings(uri: str) -> set[str] | None:
    """All that a server may take the URI for, or None if that may be anything."""
    decodings = _decodings(uri)
    plainest = unicodedata.normalize("NFKC", decodings[-1])
    if len(decodings) > _MAX_DECODINGS or _UNSAFE.search(plainest):
        return None
    readings = set(decodings)
    for decoded in decodings:  # a server may cut the query off before it decodes, or after
        readings.update(_decodings(_QUERY.sub("", decoded)), _decodings(decoded.partition("#")[0]))
    if _FILE.match(plainest) and any(map(ONLY_DOTS_AND_SPACES.search, readings)):
        return None
    readings.update([reading.rstrip("/ ") for reading in readings if " " in reading])
    return {each for reading in readings for each in _with_plainer_authority(reading)}


def _with_plainer_authority(uri: str) -> set[str]:
    """The URI, and the same without any of its user, its password and its port."""
    found = _AUTHORITY.match(uri)
    if found is None:
        return {uri}
    start, login, host, port = found.groups("")
    logins = {"", login, login.partition(":")[0].removesuffix("@") + "@" if login else ""}
    rest = uri[found.end() :]
    return {uri, *(f"{start}{who}{host}{end}{rest}" for who in logins for end in ("", port))}


def _path_in(uri: str) -> str | None:
    """The path of a `file:` URI. Many servers ignore its host."""
    found = _FILE.match(uri)
    return None if found is None else "/" + found[1].lstrip("/")


def _real_paths(path: str, links: Links | None) -> set[str]:
    """Where the path of a `file:` URI leads on this machine. Raises OSError."""
    if links is None or not path:
        return set()
    if os.name != "nt":
        return {os.path.normpath(each) for each in links.readings(path)}
    on_drive = path[1:] if path[2:3] == ":" else path
    return {"/" + each.replace("\\", "/").lstrip("/") for each in links.readings(on_drive)}


def _spellings(text: str, *, is_file: bool) -> _Spellings:
    text = unicodedata.normalize("NFKC", text).casefold().strip()
    text = _SCHEME.sub(r"\1/", _USUAL_PORT.sub(r"\1", text))
    first, *rest = text.split("/")
    names = [first, *(fold_name(name) if is_file else name for name in rest if name != ".")]
    names = [name for name in names if name]
    end = "/" if text.endswith(("/", "/.")) else ""
    return _Spellings("/".join(names) + end, "/".join(map(_with_numbers_read, names)) + end)


def _with_numbers_read(segment: str) -> str:
    """A template's `{id}` may take `0105`, `+105`, `1_05`, `105.0` or `0x69` for 105, and a UUID
    with or without its hyphens."""
    if uuid := _UUID.fullmatch(segment):
        segment = uuid[1].replace("-", "")

    def plain(found: re.Match[str]) -> str:
        return "".join(str(int(digit)) for digit in found[1] if digit != "_").lstrip("0") or "0"

    with contextlib.suppress(ValueError):
        number = as_number(segment)
        return str(number if isinstance(number, int) else int(segment, 0))
    return _NUMBER.sub(plain, re.sub(r"[\s+]", "", segment))


def _may_be_short_for(uri: str, pattern: str) -> bool:
    """On Windows, a name such as `ENV~1` may stand for any name in its folder."""
    names = uri.replace("*", _ANY_TEXT[0]).split("/")
    names = ["*" if SHORT_NAME.fullmatch(name) else name for name in names]
    return "*" in names and _common_text("/".join(names), pattern) is not None


def _common_text(first: str, pattern: str) -> str | None:
    """A text that both match, where `first` has only the wildcard `*`."""
    start, end = (0, 0), (len(first), len(pattern))
    # For each pair of places that can be reached: from which pair, and by which text.
    reached, left = {start: (start, "")}, [start]
    while left and end not in reached:
        i, j = here = left.pop()
        for i_moves, j_moves, text in _moves(first[i : i + 1], pattern[j : j + 1]):
            if (there := (i + i_moves, j + j_moves)) not in reached:
                reached[there] = here, text
                left.append(there)
    if end not in reached:
        return None
    texts = []
    while end != start:
        end, text = reached[end]
        texts.append(text)
    return "".join(reversed(texts))


def _moves(one: str, other: str) -> Iterator[tuple[int, int, str]]:
    """How far each of two patterns may move on from these characters, and with what text."""
    if one == other == "*":
        yield from ((1, 0, _ANY_TEXT), (0, 1, _ANY_TEXT))
    elif one == "*":
        yield 0, len(other), other.replace("?", _ANY_TEXT[0])
        yield 1, 0, ""
    elif other == "*":
        yield len(one), 0, one
        yield 0, 1, ""
    elif one and other in (one, "?"):
        yield 1, 1, one
