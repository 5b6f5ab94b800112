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


def test_the_nearest_come_first_and_a_broken_one_is_no_obstacle(world, tried):
    for number in range(6):
        world.case(skill=f"vague-{number}", prompt="Check the report.")
    world.case(skill="broken", prompt="Balance the ledger.", nonsense=1)
    world.commit()
    world.skill("books", "Balances ledgers for a report")
    assert list(tried()) == ["ledger", *(f"vague-{number}" for number in range(6))]


def test_the_skill_whose_subject_it_shares_is_tried_however_many_share_a_word(world, tried):
    for topic in "cli context database design grpc lint naming safety testing".split():
        for number in range(3):
            world.skill(f"go-{topic}", f"Go {topic}")
            world.case(skill=f"go-{topic}", name=f"c{number}", prompt=f"Write Go {topic} code, handling any error.")
    world.skill("go-wrapping", "Error handling in Go: wrapping errors, and sentinel errors")
    world.case(skill="go-wrapping", prompt="Return what went wrong to the caller.")
    world.commit()
    world.skill("go-errors", "Use for Go error handling.")
    assert next(iter(tried())) == "go-wrapping"


def test_among_very_many_skills_the_nearest_is_still_found_by_its_prompt(world, tried, monkeypatch):
    monkeypatch.setattr("cli.subjects.collisions.MAX_SUITES", 2)
    world.case(skill="zoo", prompt="Feed the penguins.")
    world.commit()
    world.skill("birds", "Penguin care")
    assert tried() == {"zoo": ["birds"]}


async def test_a_neighbour_that_keeps_its_prompts_is_cleared_by_trigger_trials(world, tried, autojump_clock):
    world.skill("books", "Balance the books")
    options, asked = Options(paths=(str(world.repo),), changed_since="main"), []
    client = FakeClient(lambda request: asked.append(request) or "wrong")
    report = await evaluated(skill_eval(load_config(world.config_file), options), client)
    assert report.verdict == "pass"
    assert [(each.prompt, each.until_loaded, each.ends_at_any_load) for each in asked] == [
        ("Balance the ledger.", True, True)
    ] * 2
    assert report.reason.startswith("ledger was tried because books could take its prompts")


@pytest.mark.parametrize(("does_harm", "verdict"), [(True, "fail"), (False, "pass")])
async def test_only_a_case_whose_prompt_was_taken_runs_whole(world, tried, autojump_clock, does_harm, verdict):
    world.case(skill="ledger", name="kept", prompt="Balance the ledger again.")
    world.commit()
    world.skill("books", "Balance the books")

    def agent(request):
        if request.trial.arm == "base" or "again" in request.prompt:
            return "right"
        return (
            {"outcome": "success", "skills_loaded": ("repo/books",)} if does_harm or request.until_loaded else "right"
        )

    options, client = Options(paths=(str(world.repo),), changed_since="main"), FakeClient(agent)
    client.cost_usd = 0.44
    report = await evaluated(skill_eval(load_config(world.config_file), options), client)
    assert report.verdict == verdict
    assert {trial.case for trial in client.started} == {"kept (trigger)", "one (trigger)", "one"}
    assert report.reason.startswith("books collides with ledger") == does_harm


async def test_a_neighbours_own_faults_do_not_hold_up_the_change(world, tried, autojump_clock):
    world.skill("books", "Balance the books")
    options = Options(paths=(str(world.repo),), changed_since="main", min_recall=0.9)
    hidden = {"outcome": "turn_cap", "skill_listed": False, "why_unlisted": "it has `disable-model-invocation`"}
    client = FakeClient(lambda request: hidden)
    report = await evaluated(skill_eval(load_config(world.config_file), options), client)
    assert report.verdict == "pass"
