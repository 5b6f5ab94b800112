"""From recorded runs to their pull requests on a real Gitea, and on to `skills efficacy`."""

import pytest

from cli.distill.ledger import red_to_green
from tests.support.gitea import REVIEWER, gitea  # noqa: F401
from tests.support.github import Answer, github  # noqa: F401
from tests.support.world import wait_until, write_files

AGENT = """
if has_skill: load()
name = "work-%d.txt" % time.time_ns()
open(name, "w").write(prompt)
for words in (["add", "."], ["commit", "-qm", prompt]):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", *words], check=True)
finish("done")
"""


@pytest.fixture
def work(world):
    """Has an agent make one commit on a branch, and gives the run's id."""
    world.agent(AGENT)
    world.configure(harness={"chore": {"harness": "jsonl", "command": world.config["eval_target"]["mine"]["command"]}})
    world.commit()

    def run(branch):
        world.git("checkout", "-q", "-B", branch, "main")
        world.configure(harness={"chore": world.config["harness"]["chore"] | {"prompt": f"Work on {branch}"}})
        return world.json("run", "chore", code=0)["run_id"]

    return run


def outcomes(world, *arguments, code=0):
    lines = world.json("distill", "ledger", *arguments, code=code)["runs"]
    keys = ("state", "review_rounds", "red_to_green", "reverted")
    return {line["run_id"]: line["reason"] or tuple(line["pull"][key] for key in keys) for line in lines}


def test_a_reviewed_fixed_merged_and_reverted_request_shows_in_efficacy(world, gitea, work):  # noqa: F811
    hosted = gitea.new_repo(private=True)
    world.git("remote", "add", "origin", hosted.url)
    hosted.push(world, world.repo)
    env_file = world.env_file("forge.env", FORGE=gitea.new_token("author", "read:repository"))
    world.configure(distill={"forge_url": gitea.url, "env_file": env_file, "forge_token": "${FORGE}"})

    def propose(branch):
        hosted.push(world, world.repo, branch)
        return hosted.api("POST", "/pulls", head=branch, base="main", title=branch)["number"]

    def check(sha, *states):
        for state in states:
            hosted.api("POST", f"/statuses/{sha}", context="ci", state=state)

    plain = work("plain")
    plain_number = propose("plain")
    unpushed = work("unpushed")
    write_files(world.home, {".agents/skills/guide/SKILL.md": "---\nname: guide\ndescription: Guides\n---\nSteps.\n"})
    guided = work("guided")
    number, first = propose("guided"), world.git("rev-parse", "HEAD")
    check(first, "pending", "failure")
    hosted.api("POST", f"/pulls/{number}/reviews", event="COMMENT", body="My own note")
    for event in ("COMMENT", "REQUEST_CHANGES"):
        hosted.api("POST", f"/pulls/{number}/reviews", REVIEWER, event=event, body="Not yet", commit_id=first)
    assert outcomes(world) == {
        plain: ("open", 0, None, None),
        unpushed: "no pull request holds its commits",
        guided: ("open", 1, 0, None),
    }

    for text in ("a start", "the fix"):
        write_files(world.repo, {"fix.txt": text})
        world.commit()
    fixed = hosted.push(world, world.repo, "guided")
    wait_until(lambda: hosted.api("GET", f"/pulls/{number}")["head"]["sha"] == fixed)
    check(fixed, "pending", "success")
    hosted.api("POST", f"/pulls/{number}/reviews", REVIEWER, event="APPROVED", commit_id=fixed)
    merge = hosted.merge(number)
    hosted.merge(plain_number, "squash")
    assert outcomes(world)[guided] == ("merged", 2, 1, False)

    world.git("checkout", "-q", "main")
    hosted.git(world, "pull", "-q", "--ff-only", hosted.url, "main")
    world.git("revert", "--no-edit", "-m", "1", merge)
    hosted.push(world, world.repo)
    found = outcomes(world)
    assert (found[guided], found[plain]) == (("merged", 2, 1, True), ("merged", 0, None, False))
    assert f"/pulls/{number}" in world.run("distill", "ledger", code=0).stdout

    (skill,) = world.json("skills", "efficacy", "guide", code=0)["skills"]
    assert skill["pull_requests"] == {"runs": 1, "review_rounds": 2, "red_to_green": 1, "reverted": 1}


