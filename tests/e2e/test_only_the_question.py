"""Nothing is paid for that the question does not need."""

import pytest

from tests.support.model_server import Call
from tests.support.real_agents import add_target
from tests.support.world import write_files

LOADED = {"type": "skill_loaded"}


def test_a_verdict_on_chosen_cases_says_so(world):
    for name in ("one", "two", "three"):
        world.case(name=name)
    world.case(skill="other", name="four")
    world.shell_agent('[ -e "$HOME/.agents/skills/guide" ] && finish right || finish wrong')
    assert "did you mean `three`?" in world.run("eval", "run", "--case", "thre", code=2).stderr
    report = world.json("eval", "run", "--case", "one", "--case", "three", code=0)
    (result,) = report["results"]
    assert ([case["case"] for case in result["cases"]], result["cases_left_out"]) == (["one", "three"], 1)
    assert "only 2 of its 3 cases: one, three" in report["reason"]
    assert [each["skill"] for each in report["not_measured"]] == ["other"]


def test_chosen_trigger_cases_do_not_pass_when_the_skill_is_never_loaded(world):
    world.case(name="work")
    world.case(LOADED, name="wanted", prompt="Load it.")
    world.case(LOADED | {"expect": False}, name="unwanted", prompt="Something else.")
    world.shell_agent("finish wrong")
    chosen = ("eval", "run", "--case", "wanted", "--case", "unwanted", "--trials", "3", "--fixed")
    said = " ".join(world.run(*chosen, code=1).stdout.split())
    assert said.startswith("FAIL") and "loaded in 0 of 3 trials meant for it" in said
    assert "today: fail on chosen cases" in " ".join(world.run(*chosen, "--fresh", code=1).stdout.split())


def test_a_new_version_or_licence_alone_is_not_measured(world):
    edits = {
        "bumped": ("version: 1.0", "version: 1.1\nlicense: MIT"),
        "moved": ("version: 1.0", "metadata:\n  version: '2'"),
        "broken": ("version: 1.0", "version: [2"),
        "described": ("version: 1.0", "version: 1.1\nallowed-tools: Read"),
        "quoted": ("  version: old", "  version: new"),
        "body": ("version: 1 of", "version: 2 of"),
    }

    def text(slug):
        front = f"name: {slug}\nversion: 1.0\ndescription: {slug}\nnotes: |\n  version: old"
        return f"---\n{front}\n---\nversion: 1 of {slug}\n"

    for slug in edits:
        world.case(skill=slug)
        write_files(world.repo / "skills" / slug, {"SKILL.md": text(slug)})
    world.agent()
    base = world.commit()
    for slug, edit in edits.items():
        write_files(world.repo / "skills" / slug, {"SKILL.md": text(slug).replace(*edit)})
    found = world.json("eval", "run", "--changed-since", base, "--dry-run", "--max-cost-usd", 3, code=0)
    assert {each["skill"] for each in found["results"]} == {"broken", "described", "quoted", "body"}
    assert {each["skill"] for each in found["not_measured"] if "licence" in each["reason"]} == {"bumped", "moved"}
    runs, usd = found["runs"], found["cost_usd"]
    assert runs["least"] == sum(each["min_runs"] for each in found["results"]) <= runs["likely"] < runs["most"]
    assert 0 < usd["least"] < usd["likely"] < usd["most"]
    assert "no priced trial" in found["cost_assumption"] and "unlikely to be enough" in found["warning"]


@pytest.mark.parametrize(("delivery", "load"), [("project", "load()"), ("search", "mcp('get_skill', id='repo/guide')")])
def test_a_trigger_trial_ends_once_the_skill_is_loaded(world, delivery, load):
    world.case(LOADED, name="wanted", prompt="Load it.")
    world.case(LOADED | {"expect": False}, name="unwanted", prompt="Something else.")
    work = "emit('turn', cost_usd=0.01); time.sleep(120)"
    world.agent(f"if 'Load' in prompt: {load}; {work}\nfinish('done')")
    trials = world.evaluate("--delivery", delivery, trials=1)["trials"]
    seen = {trial["case"]: (trial["outcome"], trial["skill_loaded"], trial["graders"][0]["passed"]) for trial in trials}
    assert seen == {"wanted": ("completed", True, True), "unwanted": ("completed", False, True)}
    assert max(trial["wall_seconds"] for trial in trials) < 100


def test_real_claude_code_does_not_go_on_with_the_task(world, serve, real_program):
    real_program("claude")
    model = serve(lambda seen: Call("shell", {"command": "true"}) if seen.step else Call("skill", {"name": "guide"}))
    add_target(world, "claude-code", model.url)
    world.skill(body="Turn the brass widget twice to the left.\n\nThen oil its hinge with a feather, very sparingly.")
    world.case(LOADED)
    (trial,) = world.evaluate(trials=1)["trials"]
    assert (trial["outcome"], trial["skill_loaded"]) == ("completed", True)
    assert trial["turns"] <= 2
