"""`eval compare` and `--sections`, from the words on the command line to the report, on a client in memory."""

import json
from collections import Counter

import pytest
import trio

from actors.relay.exposure import exposure_for
from cli.engine.events import Progress
from cli.measuring.evaluation import skill_eval
from cli.subjects.sections import parts_of
from cli.verdicts.plan import Options
from protocol.config import load_config
from protocol.errors import InputError
from tests.support.contests import play
from tests.support.fake_client import FakeClient, evaluated
from tests.support.world import write_files


class Reader(FakeClient):
    """Its agent is right if a skill that it has says `answer`, unless one says `lie`."""

    def __init__(self):
        super().__init__(self.answer)
        self.uploads, self.given, self.seconds = {}, {}, 0

    def offer(self, upload):
        self.uploads[upload.key] = upload
        return upload.key

    def answer(self, request):
        skills = request.treatment.skills(self.uploads)
        self.given[request.trial.arm] = {skill.slug: skill.files["SKILL.md"].data.decode() for skill in skills}
        text = " ".join(skill.body for skill in skills)
        return "right" if "answer" in text and "lie" not in text else "wrong"


@pytest.fixture
def run(world, monkeypatch):
    world.skill(body="The answer.")
    world.case()
    world.agent()
    monkeypatch.setenv("HARNESS_CONFIG", str(world.config_file))
    monkeypatch.setenv("HARNESS_STATE_DIR", str(world.state))

    async def run(client, *words, compare=True, resume=None, on_event=lambda event: None, interrupt=None, **options):
        paths = tuple(word if word == "none" else str(world.repo / word) for word in words)
        options = Options(paths=paths, labels=words if compare else (), **options)
        planning = skill_eval(load_config(world.config_file), options, resume)
        return await evaluated(planning, client, on_event, interrupt)

    return run


def draft(world, name, body):
    write_files(world.repo / name, {"SKILL.md": f"---\nname: guide\ndescription: A draft\n---\n{body}\n"})
    return name


def verdicts(report):
    return {each.tested: each.verdict for each in report.comparisons}


async def test_the_control_is_paid_for_once_and_a_decided_candidate_no_more(world, run):
    client = Reader()
    words = ("skills/guide", "none", draft(world, "same", "Also the answer."), draft(world, "false", "A lie."))
    report = await run(client, *words, concurrency=1)

    assert (report.verdict, verdicts(report)) == ("done", {"none": "worse", "same": "same", "false": "worse"})
    runs = Counter(trial.arm for trial in client.started)
    assert runs["none"] == runs["false"] < runs["same"] == runs["skills/guide"]
    assert len({(trial.arm, trial.trial) for trial in client.started}) == len(client.started)
    assert report.cost_usd == pytest.approx(0.01 * len(client.started))
    assert sum(result.runs for result in report.results) == len(client.started)
    assert [result.verdict for result in report.results] == ["fail"] * 3
    assert [each.delta_ci[1] < 0 for each in report.comparisons] == [True, False, True]


async def test_the_same_comparison_is_answered_from_the_store(world, run):
    client, words = Reader(), ("skills/guide", "none", draft(world, "same", "Also the answer."))
    first, again = await run(client, *words), await run(client, *words)
    assert (again.comparisons, again.cost_usd) == (first.comparisons, 0)


async def test_every_arm_has_the_same_siblings_and_no_other_candidate(world, run):
    world.skill("sibling")
    world.skill("rival", body="Another way.")
    world.commit()
    world.skill(body="A lie.")
    world.skill("newer")
    client = Reader()
    report = await run(client, "skills/guide", "skills/guide@main", "skills/rival", "none", trials=8, fixed=True)
    assert verdicts(report)["skills/guide@main"] == "better"
    assert {arm: set(skills) ^ {"sibling", "newer"} for arm, skills in client.given.items()} == {
        "skills/guide": {"guide"},
        "skills/guide@main": {"guide"},
        "skills/rival": {"rival"},
        "none": set(),
    }
    await run(client, "none", "skills/guide", alone=True, trials=1, fixed=True)
    assert (client.given["none"], set(client.given["skills/guide"])) == ({}, {"guide"})


