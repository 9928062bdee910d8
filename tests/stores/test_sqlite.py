"""What is particular to a SQLite file: real processes, and files that cannot be used."""

import asyncio
import contextlib
import multiprocessing
import os
import random
import resource
import sqlite3
import stat
import tempfile
import time

import pytest
import trio

from mcpguard import Guard

YES, NO, DOWN = "allowed", "rate_limited", "storage_unavailable"
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def guard_at(url, quota=2, **options):
    guard = Guard(**{"storage": url, "storage_timeout": 30, **options})
    guard.tools("reboot").quota(quota, "day")
    return guard


def calls(guard, number, **options):
    """Their codes, one call after another. The guard is left open."""

    async def make():
        return [(await guard.authorize("reboot", **options)).code for _ in range(number)]

    return asyncio.run(make())


def closing_calls(url, number, **options):
    guard = guard_at(url, **options)
    try:
        return calls(guard, number)
    finally:
        asyncio.run(guard.aclose())


def in_children(number, work):
    """What `work` returns in each of so many processes, which start it at the same moment."""
    gate, results = FORK.Barrier(number), FORK.Queue()

    def main():
        gate.wait()
        results.put(work())

    children = [FORK.Process(target=main) for _ in range(number)]
    for child in children:
        child.start()
    try:
        return [results.get(timeout=60) for _ in children]
    finally:
        for child in children:
            child.kill()
            child.join()


def connect(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


@pytest.mark.parametrize("attempt", range(3))
def test_eight_processes_on_a_new_file_admit_exactly_the_quota(sqlite_url, attempt):
    results = in_children(8, lambda: calls(guard_at(sqlite_url, 30), 20))
    codes = [code for result in results for code in result]
    assert (codes.count(YES), codes.count(NO)) == (30, 130)


def test_counts_outlive_a_process_that_is_killed(sqlite_url):
    def work():
        work.guard = guard_at(sqlite_url)
        return calls(work.guard, 2)

    assert in_children(1, work) == [[YES, YES]]
    assert closing_calls(sqlite_url, 1) == [NO]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_a_kill_at_any_moment_loses_no_charge_and_leaves_a_sound_file(
    sqlite_url, sqlite_file, seed
):
    rng, ran, quota = random.Random(seed), FORK.RawArray("q", 8), 10**9

    async def work(place):
        guard = guard_at(sqlite_url, quota)
        while await guard.authorize("reboot"):
            ran[place] += 1

    async def spent():
        async with guard_at(sqlite_url, quota) as guard:
            return quota - (await guard.usage("reboot"))[0].remaining

    workers = []
    for place in range(8):
        workers.append(FORK.Process(target=lambda place=place: asyncio.run(work(place))))
        workers[-1].start()
        if place < seed:  # perhaps while it makes the file
            time.sleep(rng.uniform(0, 0.01))
            workers[-1].kill()
    for worker in workers:
        time.sleep(rng.uniform(0, 0.08))
        worker.kill()
        worker.join()
    assert {worker.exitcode for worker in workers} == {-9}
    assert sum(ran) <= asyncio.run(spent()) <= sum(ran) + 8
    with connect(sqlite_file) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_guard_that_has_counted_can_be_forked_and_then_closed(sqlite_url):
    guard, turn = guard_at(sqlite_url, 4), FORK.Barrier(2)
    assert calls(guard, 1) == [YES]

    def child():
        for _ in range(2):
            calls(guard, 1)
            turn.wait(30)
            turn.wait(30)

    worker = FORK.Process(target=child)
    worker.start()
    for _ in range(2):
        turn.wait(30)
        asyncio.run(guard.aclose())  # the last to close would fold in the log and delete it
        turn.wait(30)
    worker.join()
    assert closing_calls(sqlite_url, 2, quota=4) == [YES, NO]


def test_it_waits_for_a_lock_under_trio_while_other_tasks_run(sqlite_url, sqlite_file):
    codes = []

    async def call(guard):
        codes.append((await guard.authorize("reboot")).code)

    async def main():
        async with guard_at(sqlite_url) as guard, trio.open_nursery() as nursery:
            await call(guard)
            with connect(sqlite_file) as other:
                other.execute("BEGIN IMMEDIATE")
                for _ in range(3):
                    nursery.start_soon(call, guard)
                await trio.sleep(0.05)
                assert codes == [YES]

    trio.run(main)
    assert codes == [YES, YES, NO, NO]


@pytest.mark.parametrize(("mode", "code"), [("deny", DOWN), ("allow", YES), ("local", YES)])
async def test_a_lock_that_is_held_too_long_is_an_outage(
    sqlite_url, sqlite_file, codes, clock, logged, mode, code
):
    options = {"storage_timeout": 0.1, "on_storage_error": mode, "clock": clock}
    async with guard_at(sqlite_url, **options) as guard:
        assert await codes(guard, 1) == [YES]
        with connect(sqlite_file) as other:
            other.execute("BEGIN IMMEDIATE")
            assert await codes(guard, 2) == [code] * 2
        clock.advance(1)
        assert await codes(guard, 2) == [YES, NO]
    assert "locked" in logged("storage_unavailable")[0]["cause"]
    assert len(logged("storage_recovered")) == 1


async def test_a_lock_that_is_only_in_demand_is_no_outage(sqlite_url, sqlite_file, logged):
    async with guard_at(sqlite_url, storage_timeout=0.1, on_storage_error="allow") as guard:
        assert await guard.authorize("reboot")
        with connect(sqlite_file) as other:
            other.execute("BEGIN IMMEDIATE")
            call = asyncio.create_task(guard.authorize("reboot"))
            while not call.done():
                other.execute("UPDATE states SET due = due + 1")
                other.execute("COMMIT")
                other.execute("BEGIN IMMEDIATE")
                await asyncio.sleep(0)
    assert call.result().code == DOWN
    assert not logged("storage_unavailable")


def text(path):
    path.write_text("version: 1\n" * 100)


def one_byte(path):
    path.write_text("\n")


def foreign(path):
    with connect(path) as connection:
        connection.execute("CREATE TABLE notes (text)")


def foreign_with_a_log(path):
    def work():
        work.connection = sqlite3.connect(path, isolation_level=None)
        work.connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")

    in_children(1, work)


def newer(path):
    closing_calls(f"sqlite:///{path}", 1)
    with connect(path) as connection:
        connection.execute("PRAGMA user_version = 2")


def overwritten(path):
    closing_calls(f"sqlite:///{path}", 1)
    whole = path.read_bytes()
    path.write_bytes(whole[:-4096] + b"\xff" * 4096)


def cut_short(path):
    closing_calls(f"sqlite:///{path}", 1)
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (text, "not a database"),
        (one_byte, "another program's"),
        (foreign, "another program's"),
        (foreign_with_a_log, "another program's"),
        (newer, "format 2"),
        (overwritten, "damaged"),
        (cut_short, "damaged"),
        (os.mkdir, "not a file"),
        (os.mkfifo, "not a file"),
    ],
)
def test_a_file_that_is_not_ours_to_write_is_an_outage_and_stays_as_it_is(
    sqlite_url, sqlite_file, logged, prepare, cause
):
    def folder():
        return {p.name: p.is_file() and p.read_bytes() for p in sqlite_file.parent.iterdir()}

    prepare(sqlite_file)
    before = folder()
    assert closing_calls(sqlite_url, 2) == [DOWN] * 2
    (report,) = logged("storage_unavailable")
    assert (cause in report["cause"], report["file"]) == (True, str(sqlite_file))
    assert folder() == before


