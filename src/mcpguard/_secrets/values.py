"""Reads the value that follows a name in a text: where it ends, and whether it is a secret.

`password: hunter2` in YAML and `password: str` in Python have one form. What tells them apart is
the look of the value, the signs around it, and whether the lines nearby are code. Each name is
judged by a bounded part of the text, and a long value is read once, so the time is linear.
"""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._conditions.patterns import compile_native
from .._masking import is_secret_name
from . import json_text, lookalikes
from .lines import LINE_NUMBER, line_before, lines_under
from .names import NEAR, VALUE_KEY, Name

_SPACE = re.compile(r"[ \t]*+")
_ANY_SPACE = re.compile(r"\s*+")
_ANNOTATION = re.compile(r"""[\w.&\[\]<>| ]{1,40}? = (?=["'])""")
STRING = re.compile(
    r"""
    (?: [bru] | [A-Z]\w{0,20}Str\( )? (?P<quote> "{3} | '{3} | ["'] )
    (?P<content> (?>(?: [^"'\\\n]++ | \\. | '' | (?!(?P=quote))["'] )*) )
    (?P<closed>(?P=quote))?
    """,
    re.VERBOSE,
)
_LIST_ITEM = re.compile(r"[\[,]\s*+")
_OPENING_OF_A_TAG = re.compile(r"<(?:[\w.-]++:)?\Z")
_REST_OF_A_TAG = re.compile(r"""(?>(?:\s++[\w.:-]++=(?:"[^"<]*+"|'[^'<]*+'))*)\s*+(?P<empty>/?)>""")
_CONTENT = re.compile(
    r"""
    (?>(?:\s*+<value>)?) \s*+
    (?: <!\[CDATA\[ (?P<data> (?>(?: (?!\]\]>|<!\[CDATA\[) . )*) ) | (?P<text> [^<>]*+ ) </ )
    """,
    re.VERBOSE | re.DOTALL,
)
_CODE_SPAN = re.compile(r"`([^`\n]++)`")
_PLACE_IN_A_FILE = re.compile(r"\d++:")
_TEST_NAME = re.compile(r"(?i:tests?)[_/.-]|[Tt]est[A-Z]|\S*[_./-](?:tests?|spec)\b")
_SHELL_DEFAULT = re.compile(r"[-=]?+([^\s?+{}][^\s{}]*+)\}")  # as in `${PASSWORD:-x}`
BLOCK_MARKER = re.compile(r"[|>][+-]?[ \t]*+(?=\r?\n)")
# YAML's anchors and standard tags. Any other tag, such as `!Ref`, makes its value a reference.
_PROPERTY = r"(?:&(?!mut\b)[\w.-]++|!!(?:str|binary|int|seq))"
_PROPERTIES = re.compile(rf"(?:{_PROPERTY}[ \t]++(?=[^\s#])){{1,2}}")
_NO_VALUE = re.compile(rf"[ \t]*+(?:{_PROPERTY}[ \t]*+)?(?:(?<=[ \t])#[^\r\n]*+)?(?=\r?\n)")
_KEY = re.compile(r"""(?:"[^"]*+"|'[^']*+'|[^\s"':][^:#]*+):(?:\s|\Z)""")
_MAX_LINES = 8
"""Lines of a mapping among which the key named `value` is sought."""
_MEMBER = re.compile(r"""[{,]\s*+(?P<key>["']?[\w.-]++["']?) ?[:=]\s*+""")

# Where a value without quotes ends: on a line of its own, in a URL's query, and anywhere else.
_WORD_OF_A_LINE = re.compile(r"\S++")
_WORD_OF_A_QUERY = re.compile(r"""[^\s"'`&#<>)\]\\]++""")
_WORD = re.compile(
    r"""
    (?>(?: \$?\{[^\s{}]{0,64}\} | [^\s"'`,;)}\]<\\] | \\(?![nrt"'])
      | [)\]](?=\w) | [,;](?= [^\s"'`,;=:(]++ (?![=:(]) )   # unless another field follows
    )+)
    """,
    re.VERBOSE,
)
_REST_OF_LINE = re.compile(r"(?>(?:[ \t]*+(?!#)\S++)*)")
_END_OF_LINE = re.compile(r"[ \t]*+(?:[\r\n]|\Z)|[ \t]++(?:#|//|;)")
_NEXT_PARAMETER = re.compile(r"[^\s&]{1,256}+&[\w-]++=")
_HEADER_VALUE = re.compile(
    r"""
    (?i: basic|bearer|token|bot|negotiate|ntlm|apikey|digest|oauth|aws4-hmac-sha256 ) [ ]
    (?: (?>(?: [\w-]++=(?:"[^"\n]*+"|[^\s"',=]++) (?:,[ ]?)? )+)
      | (?P<word> (?![|=])[^\s"'`,\\]++ ) )
    """,
    re.VERBOSE,
)
_COOKIES = re.compile(r"""[\w.-]++=(?![$%<{*])[^\s;"'`\\]++(?>(?:; ?[\w.-]++=[^\s;"'`\\]*+)*)""")