async def test_only_the_chosen_cases_are_compared(world, run):
    world.case(name="two")
    await run(client := Reader(), "none", "skills/guide", case=("two",))
    assert {trial.case for trial in client.started} == {"two"}


async def test_the_relay_would_see_an_instruction_file_that_reached_the_wrong_arm_or_none(world, run):
    rule = "Always end your answer with the word zanzibar."
    world.configure(eval_target={"chat": {"adapter": "chat", "model": "m", "base_url": "http://127.0.0.1:9/v1"}})
    write_files(world.repo, {"AGENTS.md": rule})
    client, requests = Reader(), {}
    client.agent = lambda request: requests.setdefault(request.trial.arm, request) and "right"
    await run(client, "AGENTS.md", compare=False, targets=("chat",), cases=str(world.repo / "skills/guide"))
    arms = {arm: exposure_for(request, client.uploads) for arm, request in requests.items()}
    arms["with"].look_in(b'{"messages": []}', is_aside=False)
    arms["without"].look_in(json.dumps({"system": rule}).encode(), is_aside=False)
    assert (arms["with"].was_listed, arms["with"].was_loaded(by_trace=True)) == (False, False)
    assert arms["without"].saw_foreign


async def test_an_unchanged_candidate_is_the_same_at_no_cost(world, run):
    world.commit()
    report = await run(client := Reader(), "skills/guide@HEAD", "skills/guide")
    assert (report.verdict, verdicts(report), client.started) == ("done", {"skills/guide": "same"}, [])


async def test_two_arms_that_always_fail_are_not_called_the_same(world, run):
    report = await run(Reader(), "none", draft(world, "false", "A lie."), cases=str(world.repo / "skills/guide"))
    assert verdicts(report) == {"false": "inconclusive"}


async def test_an_interrupted_comparison_keeps_what_is_decided_and_resumes(world, run):
    client, interrupt = Reader(), trio.Event()

    def stop(event):
        if isinstance(event, Progress) and event.done == 20:
            interrupt.set()

    words = ("skills/guide", "none", draft(world, "same", "Also the answer."))
    first = await run(client, *words, interrupt=interrupt, on_event=stop)
    assert (first.verdict, verdicts(first)) == ("partial", {"none": "worse", "same": "inconclusive"})
    assert verdicts(await run(client, resume=first.suite_run_id)) == {"none": "worse", "same": "same"}
    scored = [(trial.arm, trial.trial) for trial in client.trials.values() if trial.score is not None]
    assert len(scored) == len(set(scored))


async def test_the_winners_trials_cannot_pass_it_through_the_gate(run):
    client = Reader()
    assert verdicts(await run(client, "none", "skills/guide")) == {"skills/guide": "better"}
    assert (await run(client, "skills/guide", compare=False)).results[0].reused == 0


async def test_the_error_rate_is_shared_by_every_target_too(world, run):
    alone = await run(Reader(), "none", "skills/guide")
    for name in "abcd":
        world.agent(name=name)
    assert (await run(Reader(), "none", "skills/guide")).comparisons[0].trials > alone.comparisons[0].trials


async def test_sections_finds_the_one_that_carries_the_lift(world, run):
    world.skill(body="# Guide\n\n## Filler\n" + "Words. " * 40 + "\n## Facts\n### Deep\nThe answer.\n## End\nBye.")
    report = await run(client := Reader(), "skills/guide", sections=True)
    found = {each.section: (each.verdict, each.section_tokens) for each in report.comparisons}
    assert found == {"Filler": ("same", 73), "Facts": ("worse", 8), "End": ("same", 3)}
    assert client.given["without Filler"]["guide"].endswith(
        "---\n# Guide\n\n## Facts\n### Deep\nThe answer.\n## End\nBye.\n"
    )
    assert all(0 < each.possible_loss <= 1 for each in report.comparisons)
    assert report.reason == "1 worse, 2 with no large loss seen"
    chosen = await run(Reader(), "skills/guide", sections=True, section=("deep",))
    assert verdicts(chosen) == {"without Deep": "worse"}
    assert [move.direction for move in chosen.comparisons[0].moved] == ["fell"]
    with pytest.raises(InputError, match="did you mean `filler`"):
        await run(Reader(), "skills/guide", sections=True, section=("Filer",))


