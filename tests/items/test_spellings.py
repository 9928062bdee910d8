"""The many spellings of one URI."""

import random
from urllib.parse import unquote, urlsplit
from uuid import UUID

import pytest
from mcp import types

import peers
from items.library import each_side, guard_of, guarded, library
from mcpguard._conditions.facts import Location
from mcpguard._conditions.uris import UriPatterns, example_of
from support import MCP2, needs_mcp2

PERMITS, RESTRICTS, NEITHER, REFUSED = "permits", "restricts", "neither", "refused"
ID = UUID("0b1e6c52-09d4-4f0a-8c3e-00a7d2f1b9e4")


def reading(pattern, uri, location=Location.ELSEWHERE):
    matches = UriPatterns([pattern]).matching(uri, location)
    if matches.fault:
        return REFUSED
    return PERMITS if matches.permitting else RESTRICTS if matches.restricting else NEITHER


@pytest.mark.parametrize(
    ("pattern", "uri", "expected"),
    [
        ("*", "a://b/../\\\n", PERMITS),
        ("docs://*", "docs://a/b?c#d", PERMITS),
        ("docs://*", "docs://a..b/c..?range=a..b", PERMITS),
        ("file:///*.md", "file:///a.md", PERMITS),
        ("file:///*.md", "file:///.env#.md", RESTRICTS),
        ("file:///*.md", "file:///.env?.md", RESTRICTS),
        ("file:///docs/*", "file:///docs/..%2F..%2Fother", REFUSED),
        ("file:///docs/*", "file:///docs/%252e%252e/other", REFUSED),
        ("file:///docs/*", "file:///docs/.. /other", REFUSED),
        ("file:///docs/*", "file:///docs/.../other", REFUSED),
        ("docs://*", "docs://a?path=../b", REFUSED),
        ("docs://*", "docs://a/\uff0e\uff0e/b", REFUSED),
        ("docs://*", "docs://a%5Cb", REFUSED),
        ("docs://*", "docs://a%00", REFUSED),
        ("docs://*", "docs://%2525252525", REFUSED),
        ("docs://*", "docs://" + "a" * 9_000, REFUSED),
        ("docs://a/b", "DOCS://A//./%62/?c#d", RESTRICTS),
        ("docs://a/b", " docs:a/b ", RESTRICTS),
        ("docs://a b", "docs://a+b", RESTRICTS),
        ("docs://a%20b", "docs://a b", RESTRICTS),
        (f"pay://of/{ID}", f"pay://of/{ID.hex}", RESTRICTS),
        (f"pay://of/{ID}", f"pay://of/{ID.urn}", RESTRICTS),
        (f"pay://of/{ID.hex}", f"pay://of/%7B{ID}%7D".upper(), RESTRICTS),
        (f"pay://of/{ID}", f"pay://of/{UUID(int=ID.int + 1)}", NEITHER),
        ("vm://id/105", f"vm://id/{105:032}", RESTRICTS),
        ("docs://a/*", "docs://A/", RESTRICTS),
        ("docs://a/*", "docs://a", NEITHER),
        ("docs://a/b", "docs://a/bc", NEITHER),
        ("https://a.test/b", "https://me@a.test.:443/b", RESTRICTS),
        ("pg://db:5432/pay", "pg://x@db:5432/pay", RESTRICTS),
        ("pg://db:5432/pay", "pg://db.:5432/pay", RESTRICTS),
        ("pg://db:5432/pay", "pg://x@db:5433/pay", NEITHER),
        ("pg://app@db/pay", "pg://app@db:5432/pay", RESTRICTS),
        ("pg://app@db/pay", "pg://app:word@db:5432/pay", RESTRICTS),
        ("pg://app@db/pay", "pg://other@db:5432/pay", NEITHER),
        ("db://rows?a=1&b=2", "db://me@ROWS/?c=3&%62=0x2;a=01#d", RESTRICTS),
        ("db://rows?a=1&b=2", "db://rows?a=1&b=3", NEITHER),
        ("db://rows?a=1", "db://rows?aa=1&a=11", NEITHER),
        ("db://rows?a=1", "db://other?b=2&a=1", NEITHER),
        ("db://rows?a=x%26y", "db://rows?b=2&a=x%26y", RESTRICTS),
        ("db://rows?a=x y", "db://rows?b=2&a=x+y", RESTRICTS),
        ("db://r?ws?a=x*", "db://rows?b=2&a=xy", RESTRICTS),
        ("db://*a=1", "db://rows?a=1&b=2", RESTRICTS),
        ("db://rows;a=1", "db://rows;b=2;a=1?c=3", RESTRICTS),
        ("docs://a#b", "docs://a?c=1#b", RESTRICTS),
        ("docs://a#b", "docs://a#b", PERMITS),
        ("docs://a#b", "docs://a", NEITHER),
        ("ui://app?v=2", "ui://app?v=2", PERMITS),
        ("ui://app?v=2", "ui://app?v=2&debug=1", RESTRICTS),
        ("file:///log?.txt", "file:///log?.txt", RESTRICTS),
        ("vm://1?", "vm://1", NEITHER),
        *(("vm://h/105", f"vm://h/{n}", RESTRICTS) for n in ("0105", "+105", "1.05e2", "0x69")),
        ("vm://h/vm-105.json", "vm://h/vm-01_05.0.json", RESTRICTS),
        ("vm://h/105", "vm://h/1050", NEITHER),
        ("logs://2024-01*", "logs://2024-10", NEITHER),
        ("file:///srv/.env", "file://localhost/srv/.env", RESTRICTS),
        ("file:///srv/.env", "file:/srv/.ENV. ", RESTRICTS),
        ("file:///srv/.env", "file:///srv/.env::$DATA", RESTRICTS),
        ("file:///srv/.env", "file:///srv/ENV~1", RESTRICTS),
        ("file:///srv/.env", "file:///other/ENV~1", NEITHER),
        ("file:///srv/caf\xe9", "file:///srv/cafe%CC%81", RESTRICTS),
    ],
)
def test_what_a_pattern_makes_of_a_uri(pattern, uri, expected):
    assert reading(pattern, uri) == expected