# What may stand before a name that starts a line: a line number, a diff's sign or a comment's.
_LINE_START = re.compile(
    rf"[ \t]*+(?:{LINE_NUMBER}[ \t]*+)?(?:[-+#<>*;][ \t]*+)?(?:- )?(?:export |ENV |set )?"
)
_BEFORE_AN_OPERAND = re.compile(r"(?:\?|[=!]=|\) ->|\bcase|\bin|\bif)\s*+\Z")
_CODE_AFTER_A_STRING = re.compile(r"[\s),;\]}+%]|\.[a-z$ ]|\Z")
_VARIABLE = re.compile(r"[-!&*@$]*+[A-Za-z_]\w*+(?>(?:(?:\??\.|::|->)[A-Za-z_]\w*+)*)")
_START_OF_CODE = re.compile(r"""[(\[{<`/!~&*]|[a-zA-Z]{1,2}["']|[\w.:>$?-]++[(\[<]""")
_SUBSTITUTION = re.compile(r"\$[({]|`|\{\{|%\(|<[\w .-]{1,64}>")
_CALL = re.compile(r"""[\w.]++[(\[](?:["')]|\Z)""")
_MARK_OF_CODE = re.compile(r"""["'`]|[)\]]\.[A-Za-z_]|[(\[{,;:)\]}>/]\Z""")
_TYPE_OR_ATTRIBUTE = re.compile(
    r"""
    str|string|String|bytes|int|bool|boolean|number|float|dict|list|object|any|Any|unknown|Text
    | None|True|False | [A-Z]\w*(?:Str|Bytes|Types?|Field)
    | (?:self|this|cls|os|process|args|settings|config)\..*
    """,
    re.VERBOSE,
)
_has_line_of_code = compile_native(
    r"""(?mx-u)
    (?: \)\ ?[:;{] | \w\( | =>\ ?\{ | "{3} | \*/ | \)\ ->\ (?u:.*): ) [\ \t\r]* $
    | ^[\ \t]* (?: def|class|return|import|const|let|var|func|fn|pub|interface|elif|raise ) \x20
    | ^[\ \t]* (?: (?:self|this)\. | Args: | [:@]param\x20 | Parameters$ )
    """
)


class Secret(NamedTuple):
    """A part of a text that is to be replaced."""

    start: int
    end: int
    quote: str = ""
    """What to put on both sides of the replacement, so that JSON or a printed dict stays valid."""


