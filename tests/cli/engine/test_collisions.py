"""The merge gate tries the skills whose prompts a changed description could take."""

import pytest

from cli.measuring.evaluation import skill_eval
from cli.subjects.finding import find_subjects
from cli.verdicts.plan import Options
from protocol.config import load_config
from tests.support.fake_client import FakeClient, evaluated

TOPICS = {"audit": "Audit the access logs", "ledger": "Balance the ledger", "garden": "Water the tomatoes"}


@pytest.fixture
def tried(world, monkeypatch):
    for slug, topic in TOPICS.items():
        world.skill(slug, f"Use this when the user wants to {topic.lower()}")
        world.case(skill=slug, prompt=f"{topic}.")
    world.agent()
    world.commit()
    monkeypatch.setenv("HARNESS_CONFIG", str(world.config_file))
    monkeypatch.setenv("HARNESS_STATE_DIR", str(world.state))

    def tried(path=".", **more):
        options = Options(paths=(str(world.repo / path),), changed_since="main", **more)
        subjects = find_subjects(load_config(world.config_file), options).subjects
        return {each.head.name: [rival.partition("/")[2] for rival in each.rivals] for each in subjects}

    return tried


def test_only_a_description_that_comes_near_a_skill_has_it_tried(world, tried):
    world.skill("audit", "Use this when the user wants to audit the access logs", body="Mind the ledger.")
    assert tried() == {"audit": []}
    world.skill("audit", "Use this when the user wants to audit the access logs and firewalls")
    assert tried() == {"audit": []}
    world.skill("audit", "Audits access logs and ledgers")
    assert tried() == tried("skills/audit") == {"audit": [], "ledger": ["audit"]}
    assert tried(alone=True) == {"audit": []}


def test_a_new_skill_with_no_case_and_one_that_claims_everything(world, tried):
    world.skill("books", "Ledger upkeep")
    world.skill("greedy", "Use it for every task")
    assert tried() == {"ledger": ["books", "greedy"], "audit": ["greedy"], "garden": ["greedy"]}


def test_the_few_nearest_are_tried_and_a_broken_one_is_no_obstacle(world, tried):
    for number in range(6):
        world.case(skill=f"vague-{number}", prompt="Check the report.")
    world.case(skill="broken", prompt="Balance the ledger.", nonsense=1)
    world.commit()
    world.skill("books", "Balances ledgers for a report")
    assert list(tried()) == ["ledger", "vague-0", "vague-1"]


async def test_a_neighbour_that_keeps_its_prompts_is_cleared_in_few_runs(world, tried, autojump_clock):
    world.skill("books", "Balance the books")
    options = Options(paths=(str(world.repo),), changed_since="main", concurrency=1)
    client = FakeClient(lambda request: "right" if request.trial.trial % 2 else "wrong")
    report = await evaluated(skill_eval(load_config(world.config_file), options), client)
    assert (report.verdict, len(client.started)) == ("pass", 16)
    assert report.reason.startswith("ledger was tried because books could take its prompts")


async def test_one_whose_trials_load_the_rival_is_not_cleared_so_soon(world, tried, autojump_clock):
    world.skill("books", "Balance the books")
    options = Options(paths=(str(world.repo),), changed_since="main", concurrency=1)
    lost = {"outcome": "turn_cap", "skills_loaded": ("repo/books",)}
    client = FakeClient(lambda request: "right" if request.trial.trial % 2 else lost)
    await evaluated(skill_eval(load_config(world.config_file), options), client)
    assert len(client.started) > 16


async def test_a_neighbours_own_faults_do_not_hold_up_the_change(world, tried, autojump_clock):
    world.skill("books", "Balance the books")
    options = Options(paths=(str(world.repo),), changed_since="main", min_recall=0.9)
    hidden = {"outcome": "turn_cap", "skill_listed": False, "why_unlisted": "it has `disable-model-invocation`"}
    client = FakeClient(lambda request: hidden)
    report = await evaluated(skill_eval(load_config(world.config_file), options), client)
    assert report.verdict == "pass"
