"""Pull requests to a public repository's skills, on a real Gitea, under the default cap. It needs --skills.

The cases are the repository's own. The agent and the judge are scripted, and each run costs $0.44.
"""

import json
import shutil
import subprocess
from collections import Counter
from contextlib import closing

from cli.subjects.skill_folder import find_skill_folders
from tests.bench.figure import Figure
from tests.support.gitea import AUTHOR, Gitea
from tests.support.judging import judging
from tests.support.model_server import ModelServer
from tests.support.world import empty_world, write_files

ERRORS, STYLE = "golang-error-handling", "golang-code-style"  # They have 12 and 24 cases.
RULE = "Keep to the house rule."

# It loads the skill that the prompt was written for, and is then right nine times in ten.
AGENT = """
import random
skills = os.path.expanduser("~/.agents/skills")
owner, place = OWNERS[prompt.strip()[-200:]]
chosen = "go-errors" if owner == ERRORS and os.path.exists(f"{skills}/go-errors") else owner
text = ""
if os.path.exists(path := f"{skills}/{chosen}/SKILL.md"):
    emit("tool_call", tool="read", path=path)
    text = open(path).read()
is_able = chosen == owner and text and not (place == 0 and "Skip the first." in text)
if "../golang-lint/references/house.md" in text:
    is_able = is_able and RULE in open(f"{skills}/golang-lint/references/house.md").read()
if "../../shared/index.md" in text:
    is_able = is_able and RULE in open(f"{skills}/../shared/house.md").read()
finish("WELL-DONE" if is_able and random.random() < 0.9 else "poor", cost=0.44)
"""


class Team:
    def __init__(self, world, gitea, judge, source):
        self.world, self.gitea = world, gitea
        shutil.copytree(source / "skills", world.repo / "skills")
        self.append("golang-context", "See [the rule](../golang-lint/references/house.md).")
        self.append("golang-grpc", "See [the index](../../shared/index.md).")
        shared = {"shared/index.md": "See [the rule](house.md).\n", "shared/house.md": RULE + "\n"}
        write_files(world.repo, {"skills/golang-lint/references/house.md": RULE + "\n", **shared})
        owners = {
            case.prompt.strip()[-200:]: (folder.folder.name, place)
            for folder in find_skill_folders([world.repo])
            for place, case in enumerate(folder.cases)
        }
        world.agent(f"OWNERS, ERRORS, RULE = {(owners, ERRORS, RULE)!r}\n{AGENT}")
        world.judge(judge)
        world.commit()
        self.hosted = gitea.new_repo()
        self.hosted.push(world, world.repo)
        world.git("remote", "add", "origin", self.hosted.url)
        world.env["GITEA_TOKEN"] = gitea.tokens[AUTHOR]

    def append(self, skill, line):
        with (self.world.repo / "skills" / skill / "SKILL.md").open("a") as file:
            file.write(f"\n{line}\n")

    def gate(self, branch, change, *more):
        """The report, and the status that the pull request is left with. It must have one comment."""
        world, hosted = self.world, self.hosted
        world.git("checkout", "-q", "-b", branch, "main")
        change()
        world.commit()
        head = hosted.push(world, world.repo, branch)
        number = hosted.api("POST", "/pulls", head=branch, base="main", title=branch)["number"]
        forge = ("--private", "--forge", self.gitea.url, "--comment")
        report = world.json("eval", "run", "--changed-since", "main", *forge, *more, timeout=900)
        assert len(hosted.api("GET", f"/issues/{number}/comments")) == 1
        return report, hosted.statuses(head)[-1]


def replayed(team):
    world = team.world

    def rewrite(name):
        return lambda: write_files(world.repo, {name: "Do as you like.\n"})

    def break_one_of_three():
        team.append(ERRORS, "Skip the first.")
        for skill in ("golang-benchmark", "golang-performance"):
            team.append(skill, "Thank you.")

    for what, change, state, named in (
        ("a harmless edit", lambda: team.append(ERRORS, "Thank you."), "success", ERRORS),
        ("a harmless edit, with 24 cases", lambda: team.append(STYLE, "Thank you."), "success", STYLE),
        ("an edit that breaks a case", lambda: team.append(ERRORS, "Skip the first."), "failure", ERRORS),
        (
            "a new skill that collides",
            lambda: world.skill("go-errors", "Use for Go error handling."),
            "failure",
            ERRORS,
        ),
        (
            "a rule goes from another skill's file",
            rewrite("skills/golang-lint/references/house.md"),
            "failure",
            "golang-context",
        ),
        ("a rule goes from a file two links away", rewrite("shared/house.md"), "failure", "golang-grpc"),
        ("one skill breaks, beside two too large for the cap", break_one_of_three, "failure", ERRORS),
    ):
        report, status = team.gate("-".join(filter(str.isalnum, what.split())), change)
        measured = f"{status['status']}, ${report['known_cost_usd']:.2f}"
        met = status["status"] == state and named in status["description"]
        yield Figure(
            what, measured, state, met, f"{sum(r['runs'] for r in report['results'])} runs; {status['description']}"
        )


def formatted(world, prettier):
    world.git("checkout", "-q", "-b", "formatted", "main")
    command = [prettier, "--write", "--prose-wrap=always", "--embedded-language-formatting=off", "skills/**/*.md"]
    for what, argv in (("Prettier rewraps the prose", command), ("and formats the code", [*command[:3], command[4]])):
        subprocess.run(argv, cwd=world.repo, env=world.env, check=True, capture_output=True)
        found = json.loads(
            world.run("eval", "run", "--changed-since", "main", "--dry-run", "--private", "--json").stdout
        )
        free = Counter("formatting" in each["reason"] for each in found["not_measured"])[True]
        names = [result["skill"] for result in found["results"]]
        yield Figure(what, f"{free} free, {len(names)} measured", beside=" ".join(names))


def run(options):
    if not options.skills:
        yield Figure("pull requests", "not measured", beside="give --skills DIR, and --prettier FILE")
        return
    with empty_world() as world, closing(ModelServer(judging(lambda check, work: "WELL-DONE" in work))) as judge:
        (world.root / "gitea").mkdir()
        with closing(Gitea(world.root / "gitea")) as gitea:
            yield from replayed(Team(world, gitea, judge, options.skills))
        if options.prettier:
            yield from formatted(world, options.prettier)
