import shutil

import apsw
import pytest
import trio
import trio.lowlevel
from msgspec.structs import replace

from actors.store import commit, database, projections
from actors.store.database import open_database
from actors.store.disk_reserve import RESERVE_BYTES, DiskReserve
from actors.store.runs import SaveRun
from protocol.config import Config
from protocol.errors import DaemonError, HarnessError
from protocol.messages.history import ListRuns
from protocol.records import Detail, Run, Trial
from tests.support.daemon_parts import running

ALL = sorted(database.MIGRATIONS.glob("*.sql"))


def schema(db):
    return sorted(db.execute("SELECT name, sql FROM sqlite_schema"), key=str)


@pytest.fixture
def migrations(tmp_path, monkeypatch):
    folder = tmp_path / "migrations"
    folder.mkdir()
    monkeypatch.setattr(database, "MIGRATIONS", folder)
    return folder


def test_a_store_of_each_earlier_format_is_brought_up_to_date_with_its_rows(tmp_path, migrations):
    for number, migration in enumerate(ALL):
        shutil.copy(migration, migrations)
        db = open_database(tmp_path / f"{number}.db")
        db.execute(
            "INSERT INTO suite_runs (suite_run_id, kind, title, record, plan) VALUES ('s', 'skill', '', '{}', '')"
        )
        db.close()
    newest = open_database(tmp_path / "new.db")
    for number in range(len(ALL)):
        db = open_database(tmp_path / f"{number}.db")
        assert (db.pragma("user_version"), schema(db)) == (len(ALL), schema(newest))
        assert db.execute("SELECT suite_run_id FROM suite_runs").get == "s"


def test_a_migration_that_fails_leaves_no_half_of_itself(tmp_path, migrations):
    (migrations / "001_a.sql").write_text("CREATE TABLE a (x);")
    (migrations / "002_b.sql").write_text("CREATE TABLE b (x); INSERT INTO nowhere VALUES (1);")
    with pytest.raises(DaemonError, match="nowhere"):
        open_database(tmp_path / "h.db")
    db = apsw.Connection(str(tmp_path / "h.db"))
    assert (db.pragma("user_version"), [name for name, _ in schema(db)]) == (1, ["a"])


def make_newer(path):
    db = apsw.Connection(str(path))
    db.pragma("user_version", 999)
    db.close()


DAMAGE = {
    "newer": (make_newer, "newer Harness"),
    "not a database": (lambda path: path.write_bytes(b"notes\n" * 999), "left as it is"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:6000]), "left as it is"),
    "schema overwritten": (
        lambda path: path.write_bytes((data := path.read_bytes())[:100] + b"\xff" * 3996 + data[4096:]),
        "left as it is",
    ),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_newer_or_corrupt_store_is_refused_and_left_as_it_is(tmp_path, name):
    path, (damage, message) = tmp_path / "h.db", DAMAGE[name]
    open_database(path).close()
    damage(path)
    before = path.read_bytes()
    with pytest.raises(DaemonError, match=message):
        open_database(path)
    assert path.read_bytes() == before


def test_a_corrupt_store_stops_the_daemon_with_a_message(world):
    world.state.mkdir()
    (world.state / "harness.db").write_bytes(b"notes\n" * 999)
    assert "harness.db cannot be opened" in world.run("status", code=3).stderr
    assert (world.state / "harness.db").read_bytes() == b"notes\n" * 999


async def test_a_request_that_fails_is_undone_and_the_rest_of_its_batch_is_kept(world):
    labels = dict.fromkeys("repo skill skill_version case case_version arm target adapter".split(), "x")
    orphan = Trial(suite_run_id="unknown", trial=1, run_id="b", **labels)

    async def save(name):
        request = SaveRun(Run(run_id=name, name=name, started_at=1), orphan if name == "b" else None)
        try:
            await context.post.ask(request)
        except HarnessError:
            failed.append(name)

    failed = []
    async with running(world) as (context, _):
        async with trio.open_nursery() as nursery:
            for name in "abc":
                nursery.start_soon(save, name)
        assert (failed, {run.name for run in await context.post.ask(ListRuns(9))}) == (["b"], {"a", "c"})


def test_a_full_disk_spends_the_reserve_on_the_runs_under_way_and_starts_no_other(tmp_path):
    db = open_database(tmp_path / "h.db")
    projections.watch(db)

    class PagesInReserve(DiskReserve):
        def release(self):
            db.pragma("max_page_count", 10_000)
            return super().release()

    def save(*requests):
        return [done.reply for done in commit(db, list(requests), Config(), reserve)]

    reserve, run = PagesInReserve(tmp_path), Run(run_id="a", name="a", started_at=1)
    assert save(SaveRun(run)) == [None]
    assert (tmp_path / "reserve").stat().st_size == RESERVE_BYTES
    db.pragma("max_page_count", db.pragma("page_count"))
    ended = SaveRun(replace(run, outcome="success"), None, Detail(final="x" * 99_999))
    kept, refused = save(ended, SaveRun(replace(run, run_id="b")))
    assert (kept, "is full" in str(refused), (tmp_path / "reserve").exists()) == (None, True, False)
    assert db.execute("SELECT run_id, outcome FROM runs").fetchall() == [("a", "success")]


async def test_requests_outlive_a_restart_of_the_store(world):
    async with running(world) as (context, tree):
        async with trio.open_nursery() as nursery:
            for number in range(300):
                nursery.start_soon(context.post.ask, SaveRun(Run(run_id=str(number), name="n", started_at=1)))
            await trio.lowlevel.checkpoint()
            tree.kill("store-writer")
        assert len(await context.post.ask(ListRuns(999))) == 300
        assert tree.status()[0].restarts == 1


def test_a_judges_votes_are_taken_out_of_the_everyday_runs_of_an_older_store(tmp_path, migrations):
    for migration in ALL[:7]:
        shutil.copy(migration, migrations)
    db = open_database(tmp_path / "old.db")
    for number, key in enumerate(('[null,"eval","haiku"]', '["mine","manual","opus"]')):
        db.execute("INSERT INTO strata VALUES (?, ?)", (number, key))
        columns = "run_id, skill, exposure, stratum, started_at"
        db.execute(f"INSERT INTO exposures ({columns}) VALUES (?, '', 'everyone', ?, 0)", (key, number))
        db.execute("INSERT INTO exposure_sums VALUES ('', 'everyone', ?, 'runs', 1, 1, 1)", (number,))
    db.close()
    for migration in ALL[7:]:
        shutil.copy(migration, migrations)
    db = open_database(tmp_path / "old.db")
    assert list(db.execute("SELECT stratum FROM exposures UNION ALL SELECT stratum FROM exposure_sums")) == [(1,), (1,)]