def test_links_are_followed_where_the_server_sees_this_machines_files(tmp_path):
    (real := tmp_path / "real").mkdir()
    (app := tmp_path / "app").symlink_to(real)
    (real / "out").symlink_to(tmp_path / "secret")
    (real / "alias").symlink_to(real / ".env")
    (real / "loop").symlink_to(real / "loop")
    here = Location.THIS_MACHINE
    assert reading(f"file://{app}/*", f"file://{app}/a%20b", here) == PERMITS
    assert reading(f"file://{app}/*", f"file://{app}/alias", here) == PERMITS
    assert reading(f"file://{app}/*", f"file://{app}/out", here) == RESTRICTS
    assert reading(f"file://{app}/*", f"file://{app}/out") == PERMITS
    assert reading(f"file://{app}/*", f"file://{app}/loop", here) == REFUSED
    assert reading(f"file://{app}/a#b", f"file://{app}/a#b", here) == PERMITS
    assert reading(f"file://{app}/out#b", f"file://{app}/out#b", here) == RESTRICTS
    assert reading(f"file://{app}/.env", f"file://{app}/alias", here) == RESTRICTS
    assert reading(f"file://{app}/.env", f"file://{real}/.env", here) == RESTRICTS


@pytest.mark.parametrize(
    ("template", "pattern", "has_one"),
    [
        ("file:///{path}", "file:///srv/*.md", True),
        ("db://{table}/rows{?limit}", "db://users/rows", True),
        ("db://{table}/rows", "db://*/schema", False),
        ("db://{table}", "docs://*", False),
        ("vm://{id}", "vm://1??", True),
        ("db://rows{?table,limit}", "db://rows?limit=5&table=pay", True),
        ("db://rows{?table,limit}", "db://rows?tabel=pay", False),
        ("db://rows{?filters*}", "db://rows?table=pay", True),
        ("db://rows?v=2{&table}", "db://rows?table=pay", True),
        ("docs://guide{#part}", "docs://guide#install", True),
    ],
)
def test_whether_a_template_has_a_uri_that_a_pattern_matches(template, pattern, has_one):
    assert (example_of(template, pattern) is not None) == has_one


