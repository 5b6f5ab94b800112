"""The skill that teaches an agent to use Harness."""

import re
import shlex
import shutil
from pathlib import Path

from tests.support.world import write_files

SKILL = Path(__file__).parents[2] / "skills" / "measure-skills"
CASE = 'prompt = "Which port?"\n[[grader]]\ntype = "final_regex"\npattern = "right"\n'
FRONT = "---\nname: my-skill\ndescription: The ports of the widget. Use when asked for a port.\n---\n"


def test_it_passes_lint_and_its_own_cases_are_sound(world):
    shutil.copytree(SKILL, world.repo / SKILL.name)
    world.run("skills", "lint", SKILL.name, code=0)
    assert "write-a-case (and its solution passes)" in world.run("eval", "check", SKILL.name, code=0).stdout


def test_each_command_in_it_runs(world):
    files = {"my-skill/SKILL.md": f"{FRONT}Say right.", "old/my-skill/SKILL.md": f"{FRONT}Say wrong."}
    write_files(world.repo, files | {"held-out/port/case.toml": CASE})
    world.agent(
        """
        import glob
        texts = [open(path).read() for path in glob.glob(os.path.expanduser("~/.agents/skills/my-skill/SKILL.md"))]
        finish("right" if "Say right" in "".join(texts) else "wrong")
        """
    )
    commands = re.findall(r"(?m)^harness (.*)", (SKILL / "SKILL.md").read_text())
    assert len(commands) == 11
    for command in commands:
        said = world.run(*shlex.split(command.replace("--agent claude-code", "--target mine")), code=0).stdout
        assert "compare" not in command or "better" in said
        if command.startswith("init"):
            (world.repo / "my-skill" / "evals" / "case-1" / "case.toml").write_text(CASE)
