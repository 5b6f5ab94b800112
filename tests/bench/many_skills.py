"""The CPU time of the commands that every pull request runs, in a repository of 400 skills."""

import json
import random
import resource

from tests.bench.figure import Figure
from tests.support.world import empty_world

SKILLS, CASES, TARGET_SECONDS = 400, 5, 2


def add_skills(world):
    """Each has 8 KB of text, two references and an evals.json."""
    draw = random.Random(1)
    words = ["".join(draw.choices("abcdefghiklmnoprstu", k=7)) for _ in range(5000)]

    def prose(lines):
        return "\n".join(" ".join(draw.choices(words, k=10)) + "." for _ in range(lines))

    for number in range(SKILLS):
        cases = [{"id": n, "prompt": prose(3), "assertions": [prose(1) for _ in range(3)]} for n in range(CASES)]
        files = {"references/a.md": prose(50), "references/b.md": prose(50)}
        files["evals/evals.json"] = json.dumps({"skill_name": f"skill-{number}", "evals": cases})
        world.skill(f"skill-{number}", " ".join(prose(3).split()), prose(100), files)


def cpu_seconds(world, *arguments):
    """The least of three. It counts git and a private daemon too."""

    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def once():
        before = used()
        world.run(*arguments, code=0)
        return used() - before

    return min(once() for _ in range(3))


def run(options):
    with empty_world() as world:
        add_skills(world)
        world.agent()
        world.configure(model_api={"base_url": "http://127.0.0.1:9/v1", "chat_model": "judge"})  # It is never asked.
        world.commit()
        edited, dry_run = world.repo / "skills/skill-7/SKILL.md", "eval run --changed-since main --dry-run --private"
        text = edited.read_text()
        for what, change, command in (
            ("skills lint", text, "skills lint"),
            ("--changed-since --dry-run, with one body edited", text + "One more step.\n", dry_run),
            ("the same, with one description edited", text.replace("description: ", "description: New "), dry_run),
        ):
            edited.write_text(change)
            seconds = cpu_seconds(world, *command.split())
            yield Figure(what, f"{seconds:.1f} s of CPU", f"{TARGET_SECONDS} s", seconds <= TARGET_SECONDS)