class Value:
    """What follows one name. If the policy lists the name, any value is a secret."""

    def __init__(self, text: str, name: Name, is_listed: bool) -> None:
        self._before = line_before(text, name.start)
        self._is_bold = self._before.endswith("**") and "**" in text[name.end - 3 : name.end + 2]
        if self._is_bold:  # as in Markdown's `**Password:** x`
            self._before = self._before.removesuffix("**")
            if text.startswith("** ", name.end):
                name = name._replace(end=name.end + 2)
        elif name.separator == ":" and self._before.endswith("/") and not is_listed:
            # In grep's `src/auth:12:x`, the name is a file's, and the number is no part of a value.
            name = name._replace(end=end_of(_PLACE_IN_A_FILE, text, name.end))
        self._text, self._name, self._is_listed = text, name, is_listed
        self._is_member = bool(name.quote) and name.separator == ":"  # as in JSON
        self._start = end_of(_ANY_SPACE if name.quote else _SPACE, text, name.end)
        self._starts_line = _LINE_START.fullmatch(self._before) is not None
        self._may_be_yaml = self._starts_line and name.separator == ":"
        if self._may_be_yaml:
            self._start = end_of(_PROPERTIES, text, self._start)
        self._is_tight = name.separator == "=" and text[name.end - 2] not in " \t"
        self._is_environment = self._is_tight and name.text.isupper()

    def secrets(self) -> Iterator[Secret]:
        """The secrets in the value: one at most, unless it is a list or an element."""
        if not self._name.separator:
            yield from self._element()
            return
        yield from self._beside()
        if not self._is_listed:
            yield from self._value_member()
            yield from self._below()

    def _beside(self) -> Iterator[Secret]:
        """The secrets in the value that starts right after the name."""
        text, start, name = self._text, self._start, self._name
        if self._is_member and _BEFORE_AN_OPERAND.search(self._before[-16:]):
            return  # as in `hidden ? "password" : "text"`
        if name.separator == ":":
            start = end_of(_ANNOTATION, text, start)  # as in `password: str = "x"`
        if name.separator == ":" and self._before.endswith("${"):
            secret = self._shell_default()
        elif name.separator == ",":
            secret = self._next_item()
        elif (span := _CODE_SPAN.match(text, start)) and (self._is_bold or not self._is_listed):
            secret = self._code_span(span)
        elif string := STRING.match(text, start):
            secret = self._string(string)
        elif text.startswith(("[", "{", "("), start) and self._is_listed:
            secret = self._whole_value()
        elif text.startswith("[", start):
            yield from self._list_items()
            return
        elif self._is_member and not self._is_in_yaml():
            secret = self._whole_value()
        else:
            secret = self._block() or self._header() or self._unquoted()
        if secret and secret.end > secret.start:
            yield secret

    def _is_secret(self, value: str) -> bool:
        if self._is_listed:
            return value not in ("", "[redacted]")
        if not lookalikes.is_secret_value(self._name.text, value):
            return False
        if self._is_member or self._is_environment or lookalikes.looks_random(value):
            return True
        return not (lookalikes.is_ordinary_name(self._name.text) and self._is_amid_code())

    def _is_amid_code(self) -> bool:
        start = self._name.start
        return _has_line_of_code(self._text[max(0, start - 2 * NEAR) : start + 2 * NEAR])

    def _is_in_yaml(self) -> bool:
        """Whether a quoted key is YAML's, which may have a bare word as its value."""
        word = _WORD_OF_A_LINE.match(self._text, self._start, self._start + NEAR)
        return self._starts_line and bool(word and word[0][0].isalpha() and word[0][-1] != ",")

    def _shell_default(self) -> Secret | None:
        default = _SHELL_DEFAULT.match(self._text, self._start)
        return Secret(*default.span(1)) if default and self._is_secret(default[1]) else None

    def _next_item(self) -> Secret | None:
        string = STRING.match(self._text, self._start)
        if string is None or string["content"].startswith("-"):
            return None
        is_next_key = self._text.startswith(":", string.end())
        return None if is_next_key else self._string(string)

    def _code_span(self, span: re.Match[str]) -> Secret | None:
        """A value between backticks, where a manual would give a type, and a shell a command."""
        is_data = self._is_listed or (lookalikes.looks_random(span[1]) and "${" not in span[1])
        return Secret(*span.span(1)) if is_data and self._is_secret(span[1]) else None

    def _element(self) -> Iterator[Secret]:
        """The content of an XML element, and its attribute named `value`."""
        text, opens = self._text, _OPENING_OF_A_TAG.search(self._before)
        tag = _REST_OF_A_TAG.match(text, self._name.end) if opens else None
        if tag is None:
            return
        if key := VALUE_KEY.search(text, *tag.span()):
            yield from self._under(key)
        if not tag["empty"] and (content := _CONTENT.match(text, tag.end())):
            part = content.lastgroup or 0
            value, start = content[part].rstrip(), content.start(part)
            # In a manual, `<password>` stands for one, and a later end tag is another element's.
            end_tag = text[content.end() : content.end() + NEAR].partition(">")[0]
            is_whole = part == "data" or "\n" not in value or end_tag.endswith(self._name.text)
            if value and is_whole and self._is_secret(value):
                yield Secret(start, start + len(value))

    def _under(self, key: re.Match[str]) -> Iterator[Secret]:
        """The secrets under a key named `value`, which goes by the name of what holds it."""
        name = Name(self._name.text, key.start(), key[1], key[2], key.end())
        return Value(self._text, name, self._is_listed)._beside()

    def _value_member(self) -> Iterator[Secret]:
        """The secret in an object such as Terraform's `{"sensitive": true, "value": "x"}`."""
        if not self._text.startswith("{", self._start):
            return
        near, position = self._text[self._start : self._start + 2 * NEAR], 0
        while member := _MEMBER.match(near, position):
            if key := VALUE_KEY.match(self._text, self._start + member.start("key")):
                yield from self._under(key)
                return
            position = json_text.end_of_value(near, member.end())

    def _below(self) -> Iterator[Secret]:
        """The secrets of a YAML key whose value starts on the next line."""
        text, before = self._text, self._before
        # Under a comment, or too far in to tell the depth, each key would read the same lines.
        if not self._may_be_yaml or "#" in before or len(before) == NEAR:
            return
        if not (end := _NO_VALUE.match(text, self._name.end)):
            return
        lines = (line for line in lines_under(text, end.end(), before) if line["line"][0] != "#")
        if (first := next(lines, None)) is None:
            return
        if first["line"].startswith("- "):
            yield from self._items_below(itertools.chain([first], lines))
        elif _KEY.match(first["line"]):
            for line in first, *itertools.islice(lines, _MAX_LINES):
                is_child = len(line["indent"]) == len(first["indent"])
                if is_child and (key := VALUE_KEY.match(text, line.start("line"))):
                    yield from self._under(key)
        elif not self._is_member or first["line"][0] not in "\"'[{":
            yield from self._moved_to(first.start("line"))

    def _items_below(self, lines: Iterator[re.Match[str]]) -> Iterator[Secret]:
        # Under `secrets`, Compose and CI files list the names of secrets that are kept elsewhere.
        lists_names = self._name.text.lower().endswith("secrets")
        for line in lines:
            item = line["line"][2:].lstrip()
            if not line["line"].startswith("- ") or _KEY.match(item):
                return
            word = item[:NEAR].partition(" ")[0].strip("\"'")
            if not lists_names or (lookalikes.looks_random(word) and not is_secret_name(word)):
                yield from self._moved_to(line.end() - len(item))

    def _moved_to(self, start: int) -> Iterator[Secret]:
        """The secrets of a value that starts here, after a space, as if it were beside the name."""
        name = self._name._replace(quote="", end=start - 1)
        return Value(self._text, name, self._is_listed)._beside()

    def _string(self, string: re.Match[str]) -> Secret | None:
        content = string["content"]
        if self._is_member:
            is_secret = self._is_listed or self._is_secret(json_text.unescape(content))
            return Secret(*string.span(), self._name.quote) if is_secret else None
        # In `input("Password: ")`, the quote does not open a string, but ends the name's own.
        may_be_an_end = self._before.count(string["quote"][0]) % 2 == 1 or not string["closed"]
        if may_be_an_end and _CODE_AFTER_A_STRING.match(content):
            return None
        return Secret(*string.span("content")) if self._is_secret(content) else None

    def _list_items(self) -> Iterator[Secret]:
        position = self._start
        while item := _LIST_ITEM.match(self._text, position):
            string = STRING.match(self._text, item.end())
            if string is None:
                return
            is_data = self._is_member or lookalikes.looks_random(string["content"])
            if is_data and (secret := self._string(string)):
                yield secret
            position = string.end()

    def _whole_value(self) -> Secret | None:
        """A value of JSON, or as Python prints one, that is no string."""
        text, start = self._text, self._start
        if not self._is_listed:
            number = re.match(r"\d++(?![\w.])", text[start : start + NEAR])
            if not (number and lookalikes.is_secret_number(self._name.text, number[0])):
                return None
        if text.startswith("[redacted]", start):
            return None
        return Secret(start, json_text.end_of_value(text, start), self._name.quote)

    def _block(self) -> Secret | None:
        """The lines under YAML's `password: |`, or whatever is nested under a listed key."""
        marker = BLOCK_MARKER.match(self._text, self._start)
        if not (self._may_be_yaml and (marker or self._is_listed)):
            return None
        lines = lines_under(self._text, marker.end() if marker else self._start, self._before)
        first = next(lines, None)
        if first is None or not self._is_secret(first["line"]):
            return None
        return Secret(first.start("line"), [first, *lines][-1].end())

    def _header(self) -> Secret | None:
        """An HTTP header's value of several words, such as `Basic x` or `a=1; b=2`."""
        if self._name.text.lower().endswith("cookie"):
            cookies = _COOKIES.match(self._text, self._start)
            return Secret(*cookies.span()) if cookies else None
        header = _HEADER_VALUE.match(self._text, self._start)
        if header is None or not lookalikes.is_secret_value(self._name.text, header[0]):
            return None
        word, after = header["word"], header.end()
        goes_on = self._text.startswith(" ", after) and not _END_OF_LINE.match(self._text, after)
        is_prose = word and goes_on and word.islower() and not lookalikes.looks_random(word)
        return None if is_prose else Secret(*header.span())

    def _unquoted(self) -> Secret | None:
        text, start, name = self._text, self._start, self._name
        if name.separator in (":=", "=>") or (self._is_tight and start > name.end):
            return None  # only code has these; and after `NAME= x`, the value is empty
        if name.separator == ":" and start == name.end and self._before.endswith(":"):
            return None  # as in `arn:aws:secret:name`
        in_query = self._is_in_query()
        reader = _WORD_OF_A_QUERY if in_query else _WORD_OF_A_LINE if self._starts_line else _WORD
        word = reader.match(text, start, start + 2 * NEAR)
        if word is None:
            return None
        end = word.end() - (not self._is_tight and word[0].endswith((",", ";")))
        if self._starts_line and self._takes_the_line():
            end = end_of(_REST_OF_LINE, text, start)
        value = text[start:end]
        if self._is_secret(value) and (self._is_listed or in_query or self._is_literal(value, end)):
            return Secret(start, end_of(reader, text, start) if end == word.endpos else end)
        return None

    def _is_in_query(self) -> bool:
        if not self._is_tight or (self._starts_line and self._is_environment):
            return False
        has_next = _NEXT_PARAMETER.match(self._text, self._start) is not None
        return has_next or self._before.endswith(("?", "&", "&amp;"))

    def _takes_the_line(self) -> bool:
        """Whether the value is several words. After `NAME=x`, a command or a field may come."""
        if self._is_tight and "phrase" not in self._name.text.lower():
            return False
        line = self._text[self._start : self._start + NEAR].partition("\n")[0].partition(" #")[0]
        if self._is_listed:
            return re.search(r"\s\S+(?:=|: )", line) is None
        is_words = re.fullmatch(r"[a-z0-9]++(?>(?: [a-z0-9]++)+)\s*", line) is not None
        is_password = lookalikes.is_password_name(self._name.text)
        return is_words and is_password and not (lookalikes.is_prose(line) or self._is_amid_code())

    def _is_literal(self, value: str, end: int) -> bool:
        """Whether a value without quotes is the secret itself, and not code, a type or prose."""
        text, name = self._text, self._name
        ends_line = _END_OF_LINE.match(text, end) is not None
        if value.removesuffix(",").isdigit():  # with a comma, it is a member of an enum
            is_setting = len(value) >= 4 or (self._is_environment and self._starts_line)
            return is_setting and not (self._starts_line and "," in text[end - 1 : end + 1])
        if name.text == "PASS" and name.separator == ":" and _TEST_NAME.match(value):
            return False  # a test runner's verdict
        if self._is_code(value, end, ends_line):
            return False
        if lookalikes.looks_random(value) or self._is_tight:
            return True
        if name.separator == ":" and self._start == name.end:
            return False
        if name.separator == " ":
            is_last = ends_line or text.startswith(" -", end)
            return is_last and not lookalikes.is_ordinary_name(name.text)
        in_braces = self._before.rfind("{") > self._before.rfind("}")
        return (ends_line and self._starts_line) or (in_braces and text.startswith(("}", ","), end))

    def _is_code(self, value: str, end: int, ends_line: bool) -> bool:
        bare = value.rstrip(",;:)]}")
        is_random = lookalikes.looks_random(bare)
        if _SUBSTITUTION.match(self._text, self._start):
            return True
        if self._is_environment and self._starts_line and not self._is_amid_code():
            return value.endswith(",") or _CALL.match(value) is not None
        if not any(map(str.isalnum, value)):
            return True
        if _TYPE_OR_ATTRIBUTE.fullmatch(bare) or self._name.text.startswith(("self.", "this.")):
            return True
        if _START_OF_CODE.match(value):  # so does a password such as `k9(Zq!x`
            return not (is_random and ends_line) or _MARK_OF_CODE.search(value) is not None
        is_argument = bare != value or self._text.startswith((",", ")"), end)
        is_field = self._is_tight and not ends_line and self._text[end] in " \"'"
        if is_field or (self._is_environment and not is_argument):
            return False
        if not _VARIABLE.fullmatch(bare):
            return not is_random and self._is_amid_code()
        if "." in bare and is_secret_name(bare):  # as in `user.password`
            return True
        if is_secret_name(bare) or not bare.isalnum():
            return is_argument or self._is_amid_code()
        return (bare.isalpha() or not is_random) and self._is_amid_code()


def end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    """Where a match from this position ends, or the position itself if there is none."""
    match = pattern.match(text, start)
    return match.end() if match else start
