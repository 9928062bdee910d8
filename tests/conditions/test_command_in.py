"""The `command_in` operator. The lines that reach a shell can find only stub programs."""

import random
import shlex
import shutil
import subprocess

import pytest

from mcpguard import Guard, PolicyError
from mcpguard._conditions.commands import _commands_in
from policies import INVALID, OK, code, guarded

LISTED = ["git *", "head *", "make test", "say 'two words'"]
CONDITION = {"path": "args.a", "op": "command_in", "value": LISTED}


async def verdict(command, listed=LISTED):
    return await code(guarded("require", "args.a", "command_in", listed), {"a": command})


@pytest.mark.parametrize(
    "command",
    [
        *("git", "git log | head -5", 'git commit -m "a; b"', "  make \t test ", "'make' te\"st\""),
        *("git a&&make test||head;git b", 'say "two words"', "git diff HEAD~1 HEAD^ --x=a:b,c"),
        *("git add café", "git commit -m 'a\n$(b) \\ `c` !d'", 'git commit -m "it\'s done!"'),
        *(["git"], ["git", "log", "-5"], ["make", "test"]),
    ],
)
async def test_listed_commands_run(command):
    assert await verdict(command) == OK


@pytest.mark.parametrize(
    "command",
    [
        *("git log && touch x", "git log $(touch x)", "git log\ngit log", "git log\\", "gitx"),
        *("A=1 git log", "git log > x", "git <x", "git 2>&1", "git &", "git & git", "git |& git"),
        *("git $A", 'git "$A"', 'git "`x`"', "git `x`", 'git "a\\"', "git $'a'", "git a\\ b"),
        *("git *", "git ?", "git [a]", "git {a,b}", "git ~", "git a=~", "git a=b:~", "git #"),
        *("(git)", "! git", 'git "!!"', "git 'a", 'git "a', "git;", ";git", "git;;git", "git &&"),
        *("", " ", "''", "make", "make test x", "'make test'", "say two words", "GIT", "./git"),
        *("git\n", "git a\rb", "git '\0'", "git '\x15'", "git a\u00a0b", "git a\u2028b"),
        *([], ["git log"], ["git", "a b"], ["git", ";", "git"], ["git", "'a'"], ["git", ""]),
        *(["git", "$A"], ["git", "a\n"], ["git", "~"], ["git", 5], ["make"], ["say", "two words"]),
        *(5, True, None, {"git": "log"}, '["git"]'),
    ],
)
async def test_anything_else_is_refused(command):
    assert await verdict(command) == INVALID


@pytest.mark.parametrize(
    "listed",
    [
        *([], [5], [["ls"]], [""], ["*"], [" *"], ["''"], ["git * log"], ["git*"], ["cat *.md"]),
        *(["ls; pwd"], ["ls; *"], ["ls $HOME"], ["A=1 ls"], ["time *"], ["if *"], ["ls 'a *"]),
    ],
)
def test_an_entry_must_be_one_plain_command(listed):
    with pytest.raises(PolicyError, match="command_in"):
        guarded("require", "args.a", "command_in", listed)


def test_the_call_cannot_bring_its_own_list():
    with pytest.raises(PolicyError, match="value_from"):
        Guard().tools("t").require("args.a", "command_in", value_from="args.b")


def in_section(key, entry):
    return {"sections": [{key: [CONDITION], "tools": {"t": entry}}]}


def load(body, **options):
    return Guard.from_dict({"version": "1", "default": "deny", **body}, **options)


@pytest.mark.parametrize(
    "body",
    [
        {"tools": {"t": {"deny_if": [{"conditions": [CONDITION]}]}}},
        {"all_tools": {"approval": {"conditions": [CONDITION]}}},
        in_section("when", {"action": "deny"}),
        in_section("when", {"approval": True}),
        in_section("when", {"action": "allow", "rate_limit": "1/day"}),
        in_section("unless", {"action": "allow"}),
    ],
)
def test_a_file_in_which_it_restricts_does_not_load(body):
    with pytest.raises(PolicyError, match="lists what is permitted"):
        load(body)


@pytest.mark.parametrize(
    "write",
    [
        lambda guard, *terms: guard.tools("t").deny_if(*terms),
        lambda guard, *terms: guard.when(*terms).tools("t").deny(),
        lambda guard, *terms: guard.unless(*terms).tools("t").allow(),
        lambda guard, *terms: guard.deny_if(*terms)(lambda a: None),
    ],
)
def test_code_in_which_it_restricts_raises_at_once(write):
    with pytest.raises(PolicyError, match="lists what is permitted"):
        write(Guard(default="deny"), "args.a", "command_in", LISTED)