def test_a_replaced_request_a_deleted_one_and_a_deleted_base_branch(world, gitea, work):  # noqa: F811
    hosted = gitea.new_repo()
    world.git("remote", "add", "origin", hosted.url)
    for branch in ("main", "feature"):
        hosted.push(world, world.repo, branch)
    runs = []
    for branch, base in (("deleted", "main"), ("stacked", "feature"), ("replaced", "main")):
        runs.append(work(branch))
        hosted.push(world, world.repo, branch)
        hosted.api("POST", "/pulls", head=branch, base=base, title=branch)
    hosted.api("PATCH", "/pulls/3", state="closed")
    assert [found[0] for found in outcomes(world, "--forge", gitea.url).values()] == ["open", "open", "closed"]

    hosted.api("DELETE", "/issues/1")
    hosted.merge(2)
    hosted.api("DELETE", "/branches/feature")
    hosted.merge(hosted.api("POST", "/pulls", head="replaced", base="main", title="Again")["number"])
    expected = ["pull request 1 can no longer be read", ("merged", 0, None, False), ("merged", 0, None, False)]
    assert outcomes(world, "--forge", gitea.url) == dict(zip(runs, expected, strict=True))


def test_a_commit_is_followed_through_an_amend_and_a_rebase(world, gitea, work):  # noqa: F811
    hosted = gitea.new_repo()
    world.git("remote", "add", "origin", hosted.url)
    amended, rebased, dropped = work("amended"), work("rebased"), work("dropped")
    world.git("checkout", "-q", "main")
    world.git("commit", "--allow-empty", "-m", "Meanwhile")
    hosted.push(world, world.repo)
    for branch, *rewrite in (
        ("amended", "commit", "--amend", "-m", "In other words"),
        ("rebased", "rebase", "main"),
        ("dropped", "commit", "--amend", "--date=2020-01-01T00:00:00Z", "-m", "Someone else's work"),
    ):
        world.git("checkout", "-q", branch)
        world.git(*rewrite)
        hosted.push(world, world.repo, name := branch.replace("rebased", "renamed"))
        hosted.api("POST", "/pulls", head=name, base="main", title=branch)

    runs = world.json("distill", "ledger", "--forge", gitea.url, code=0)["runs"]

    numbers = {run["run_id"]: run["pull"] and run["pull"]["pull_url"][-1] for run in runs}
    assert numbers == {amended: "1", rebased: "2", dropped: None}


def test_on_github_with_check_runs_and_its_revert_button(world, github, work):  # noqa: F811
    world.git("remote", "add", "origin", f"{github.url}/acme/app.git")
    world.env["GH_ENTERPRISE_TOKEN"] = "token-0123456789"
    run_id, red, green, merge = work("renamed-later"), world.git("rev-parse", "HEAD"), "b" * 40, "c" * 40
    assert "not a forge that you named" in outcomes(world)[run_id]
    assert github.asked == []

    def commit(sha, message="work"):
        return {"sha": sha, "commit": {"message": message, "committer": {"date": "2020-01-02T00:00:00Z"}}}

    pull = {
        "number": 7,
        "html_url": f"{github.url}/acme/app/pull/7",
        "title": "Fix",
        "body": None,
        "state": "closed",
        "user": {"login": "me"},
        "head": {"ref": "fix", "sha": green, "repo": None},
        "base": {"ref": "main", "sha": "a" * 40},
        "updated_at": "2020-01-01T00:00:00Z",
        "merged_at": "2020-01-01T00:00:00Z",
        "merge_commit_sha": merge,
    }
    answers = {
        "pulls": [],
        f"commits/{red}": commit(red),
        f"commits/{red}/pulls": [pull],
        "pulls/7": pull,
        "pulls/7/commits": [commit(red), commit(green)],
        "pulls/7/reviews": [
            {"state": "APPROVED", "commit_id": green, "user": {"login": "you"}},
            {"state": "PENDING", "commit_id": red, "user": {"login": "you"}},
        ],
        f"commits/{red}/statuses": [{"id": 1, "context": "lint", "state": "success"}],
        f"commits/{green}/statuses": [],
        f"commits/{red}/check-runs": {"total_count": 1, "check_runs": [{"conclusion": "failure"}]},
        f"commits/{green}/check-runs": {"total_count": 1, "check_runs": [{"conclusion": "success"}]},
        "commits": [commit("d" * 40, 'Revert "Fix (#7)" (#9)'), commit(merge, "Fix (#7)")],
    }
    for path, answer in answers.items():
        github.on("GET", f"/repos/acme/app/{path}", answer)
    github.on("GET", "/repos/acme/app/pulls/7/reviews", Answer({"message": "No"}, 401), answers["pulls/7/reviews"])
    assert "has expired" in outcomes(world, "--forge", github.api, code=2)[run_id]
    assert outcomes(world, "--forge", github.api)[run_id] == ("merged", 1, 1, True)

    github.asked.clear()
    assert outcomes(world, "--forge", github.api)[run_id] == ("merged", 1, 1, True)
    assert github.asked == []


@pytest.mark.parametrize(
    ("commits", "cycles"),
    [([], None), ([None], None), ([True, False], 0), ([False, None, False, True, True, False, True], 2)],
)
def test_red_to_green_cycles(commits, cycles):
    assert red_to_green(commits) == cycles