def test_a_file_that_becomes_newer_or_has_a_damaged_count_is_an_outage(
    sqlite_url, sqlite_file, clock, logged
):
    guard = guard_at(sqlite_url, clock=clock)
    assert calls(guard, 1) == [YES]
    for change in "PRAGMA user_version = 2", "PRAGMA user_version = 1; UPDATE states SET state = 7":
        with connect(sqlite_file) as connection:
            connection.executescript(change)
        clock.advance(60)
        assert calls(guard, 1) == [DOWN]
    first, second = logged("storage_unavailable")
    assert ("format 2" in first["cause"], "damaged" in second["cause"]) == (True, True)


def test_a_missing_folder_is_an_outage_until_it_is_there(tmp_path, clock, logged):
    guard = guard_at(f"sqlite:///{tmp_path}/state/counts.db", clock=clock)
    assert calls(guard, 1) == [DOWN]
    assert "folder does not exist" in logged("storage_unavailable")[0]["cause"]
    (tmp_path / "state").mkdir()
    clock.advance(1)
    assert calls(guard, 1) == [YES]
    asyncio.run(guard.aclose())


def test_a_read_only_file_is_an_outage(logged):
    def work():
        if os.getuid() == 0:  # root may write to anything, so be an ordinary user
            os.setuid(65534)
        with tempfile.TemporaryDirectory() as folder:
            url = f"sqlite:///{folder}/counts.db"
            closing_calls(url, 1)
            os.chmod(f"{folder}/counts.db", 0o400)
            return closing_calls(url, 1), logged("storage_unavailable")[0]["cause"]

    closing_calls("memory://", 1)  # so that the child has nothing left to import
    assert in_children(1, work) == [([DOWN], "DatabaseError: the file is read-only")]


