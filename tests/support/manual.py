"""The reader's machine in the manual's examples: a model that follows a skill once it has read it, and some files."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from tests.support.containers import IMAGE, use_podman
from tests.support.embedder import embeddings
from tests.support.judging import asked, checks_in, reply_to
from tests.support.model_server import Call
from tests.support.world import HARNESS, write_files

ROOT = Path(__file__).parents[2]
RULE = 'Start the subject with its ticket in square brackets, as in "[SHOP-12] Fix the total".'
HISTORY = "We chose this style in 2019, after a long debate about whether tickets belong in branch names."
TICKETS = {"refund": (7, "rounds refunds"), "login": (31, "fixes the login"), "search": (4, "speeds up search")}
ROUND_UP = "echo $(( ($1 + $2 - 1) / $2 ))\n"
SECTIONS = ("When to use", "Steps", "Invariants", "Failure modes", "Do not", "Evidence")
DISTILLED = (
    "---\ndescription: Use when you split a bill, so that nobody underpays.\nlevel: atomic\n"
    "task_family: transformation\naction: validate\ntarget: cli\n"
    "tags: [money]\nsymptoms: [shares do not cover the bill]\napplies_to: ['*.sh']\n---\n"
) + "".join(f"## {title}\nRound each share up, so that the shares always cover the bill.\n" for title in SECTIONS)


def _skill(description="Use when you write a commit message.", rule=RULE):
    body = f"## Subject\n\n{rule}\n\n## History\n\n{HISTORY}\n"
    return {"commit-messages/SKILL.md": f"---\nname: commit-messages\ndescription: {description}\n---\n{body}"}


def _cases(path):
    case = 'prompt = "Write a commit subject for SHOP-{0}, which {1}."\n\n'
    case += "[[grader]]\ntype = \"final_regex\"\npattern = '^\\[SHOP-{0}\\] '\n"
    return {f"{path}{name}/case.toml": case.format(*ticket) for name, ticket in TICKETS.items()}


def _writing(files):
    steps = (f"mkdir -p {Path(path).parent}; printf %s {shlex.quote(text)} > {path}" for path, text in files.items())
    return Call("shell", {"command": "; ".join(steps)})


def _model(seen):
    if seen.path.endswith("/embeddings"):
        return embeddings()(seen)
    said = asked(seen)
    if checks_in(said):
        return reply_to(said, lambda check, work: "[SHOP-" in work)
    if "Write about four test cases" in said:
        return [_writing(_cases("cases/")), "Done."][seen.step]
    if "Write a skill" in said:
        return [_writing({"SKILL.md": DISTILLED}), "Done."][seen.step]
    if ticket := re.search(r"commit subject for (SHOP-\d+)", said):
        steps = [Call("skill", {"name": "commit-messages"})] * ("commit-messages: Use when" in seen.text)
        steps += [Call("shell", {"command": "ls"})] * ("commit-messages: Our conventions" in seen.text)
        return [*steps, f"[{ticket[1]}] Fix it" if "in square brackets" in seen.text else f"Fix {ticket[1]}"][seen.step]
    if "split-bills: Use when" in seen.text:
        return [Call("skill", {"name": "split-bills"}), _writing({"share.sh": ROUND_UP}), "Done."][seen.step]
    if "bill.py" in said:
        steps = [Call("skill", {"name": "money-rounding"})] * ("money-rounding: House rules" in seen.text)
        solution = (ROOT / "examples/money-rounding/evals/split-bill/solution/bill.py").read_text()
        guess = "def split(cents, people):\n    return [(cents + n) // people for n in range(people)]\n"
        edit = Call("shell", {"command": f"cat > bill.py <<'END'\n{solution if steps else guess}END"})
        return [*steps, edit, Call("shell", {"command": "python3 -m unittest"}), "Fixed."][seen.step]
    return "I cannot tell."


def set_up(world, serve, page):
    """Returns what to replace in the page's commands and files."""
    model, programs = serve(_model), world.root / "bin"
    source = Path(__file__).with_name("small_claude.py").read_text()
    write_files(programs, {"claude": f"#!{os.path.realpath(sys.executable)} -IS\n{source}", "browser": "#!/bin/sh\n"})
    for program in programs.iterdir():
        program.chmod(0o755)
    (programs / "harness").symlink_to(HARNESS)
    world.config_file = world.home / ".config" / "harness" / "harness.toml"
    world.config_file.parent.mkdir(parents=True)
    del world.env["HARNESS_CONFIG"]
    world.env |= {
        "PATH": f"{programs}:{world.env['PATH']}",
        "BROWSER": "browser",
        "ANTHROPIC_BASE_URL": model.url,
        "CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-dummy-subscription-token-123456",
    }
    shutil.copytree(ROOT / "examples", world.repo / "examples")
    return {"http://127.0.0.1:11434": model.url} | (_STARTS.get(page, lambda world: None)(world) or {})


def _in_a_checkout(world):
    shutil.copytree(ROOT / "skills", world.repo / "skills")


def _with_cases(world):
    write_files(world.repo, _skill() | _cases("commit-messages/evals/"))


def _after_an_edit(world):
    _with_cases(world)
    write_files(world.repo, _skill("Our conventions."))
    world.commit()
    write_files(world.repo, _skill())


def _on_a_bad_branch(world):
    _with_cases(world)
    world.commit()
    world.git("switch", "-qc", "shorter")
    write_files(world.repo, _skill(rule="Keep the subject short, and say plainly what the change does."))
    world.commit()


def _with_podman(world):
    """The image has no `claude`, and none can be downloaded, so a jsonl agent takes its name."""
    use_podman(world, build_args=["--network=none", f"--from={IMAGE}"])
    code = """
        for script in glob.glob("/root/.agents/skills/*/scripts/*.py"):
            emit("tool_call", tool="read", path=os.path.dirname(os.path.dirname(script)) + "/SKILL.md")
            rows = [line.strip().split(",") for line in open("parcels.csv")][1:]
            open("labels.txt", "wb").writelines(subprocess.check_output(["python3", script, *row]) for row in rows)
        finish("done")
    """
    world.agent(code, name="claude-code")
    return {"--agent": "--target"}


def _with_a_skill_repo(world):
    shutil.copytree(ROOT / "examples" / "money-rounding", world.repo / "money-rounding")
    shutil.rmtree(world.repo / "examples")
    write_files(world.repo, _skill())
    world.commit()
    world.git("clone", "-q", ".", world.home / "team-skills")


def _with_a_merged_fix(world):
    shop = world.root / "shop"
    before = {"share.sh": "echo $(( $1 / $2 ))\n", "tests/run.sh": 'test "$(sh share.sh 10 2)" = 5\n'}
    for files in (before, {"share.sh": ROUND_UP, "tests/run.sh": 'test "$(sh share.sh 10 3)" = 4\n'}):
        write_files(shop, files)
        for words in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "Change the shares")):
            world.git("-C", shop, *words)
    write_files(world.repo, {"issue.md": "Shares do not cover the bill.\n"})


_STARTS = {
    "README": _in_a_checkout,
    "existing-suites": lambda world: write_files(world.repo, _skill()),
    "compare": _after_an_edit,
    "ci": _on_a_bad_branch,
    "containers": _with_podman,
    "daily-use": _with_a_skill_repo,
    "distill": _with_a_merged_fix,
    "cluster": _with_cases,
}