@pytest.mark.parametrize(
    ("body", "otherwise"),
    [
        (in_section("when", {"action": "allow"}), "denied"),
        ({"tools": {"t": {}}, **in_section("unless", {"approval": True})}, "approval_unavailable"),
    ],
)
async def test_a_section_can_permit_with_it(body, otherwise):
    calls = [{"a": "git log"}, {"a": "touch x"}, {"a": "git log > x"}, {}]
    codes = [(await load(body).authorize("t", arguments)).code for arguments in calls]
    assert codes == ["allowed", *[otherwise] * 3]


@pytest.mark.parametrize("piece", ["a", "a ", "''", '"a"', "a~", ";git ", "'\"", '"! ', " "])
async def test_a_long_line_does_not_stall_it(piece):
    """A reader that took quadratic time would not finish."""
    assert await verdict("git " + piece * 60_000 + "$") == INVALID


# Generated lines, in real shells.

STUB = """#!/bin/sh
printf '%s\\0' "${0##*/}" "$@" > "$CALLS/$$"
exit STATUS
"""
ENTRIES = ["yes_ *", "no_ *", "only a 'b c'"]
BARE = [*"ab1-=:,./@%+^é", "HEAD~1", "A=1", "x=a:b", "if", "time", "other"]
SPECIAL = [*" \t\n;|&<>()$`\\\"'*?[]{}~#!\r\x01\x7f\u00a0", "$A", "$(other)", "{a,b}", "&&", "2>x"]


def written_word(rng):
    """A word as it is typed, in bare and quoted pieces."""
    pieces = []
    for quote in rng.choices(["", "", "'", '"'], k=rng.randint(1, 3)):
        special = rng.random() < (0.6 if quote else 0.08)
        text = "".join(rng.choices(BARE + SPECIAL if special else BARE, k=rng.randint(0, 3)))
        pieces.append(quote + text + quote)
    return "".join(pieces)


def generated_line(rng):
    line = ""
    for _ in range(rng.randint(1, 3)):
        start = rng.choice(["yes_", "'yes_'", "no_", 'n"o"_', "only a 'b c'", "other", "A=1 yes_"])
        words = [written_word(rng) for _ in range(rng.randint(0, 3))]
        # Each of these joins lets the next command run, so that all of them are seen.
        join = rng.choice([";", "|", "||" if start.startswith("n") else "&&"])
        line += " ".join([start, *words]) + rng.choice(["", " ", "\t"]) + join
    return line.removesuffix(join)


@pytest.mark.parametrize("shell", [["sh"], ["bash"], ["bash", "--posix"]], ids=" ".join)
async def test_a_shell_runs_the_words_that_were_judged_and_does_nothing_else(shell, tmp_path):
    if (program := shutil.which(shell[0])) is None:
        pytest.skip(f"needs {shell[0]}")
    stubs, calls, work = (tmp_path / name for name in ("stubs", "calls", "work"))
    for folder in stubs, calls, work:
        folder.mkdir()
    for name, status in {"yes_": "0", "no_": "1", "only": "0", "other": "0"}.items():
        (stubs / name).write_text(STUB.replace("STATUS", status))
        (stubs / name).chmod(0o700)
    (work / "a").write_text("for a glob to find, and a redirection to replace")
    environment = {"PATH": stubs, "CALLS": calls, "HOME": work, "A": "set", "LC_ALL": "C.UTF-8"}

    guard, rng = guarded("require", "args.a", "command_in", ENTRIES), random.Random(shell[-1])
    lines = [generated_line(rng) for _ in range(600)]
    admitted = [line for line in lines if await code(guard, {"a": line}) == OK]
    assert 80 < len(admitted) < 400
    for line in admitted:
        command = [program, *shell[1:], "-c", line]
        done = subprocess.run(command, cwd=work, env=environment, input=b"", capture_output=True)
        ran = [tuple(call.read_bytes().decode().split("\0")[:-1]) for call in calls.iterdir()]
        assert sorted(ran) == sorted(_commands_in(line)), line
        assert all(w[0] in ("yes_", "no_") or shlex.join(w) == ENTRIES[2] for w in ran), line
        assert (done.stdout, done.stderr) == (b"", b""), line
        assert [(file.name, file.stat().st_size) for file in work.iterdir()] == [("a", 48)], line
        for call in list(calls.iterdir()):
            call.unlink()
