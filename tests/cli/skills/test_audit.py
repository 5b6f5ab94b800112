"""The audit's advice, and the order in which it spends. The engine and the store's query are real."""

import dataclasses

import apsw
import msgspec
import pytest

from actors.store import reports
from cli.budget import Budget
from cli.engine import machine_load
from cli.measuring.session import Session
from cli.planning.targets import choose_targets
from cli.skills.audit import Library, Model, shelved
from cli.skills.audit_report import audit_of, audit_page
from cli.skills.efficacy import efficacy
from cli.skills.measuring import take_turns
from cli.subjects.skill_folder import find_skill_folders
from cli.verdicts.gates.simulation import coins
from cli.verdicts.plan import Options
from protocol.config import load_config
from protocol.messages.efficacy import Group, Stratum, Sums
from protocol.messages.reports import GetLifts
from protocol.records import with_run
from tests.bench.audit import share_retired
from tests.support.fake_client import FakeClient


class Client(FakeClient):
    async def ask(self, request, on_progress=None):
        return self.lifts(request) if isinstance(request, GetLifts) else await super().ask(request, on_progress)

    def lifts(self, request):
        db = apsw.Connection(":memory:")
        db.execute("CREATE TABLE suite_runs (id INTEGER PRIMARY KEY, suite_run_id, kind, record, report, plan)")
        db.execute("CREATE TABLE trials (suite_run_id, started_at)")
        for key, saved in self.suite_runs.items():
            texts = [msgspec.json.encode(each).decode() for each in (saved.suite_run, saved.skill_report)]
            db.execute("INSERT INTO suite_runs VALUES (NULL, ?, 'skill', ?, ?, ?)", (key, *texts, saved.plan.decode()))
        db.executemany(
            "INSERT INTO trials VALUES (?, ?)", [(t.suite_run_id, t.started_at) for t in self.trials.values()]
        )
        return reports._lifts(request, db)


class Team:
    """The agent acts on a skill's name. With `is_able` it needs no skill."""

    def __init__(self, world):
        self.world, self.client, self.is_able = world, Client(self._answer), False
        self.client.seconds = 0

    def _answer(self, request):
        trial = request.trial
        loads = trial.arm == "with" and not trial.skill.startswith("unread")
        self.loaded = (trial.skill_id,) * loads
        return "right" if self.is_able or loads or not trial.skill.startswith("helps") else "wrong"

    def library(self, models=(), strata=()):
        skills = list(map(shelved, find_skill_folders([self.world.repo])))
        return Library(skills, models, self.client.lifts(GetLifts(tuple(s.row.skill for s in skills))), strata)

    def rows(self, **facts):
        return {row.skill: row for row in self.library(**facts).rows}

    async def measure(self, cap=20, tell=None):
        config, session = load_config(self.world.config_file), Session(self.client, Budget(cap))
        choices = choose_targets(config, (), (), None)
        turns = await take_turns(session, config, Options(), self.library(), choices, tell)
        assert session.budget.spent_usd <= cap + 1e-9
        return {turn.skill: turn for turn in turns}


@pytest.fixture
def team(world, monkeypatch):
    world.agent()
    for name, value in (
        ("HARNESS_CONFIG", world.config_file),
        ("HARNESS_STATE_DIR", world.state),
        ("PATH", world.temp),
    ):
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(machine_load, "is_busy", lambda: False)
    made = Team(world)
    monkeypatch.setattr(
        "tests.support.fake_client.with_run",
        lambda trial, run: with_run(trial, msgspec.structs.replace(run, skills_loaded=made.loaded)),
    )
    made.loaded = ()
    return made


def runs_of(model, at, loaded, absent, skill="repo/helps"):
    """Of 200 on each side, so many succeeded."""

    def group(runs, good):
        return Group(runs=runs, outcomes={"success": Sums(n=runs, total=good, squares=good)})

    sides = {"everyone": group(400, loaded + absent), "loaded": {skill: group(200, loaded)}, "shown": {}}
    return Stratum(harness="claude", trigger="manual", model=model, mean_started_at=at, **sides)


