"""`init --draft`, with real Claude Code and a scripted model."""

import json
import shlex
from pathlib import Path

import pytest

from cli.cases.drafts import names_skill
from protocol.skills import Skill
from tests.support.model_server import Call

KEY = "dummy-author-key-0123456789"
GRADER = '\n[[grader]]\ntype = "command"\nrun = ["sh", "check.sh"]\n'


def case(name, prompt, check="grep -q mended widget"):
    files = {"case.toml": f'prompt = "{prompt}"{GRADER}', "checks/check.sh": check}
    files |= {"scaffold/widget": "stuck", "solution/widget": "mended"}
    return {f"cases/{name}/{path}": text for path, text in files.items()}


def test_a_sound_draft_is_kept_and_the_others_are_rejected(world, serve, real_program):
    files = case("sound", "Mend the widget.") | case("idle", "Mend it.", "true") | case("names", "Use the guide skill.")
    files |= {"cases/broken/case.toml": "prompt = ", "cases/open/case.toml": f'prompt = "x"\nnetwork = "host"{GRADER}'}
    files["cases/triggers.json"] = json.dumps([{"query": "My widget sticks.", "should_trigger": True}])
    write = (f"mkdir -p {Path(path).parent}; printf %s {shlex.quote(text)} > {path}" for path, text in files.items())
    steps = ["cat skill/SKILL.md; ls skill", "; ".join([*write, "ln -s /etc/passwd cases/sound/scaffold/link"])]
    writing = [*(Call("shell", {"command": step}) for step in steps), "Done."]
    model = serve(lambda seen: writing[seen.step] if "test cases" in seen.text else "I cannot.")
    real_program("claude")
    world.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
    world.case(name="draft-sound", prompt="My own case.")
    evals = world.repo / "skills" / "guide" / "evals"

    said = world.run("init", "skills/guide", "--draft", "--agent", "claude-code", code=0).stdout
    assert "Cost: $0." in said

    assert sorted(path.name for path in evals.glob("d*")) == ["draft-sound", "draft-triggers.json", "draft2-sound"]
    assert "names the skill" in (evals / "_set-aside" / "draft-names.reason.txt").read_text()
    assert (evals / "_set-aside" / "draft-broken" / "case.toml").read_text().endswith("prompt = ")
    assert "My own case." in (evals / "draft-sound" / "case.toml").read_text()
    assert (evals / "draft2-sound" / "case.toml").read_text().startswith("# DRAFT")
    assert [path.name for path in (evals / "draft2-sound" / "scaffold").iterdir()] == ["widget"]
    for reason in ("idle: it passes on the untouched", "names: it names the skill", "broken: broken/", "open: it asks"):
        assert f"REJECTED  {reason}" in said
    assert "The steps of guide" in model.seen[2].text
    assert "My own case" not in model.seen[2].text
    checked = world.run("eval", "check", "skills/guide", code=0).stdout
    assert "3 cases checked, 0 flagged" in checked and "Not " not in checked


def author(world, files, usd=0.01):
    """It writes these files, and as a trial it mends an easy widget by itself and a hard one with the skill."""
    world.skill()
    world.agent(f"""
        if "test cases" in prompt:
            for path, text in {files!r}.items():
                os.makedirs(os.path.dirname(path), exist_ok=True)
                open(path, "w").write(text)
            finish("Done.")
        else:
            if "easy" in prompt or (has_skill and load()):
                open("widget", "w").write("mended")
            finish("Done.", cost={usd})
    """)
    return world.repo / "skills" / "guide" / "evals"


def test_drafts_that_pass_unaided_are_set_aside_and_the_rest_reach_a_verdict(world):
    files = case("easy-1", "An easy one.") | case("easy-2", "Also easy.") | {"cases/half/scaffold/widget": "stuck"}
    evals = author(world, files | case("hard-1", "Mend it.") | case("hard-2", "Mend this."))
    said = world.run("init", "skills/guide", "--draft", code=0).stdout
    assert "$0.0400 to try them" in said
    assert sorted(path.name for path in evals.glob("d*")) == ["draft-easy-1", "draft-hard-1", "draft-hard-2"]
    assert {path.name: path.read_text()[:27] for path in evals.glob("_set-aside/*.txt")} == {
        "draft-easy-2.reason.txt": "the agent passed it unaided",
        "draft-half.reason.txt": "it has no case.toml\n",
    }
    (result,) = world.json("eval", "run", code=0)["results"]
    assert result["reused"] == 0
    notes = " ".join(result["notes"])
    assert "Selected cases: 2 of 3" in notes and "without the skill: draft-easy-1" in notes and "Not run" not in notes


def test_the_tries_stop_at_three_dollars_and_untried_drafts_stay(world):
    evals = author(world, {k: v for n in range(5) for k, v in case(f"c{n}", "Mend it.").items()}, usd=1.4)
    world.configure(eval={"concurrency": 1})
    said = world.run("init", "skills/guide", "--draft", code=0).stdout
    assert "$2.80 to try them" in said and said.count("not tried") == 3
    assert sorted("selected" in path.read_text() for path in evals.glob("*/case.toml")) == [False] * 3 + [True] * 2


def test_a_draft_that_needs_a_package_gets_a_setup(world, real_program):
    real_program("npm")
    files = case("packaged", "Mend it.", "test -e node_modules/gears && grep -q mended widget")
    files["cases/packaged/scaffold/package.json"] = '{"dependencies": {"gears": "file:gears"}}'
    files["cases/packaged/scaffold/gears/package.json"] = '{"name": "gears", "version": "1.0.0"}'
    evals = author(world, files)
    assert "its solution passes" in world.run("init", "skills/guide", "--draft", code=0).stdout
    assert "npm install" in (evals / "draft-packaged" / "case.toml").read_text()


@pytest.mark.parametrize(
    ("slug", "text", "expected"),
    [
        ("pdf", "Merge these PDF files into out/pdf.", False),
        ("pdf", "Use the `pdf` skill.", True),
        ("pdf", "/pdf merge these", True),
        ("money-rounding", "Follow Money-Rounding here.", True),
        ("money-rounding", "The money rounding is off.", False),
    ],
)
def test_naming_a_skill_is_not_naming_its_subject(slug, text, expected):
    assert names_skill(text, Skill(repo="r", slug=slug, name=slug, description="", text="", body="")) == expected