@needs_mcp2
@each_side
async def test_other_parameters_do_not_hide_a_denied_one(way, era):
    server = peers.Server("rows")

    @server.resource("db://rows{?table,limit}")
    def rows(table: str = "public", limit: int = 10) -> str:
        return table

    guard = guard_of(resources={"db://*": {}, "db://rows?table=pay": {"action": "deny"}})
    async with guarded(guard, server, way, era) as reader:
        for query in "table=pay&limit=5", "limit=5&table=pay", "table=pay&", "&t%61ble=pay":
            assert await reader.read(f"db://rows?{query}") == "denied"
        assert await reader.read("db://rows?limit=5&table=payments") == "payments"


@each_side
async def test_an_exact_allow_admits_a_uri_with_a_query_or_a_fragment(way, era):
    server, allowed = peers.Server("pages"), {"ui://widget/app.html?v=2", "docs://guide#install"}
    for uri in *allowed, "docs://guide":
        server.resource(uri, name=uri)(lambda: "text")
    guard = guard_of(resources={uri: {} for uri in allowed})
    async with guarded(guard, server, way, era) as reader:
        assert await reader.listed() == allowed
        assert [await reader.read(uri) for uri in allowed] == ["text", "text"]
        assert await reader.read("docs://guide") == "denied"


def respelt(uri, rng):
    """The URI after a few changes of the kinds that some server ignores."""
    for _ in range(rng.randint(1, 3)):
        scheme, slashes, rest = uri.partition("://")
        at, (folder, _, last) = rng.randrange(len(rest)), rest.rpartition("/")
        encoded = "".join(f"%{byte:02x}" for byte in rest[at].encode())
        rest = rng.choice(
            [
                rest[:at] + encoded + rest[at + 1 :],
                rest[:at] + rest[at].swapcase() + rest[at + 1 :],
                folder + rng.choice(["//", "/./", "/x/../", "/x/%2e%2E/", "/x%2F..%2F"]) + last,
                f"{folder}/{rng.choice(['0', '00', '+', '%20', '0_', '%2B'])}{last}",
                rest + rng.choice(["?", "?a=b", "#", "#.md", "/", "/.", "%20", ".0", "%00"]),
                rng.choice(["localhost", "me@", ""]) + rest,
                rest.replace(".env", "alias").replace("105", "\u0661\u0660\u0665"),
            ]
        )
        uri = rng.choice([scheme, scheme, scheme.upper()]) + slashes + rest
    return uri


def file_server():
    """It reads a URI as most file servers do."""

    def content(uri):
        with open(unquote(urlsplit(str(uri)).path).rstrip("/ ")) as file:
            return file.read()

    async def read(context, params):
        contents = [{"uri": params.uri, "text": content(params.uri)}]
        return types.ReadResourceResult.model_validate({"contents": contents})

    if MCP2:
        return peers.LowLevelServer("files", on_read_resource=read)
    server = peers.LowLevelServer("files")

    @server.read_resource()
    async def read_v1(uri):
        from mcp.server.lowlevel.helper_types import ReadResourceContents

        return [ReadResourceContents(content(uri), "text/plain")]

    return server


@pytest.mark.parametrize("way", ["client", "server", *(["fastmcp"] if MCP2 else [])])
@pytest.mark.parametrize("default", ["allow", "deny"])
async def test_no_spelling_of_a_denied_uri_gets_its_content(way, default, tmp_path, caplog):
    caplog.set_level(100)  # the servers log a traceback for each URI that they cannot read
    (tmp_path / "x").mkdir()
    (tmp_path / ".env").write_text("SECRET")
    (tmp_path / "alias").symlink_to(tmp_path / ".env")
    cases = [(lambda: library(way)[0], "vm://host/105", "VM 105")]
    if way != "fastmcp":
        cases.append((file_server, f"file://{tmp_path}/.env", "SECRET"))
    for make, uri, content in cases:
        rng = random.Random(f"{way} {default}")
        spellings = {respelt(uri, rng) for _ in range(150)}
        denying = guard_of(default, resources={"*": {}, uri: {"action": "deny"}})
        working = []
        for guard in guard_of("allow"), denying:
            async with guarded(guard, make(), way, peers.ERAS[0]) as reader:
                working.append([each for each in spellings if await read(reader, each) == content])
        assert len(working[0]) >= 5 and working[1] == []


async def read(reader, uri):
    try:
        return await reader.read(uri)
    except ValueError:  # the client of 1.x will not send it
        return None
