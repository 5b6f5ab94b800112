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
    model = serve(lambda seen: [*(Call("shell", {"command": step}) for step in steps), "Done."][seen.step])
    real_program("claude")
    world.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
    world.case(name="draft-sound", prompt="My own case.")
    evals = world.repo / "skills" / "guide" / "evals"

    said = world.run("init", "skills/guide", "--draft", "--agent", "claude-code", code=0).stdout
    assert "Cost: $0." in said

    assert sorted(path.name for path in evals.iterdir()) == ["draft-sound", "draft-triggers.json", "draft2-sound"]
    assert "My own case." in (evals / "draft-sound" / "case.toml").read_text()
    assert (evals / "draft2-sound" / "case.toml").read_text().startswith("# DRAFT")
    assert [path.name for path in (evals / "draft2-sound" / "scaffold").iterdir()] == ["widget"]
    for reason in ("idle: it passes on the untouched", "names: it names the skill", "broken: broken/", "open: it asks"):
        assert f"REJECTED  {reason}" in said
    assert "The steps of guide" in model.seen[-1].text
    assert "My own case" not in model.seen[-1].text
    assert "3 cases checked, 0 flagged" in world.run("eval", "check", "skills/guide", code=0).stdout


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