def test_a_file_that_cannot_grow_is_an_outage_and_forgets_nothing(sqlite_url, logged):
    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        return calls(guard_at(sqlite_url, 500), 500), logged("storage_unavailable")[0]["cause"]

    ((codes, cause),) = in_children(1, work)
    assert set(codes) == {YES, DOWN}
    assert "disk" in cause
    assert closing_calls(sqlite_url, 500, quota=500).count(YES) == codes.count(DOWN)


@pytest.mark.parametrize(
    ("uri", "name"),
    [
        ("sqlite:///counts.db", "work/counts.db"),
        (" SQLite:///./my counts%20#é.db\n", "work/my counts%20#é.db"),
        ("sqlite:///~/counts.db", "counts.db"),
    ],
)
def test_a_uri_names_a_file_that_only_its_owner_can_read(tmp_path, monkeypatch, uri, name):
    (tmp_path / "work").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path / "work")
    guard = guard_at(uri)
    monkeypatch.chdir("/")
    assert calls(guard, 1) == [YES]
    for suffix in "", "-wal", "-shm":
        assert stat.S_IMODE((tmp_path / f"{name}{suffix}").stat().st_mode) == 0o600
    asyncio.run(guard.aclose())
    assert closing_calls(f"sqlite:///{tmp_path / name}", 2) == [YES, NO]


@pytest.mark.parametrize("rest", ["x.db", "//", "///", "//x.db", "///:memory:", "///x?mode=ro"])
def test_a_uri_that_names_no_file_says_how_to_write_one(rest):
    with pytest.raises(ValueError, match=r"sqlite:///counts\.db"):
        Guard(storage=f"sqlite:{rest}")


def test_names_and_shadows_count_apart_and_the_guards_clock_moves_nothing(sqlite_url, clock):
    for options in {}, {"name": "other"}, {"shadow": True}:
        assert closing_calls(sqlite_url, 3, clock=clock, **options) == [YES, YES, NO]
    clock.advance(10**6)
    assert closing_calls(sqlite_url, 1, clock=clock) == [NO]


@pytest.mark.parametrize("limit", [lambda t: t.quota(2, 60), lambda t: t.rate_limit("2/minute")])
async def test_a_clock_that_goes_back_gives_no_tokens(
    sqlite_url, sqlite_clock, make_guard, codes, limit
):
    guard = make_guard(sqlite_url)
    limit(guard.tools("reboot"))
    assert await codes(guard, 2) == [YES, YES]
    for jump in -3_600, 3_600:
        sqlite_clock.advance(jump)
        assert await codes(guard, 1) == [NO]


async def test_the_file_stops_growing_under_steady_traffic(sqlite_url, sqlite_file, sqlite_clock):
    sizes = []
    for period in range(4):
        async with Guard(storage=sqlite_url) as guard:
            guard.tools("reboot").quota(2, "minute")
            for number in range(1_500):
                sqlite_clock.advance(0.125)
                assert await guard.authorize("reboot", caller=f"{period}-{number}")
        sizes.append(sqlite_file.stat().st_size)
    assert sizes[3] <= sizes[1] * 1.2


async def test_the_log_is_copied_into_the_file_only_under_the_write_lock(
    sqlite_url, sqlite_file, monkeypatch
):
    """Or a commit could restart it meanwhile, which SQLite up to 3.51.2 can fail to notice."""
    real, locked, contents = sqlite3.connect, [], []

    def note(statement):
        if "wal_checkpoint" in statement:
            with contextlib.closing(real(sqlite_file, timeout=0)) as rival:
                try:
                    rival.execute("BEGIN IMMEDIATE")
                    locked.append(False)
                except sqlite3.OperationalError:
                    locked.append(True)

    def traced(*args, **options):
        connection = real(*args, **options)
        connection.set_trace_callback(note)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    async with guard_at(sqlite_url) as guard:
        for number in range(1_500):
            assert await guard.authorize("reboot", caller=str(number))
            contents.append((len(locked), sqlite_file.stat().st_size))
            assert os.path.getsize(f"{sqlite_file}-wal") < 5 << 20
    assert len(locked) > 2 and all(locked)
    assert len(set(contents)) == len(locked) + 1  # the file grew at no other time
