"""The spellings of a folder under `within`."""

import os
import random

import pytest

from adapters.client.test_on_a_client import connected, runs
from mcpguard._conditions.links import Links
from policies import DENIED, INVALID, OK, code, guarded
from support import needs_mcp2

SHARE = r"\\host\share"

# The folder; other spellings, which neither verb lets through; and paths that lie elsewhere.
SPELLINGS = [
    (
        "/srv/privé",
        ["/srv/prive\u0301/a", "/SRV/PRIVÉ", "/srv/pri\u200cvé", "/srv./privé ", "/srv/PRIV~1/a"],
        ["/srv/prive", "/srv/privé2", "/srv", "/tmp/PRIV~1", "/srv/public/PRIV~1", "/srv/a.txt~1"],
    ),
    ("/srv/prive\u0301", ["/srv/privé"], ["/srv/prive"]),
    (
        r"C:\Keys",
        [
            *(r"C:\Keys.\a", r"C:\Keys . \a", r"C:\KEYS~1\a", r"C:\KE12AB~1", r"C:\x\.. \Keys"),
            *(r"C:\Keys::$INDEX_ALLOCATION\a", r"C:\Keys:$I30:$INDEX_ALLOCATION\a", r"C:\Keys:s"),
            *(r"\\?\C:\Keys\a", r"\\.\C:\Keys", "//?/C:/Keys", r"\??\C:\Keys", r"\Keys", "/Keys"),
            *(r"\\localhost\C$\Keys", r"\\?\Volume{1}\Keys", r"C:\Keys\.. \x", "C:Keys"),
        ],
        [r"C:\Keys2", r"D:\Keys", r"C:\Other\KEYS~1", r"C:\Other\a:s"],
    ),
    (r"C:\PROGRA~1\Keys", [r"C:\Program Files\Keys\a"], [r"C:\Program Files\Other"]),
    (
        SHARE + r"\keys",
        [
            *(r"\\host.\share\keys.", r"\\host.example\share\keys", r"\\host\D$\x\keys"),
            *(r"\\?\UNC\host\share\keys", "//host/share/keys", r"Z:\keys", r"\\host\..\share"),
        ],
        [SHARE, r"\\host\other\keys", SHARE + r"\keys\..\x"],
    ),
]


@needs_mcp2
@pytest.mark.parametrize(("folder", "spellings", "elsewhere"), SPELLINGS)
async def test_another_spelling_passes_neither_verb(folder, spellings, elsewhere):
    paths = [folder, *spellings, *elsewhere]
    for verb, expected in ("deny_if", elsewhere), ("require", [folder]):
        async with connected(guarded(verb, "args.a", "within", folder)) as client:
            assert [path for path in paths if await runs(client, a=path)] == expected


@needs_mcp2
async def test_a_share_is_a_folder():
    inside = [SHARE, r"\\HOST\Share/a", SHARE + r"\..\..\a"]
    outside = [SHARE + "2", r"\\host", r"\\other\share"]
    async with connected(guarded("require", "args.a", "within", SHARE)) as client:
        assert [path for path in inside + outside if await runs(client, a=path)] == inside


@needs_mcp2
async def test_folders_of_several_kinds_open_no_way_round_each_other():
    guard = guarded("deny_if", "args.a", "within", ["/srv/x", r"C:\Keys", SHARE])
    refused = ["/Keys/a", r"C:\srv\x", "//host/share/a", "//?/C:/Keys", r"\\host\other"]
    elsewhere = ["/srv/y", r"C:\Other"]
    async with connected(guard) as client:
        assert [path for path in refused + elsewhere if await runs(client, a=path)] == elsewhere


async def test_spellings_count_on_the_side_of_the_tool_too(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "PRIVE\u0301")
    guard = guarded("deny_if", "args.a", "within", tmp_path / "privé")
    for path, expected in ("PRIVE\u0301/a", DENIED), ("link/a", DENIED), ("prive/a", OK):
        assert await code(guard, {"a": f"{tmp_path}/{path}"}) == expected


async def test_a_path_whose_links_cannot_be_followed_is_refused(tmp_path, monkeypatch):
    (tmp_path / "loop").symlink_to("loop")
    monkeypatch.chdir(tmp_path)
    for _ in range(20):  # a short path to a folder whose real path is too long to ask about
        os.mkdir("d" * 250)
        os.symlink("d" * 250, "s")
        os.chdir("s")
    os.symlink("/", "out")
    guard = guarded("require", "args.a", "within", tmp_path)
    for path in "loop/a", "s/" * 20 + "out/" + "../" * 10 + "etc":
        assert await code(guard, {"a": f"{tmp_path}/{path}"}) == INVALID


async def test_nothing_is_asked_about_what_lies_below_a_missing_name(tmp_path, monkeypatch):
    asked, readlink = [], os.readlink
    monkeypatch.setattr(os, "readlink", lambda path: asked.append(path) or readlink(path))
    guard = guarded("require", "args.a", "within", tmp_path)
    assert await code(guard, {"a": str(tmp_path) + "/a" * 1900}) == OK
    assert 0 < len(asked) < 50


def test_links_are_followed_as_the_standard_library_follows_them(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/file").touch()
    for link, target in {"down": "a/b", "a/up": "..", "a/b/abs": tmp_path, "gone": "no/x"}.items():
        (tmp_path / link).symlink_to(target)
    names, chance = ["a", "b", "file", "down", "up", "abs", "gone", "..", ".", ""], random.Random(0)
    for _ in range(2000):
        path = "/".join([str(tmp_path), *chance.choices(names, k=chance.randint(0, 7))])
        assert os.path.realpath(path) in Links().readings(path), path
