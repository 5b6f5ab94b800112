"""/metrics on a store of 100,000 trials: 250 skills, 20 nights, 10 trials an arm. And the daemon at rest."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import httpx

from actors.store import commit, projections
from actors.store.database import open_database
from actors.store.disk_reserve import DiskReserve
from protocol.config import Config
from protocol.system import locations
from tests.bench.figure import Figure
from tests.support.daemon_parts import life_of_a_trial, reported, result
from tests.support.service import Samples, Service
from tests.support.world import World

SKILLS, NIGHTS, TRIALS = 250, 20, 10
REST_SECONDS = 20


def run(options):
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder))
        world.state.mkdir()
        bare = _fill(Path(folder, "bare.db"), nights=1, watched=False)
        counted = _fill(world.state / locations.STORE, NIGHTS, watched=True)
        yield Figure("store CPU a trial, with its totals", f"{counted:.2f} ms", beside=f"{bare:.2f} ms without")
        world.configure(eval={"schedule": "0 0 29 2 *"})
        with Service(world) as service, httpx.Client(timeout=60, trust_env=False) as client:
            url, seconds = service.url, []
            for _ in range(21):
                began = time.perf_counter()
                text = client.get(url).raise_for_status().text
                seconds.append(time.perf_counter() - began)
            series = Samples(text)
            assert series("skill_eval_trials_total") == SKILLS * NIGHTS * TRIALS * 2
            median = statistics.median(seconds[1:])
            yield Figure("first scrape after a start", f"{seconds[0] * 1000:.0f} ms")
            yield Figure("scrape, median of 20", f"{median * 1000:.0f} ms", beside=f"{len(series.all):,} series")
            before = _cpu_seconds(service.process.pid)
            time.sleep(REST_SECONDS)
            share = (_cpu_seconds(service.process.pid) - before) / REST_SECONDS
            yield Figure("a service at rest, share of a core", f"{share:.2%}", "<= 0.5%", share <= 0.005)
            mib = (
                int(Path(f"/proc/{service.process.pid}/statm").read_text().split()[1])
                * os.sysconf("SC_PAGESIZE")
                / 2**20
            )
            yield Figure("its memory after those scrapes", f"{mib:.0f} MiB", "<= 120 MiB", mib <= 120)


def _fill(path, nights, *, watched):
    """Through the store's own handlers. Gives the milliseconds of CPU for each trial."""
    db, config, seconds = open_database(path), Config(), 0.0
    reserve = DiskReserve(path.parent)
    projections.watch(db)
    if not watched:
        for (trigger,) in db.execute("SELECT name FROM temp.sqlite_schema WHERE type = 'trigger'").fetchall():
            db.execute(f"DROP TRIGGER {trigger}")
    skills = [f"skill-{number}" for number in range(SKILLS)]
    for night in map(str, range(nights)):
        lives = [life_of_a_trial(night, skill, arm) for skill in skills for arm in ("with", "without") * TRIALS]
        report = reported(*(result(8, 3, trials=TRIALS, skill=skill) for skill in skills), suite_run_id=night)
        began = time.process_time()
        done = commit(
            db, [reported(suite_run_id=night), *(save for life in lives for save in life), report], config, reserve
        )
        seconds += time.process_time() - began
        assert not any(each.reply for each in done)
    db.close()
    return seconds * 1000 / (SKILLS * nights * TRIALS * 2)


def _cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