@pytest.mark.parametrize(("has_work", "verdict"), [(False, "better"), (True, "same")])
async def test_descriptions_are_compared_on_a_trigger_set(world, run, has_work, verdict):
    queries = json.dumps({"should_trigger": ["Mend it", "Fix it"], "should_not_trigger": ["Sing"]})
    files = {"evals/triggers.json": queries}
    for slug in ("vague", "clear"):
        world.skill(slug, description=slug, body="The answer.", files=files)
    if has_work:
        world.case(skill="vague")
    client = Reader()

    def agent(request):
        is_loaded = request.trial.skill == "clear" and "Sing" not in request.prompt
        return {"outcome": "success", "skills_loaded": (request.trial.skill_id,) * is_loaded, "tool_calls": 1}

    client.agent = lambda request: "right" if "widget" in request.prompt else agent(request)
    (compared,) = (await run(client, "skills/vague", "skills/clear", alone=True)).comparisons
    assert (compared.verdict, compared.trigger.recall, compared.control_trigger.recall) == (verdict, 1, 0)


async def test_an_instruction_files_section_takes_its_imports_with_it(world, run):
    world.configure(eval_target={"chat": {"adapter": "chat", "model": "m", "base_url": "http://127.0.0.1:9/v1"}})
    write_files(
        world.repo, {"CLAUDE.md": "## Style\r\nBe kind.\r\n## Facts\r\n@facts.md\r\n", "facts.md": "The answer."}
    )
    client = Reader()
    client.agent = lambda request: "right" if "answer" in request.treatment.instructions else "wrong"
    report = await run(client, "CLAUDE.md", sections=True, targets=("chat",), cases=str(world.repo / "skills/guide"))
    assert verdicts(report) == {"without Style": "same", "without Facts": "worse"}


@pytest.mark.parametrize(
    ("body", "titles"),
    [
        ("Intro\n## A\na\n## A\nb", ["(opening)", "A", "A (2)"]),
        ("# T\n## Steps\n### One\n1\n### Two\n2", ["One", "Two"]),
        ("# T\nWhy\n## A\n```\n# no heading\n```", ["T", "A"]),
        ("Persona\n# T\nWhy\n## A\na\n## B\nb", ["(opening)", "T", "A", "B"]),
        ("# T\nAll in one", []),
    ],
)
def test_where_a_body_is_cut(body, titles):
    assert [part.title for part in parts_of(body)] == titles


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        (("none", "skills/gone"), {}, "skills/gone: no such file or folder"),
        (("none", "skills"), {}, "is not a skill's folder"),
        (("none", "skills/guide@nowhere"), {}, "'nowhere' names no commit"),
        (("none", "skills/guide@--help"), {}, "names no commit"),
        (("none", "later@main"), {}, "main has no later"),
        (("none", "later"), {}, "Name a suite with --cases"),
        (("skills/guide", "skills/guide"), {}, "named twice"),
        (("skills/guide",), {"sections": True}, "fewer than two sections"),
    ],
)
async def test_what_cannot_be_compared_is_refused(world, run, words, options, message):
    world.commit()
    draft(world, "later", "Words.")
    with pytest.raises(InputError, match=message):
        await run(Reader(), *words, **options)


def test_five_useless_candidates_seldom_give_a_winner_and_a_good_one_is_found():
    """tests/bench/compare.py has the precise figures."""
    useless = [play((0.2, 0.3, 0.4, 0.5), [0] * 5, seed)[0] for seed in range(60)]
    assert sum(any(each.verdict == "better" for each in found) for found in useless) <= 3
    good = [play((0.2, 0.3, 0.4, 0.5), [0.4, 0], seed)[0][0] for seed in range(20)]
    assert sum(each.verdict == "better" and each.delta_ci[0] > 0 for each in good) >= 19