async def test_each_skill_gets_one_advice_and_nothing_settled_is_paid_for_again(team, world):
    world.skill("helps-long", body="Step after step. " * 1500)
    for name in ("helps", "helps-long", "useless", "unread"):
        world.case(skill=name)
    world.skill("caseless")
    world.case(skill="broken", promt="?")
    assert {row.advice for name, row in team.rows().items() if name != "broken"} == {"unknown"}

    turns = await team.measure()

    assert {name: row.advice for name, row in team.rows().items()} == {
        **{"helps": "keep", "helps-long": "trim", "useless": "retire"},
        **{"unread": "fix", "broken": "fix", "caseless": "unknown"},
    }
    assert (turns["broken"].verdict, team.client.started[0].skill) == ("error", "helps-long")
    paid = len(team.client.started)
    await team.measure()
    assert len(team.client.started) == paid


async def test_retire_needs_the_present_version_and_every_present_model(team, world):
    world.case(skill="useless")
    await team.measure()
    mine, other = Model("jsonl", None), Model("jsonl", "next")
    assert team.rows(models=[mine])["useless"].advice == "retire"
    assert team.rows(models=[mine, other])["useless"].advice == "unknown"
    assert team.rows(strata=[runs_of("another", 1, 100, 100)])["useless"].advice == "unknown"
    world.skill("useless", body="Edited.")
    assert team.rows()["useless"].reason == "it has changed since it was measured"


async def test_a_cap_too_small_for_one_verdict_still_gets_there(team, world):
    for name in ("helps-a", "helps-b"):
        world.case(skill=name)
    nights = [await team.measure(0.06) for _ in range(4)]
    assert [turn.verdict for turn in nights[0].values()] == ["waiting", "waiting"]
    assert [row.advice for row in team.rows().values()] == ["keep", "keep"]
    assert (len(team.client.suite_runs), len(team.client.started)) == (2, 20)


async def test_the_schedule_measures_settled_skills_again_and_a_new_model_is_news(team, world):
    for name in ("helps", "helps-too"):
        world.case(skill=name)
    await team.measure()
    team.is_able, team.client.served_model, told = True, "model-2", []
    world.case(skill="helps-too", name="two")
    await team.measure(tell=lambda turn: None, cap=0.04)
    assert team.rows()["helps"].reason == "it has not been measured on the present model"

    await team.measure(tell=told.append)

    row = team.rows()["helps"]
    assert (row.advice, row.fell) == ("retire", "its lift fell from +1.00 on model-1 to +0.00 on model-2")
    assert {turn.skill for turn in told} == {"helps", "helps-too"}
    lines = audit_page(audit_of([row], 0, ()), 0).summary.sections[0].lines
    assert "Fell on a new model: helps." in lines and "To retire: helps." in lines


async def test_trials_that_two_results_share_count_once(team, world):
    world.case(skill="helps")
    await team.measure()
    library = team.library()
    (first,) = library.stored
    again = msgspec.structs.replace(first, result=msgspec.structs.replace(first.result, reused=10))
    (row,) = dataclasses.replace(library, stored=[again, first]).rows
    assert (row.lifts[0].evals, row.lifts[0].trials) == (1, 5)


def test_a_gain_on_the_old_model_does_not_hide_a_loss_on_the_new(team, world):
    world.skill("helps")
    world.skill("idle")
    strata = [runs_of("new", 2, 50, 124, "helps"), runs_of("old", 1, 182, 100, "helps")]
    (found,) = efficacy(strata)
    assert found.comparisons[0].difference == pytest.approx(-0.37)
    rows = team.rows(strata=strata)
    assert "from +41% on old to -37% on new" in rows["helps"].reason
    assert (rows["helps"].loaded, rows["idle"].loaded, rows["idle"].advice) == (400, 0, "unknown")
    assert efficacy([runs_of("new", 2, 178, 100), runs_of("old", 1, 182, 100)])[0].fell is None


@pytest.mark.slow
def test_a_skill_that_is_worth_keeping_is_seldom_retired():
    assert share_retired(coins([0.6] * 8, [0.75] * 8, checks=5), 100)[0] <= 0.03
