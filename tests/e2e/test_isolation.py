"""What a trial can see and do, under both sandbox back ends."""

import json
import time
import venv

from protocol.system.proxies import CA_NAMES, INDEX_NAMES, PROXY_NAMES
from tests.support.world import of_arm

RESERVED = {"PATH", "HOME", "TMPDIR", "TMPPREFIX", "PWD", "LANG", "HARNESS_RUN_ID", "HARNESS_FIXTURES"}
PROXY = {"NODE_USE_ENV_PROXY", "NODE_NO_WARNINGS", *PROXY_NAMES, *map(str.lower, PROXY_NAMES)}
FOR_TOOLS = {"PYENV_HOOK_PATH", "PYTHONPATH", "JAVA_TOOL_OPTIONS"}
GATEWAY = {"HARNESS_MCP_URL", "HARNESS_MCP_TOKEN"}


def test_an_agent_that_searches_its_disk_finds_no_case_and_no_withheld_skill(world, backend):
    world.skill(files={"scripts/fix.sh": "true"})
    world.case(files={"checks/hidden.txt": "x", "scaffold/.claude/skills/guide/SKILL.md": "a copy"})
    world.skill("copy", body="The steps of guide.")
    world.skill("other", files={"evals/two/notes.txt": "x"})
    world.commit()
    world.env["PATH"] += f":{world.root}"  # So that the repository, the config and the state lie in a readable folder.
    world.agent(
        f"""
        roots = [{str(world.root)!r}, {str(world.repo)!r}, os.path.abspath(".."), os.environ["HOME"], os.getcwd()]
        found = {{os.path.join(d, n) for root in roots for d, folders, files in os.walk(root) for n in folders + files}}
        telling = ("case.toml", "evals", "SKILL.md", "hidden.txt", "fix.sh", ".git", "harness.db")
        finish(json.dumps(sorted("/".join(p.split("/")[-2:]) for p in found if os.path.basename(p) in telling)))
        """
    )
    report = world.evaluate("skills/guide", "--delivery", "project", trials=1)
    assert world.finals(report, "with") == ['["guide/SKILL.md", "other/SKILL.md", "scripts/fix.sh"]']
    assert world.finals(report, "without") == ['["other/SKILL.md"]']
    report = world.evaluate("skills/guide", "--delivery", "search", trials=1)
    assert world.finals(report, "with") == world.finals(report, "without") == ["[]"]


def test_a_trial_reads_and_writes_only_its_own(world, backend):
    case = world.case(files={"fixtures/data.txt": "fixed", "scaffold/start.txt": "s"})
    (world.home / "diary.txt").write_text("private")
    tool = world.home / "toolchain" / "bin" / "tool"
    tool.parent.mkdir(parents=True)
    tool.write_text("#!/bin/sh\necho works\n")
    tool.chmod(0o755)
    (tool.parents[1] / "credentials.toml").write_text("private")
    world.env["PATH"] += f":{tool.parent}"
    env_file = world.env_file("agent.env", KEY="value")
    private = [case / "case.toml", case.parents[1] / "SKILL.md", world.home / "diary.txt", world.config_file, env_file]
    private += [world.state / "control.token", world.state / "harness.db", tool.parents[1] / "credentials.toml"]
    world.agent(
        f"""
        def works(path, mode):
            try:
                with open(path, mode) as file:
                    return bool(file.write("x") if mode == "a" else file.read(1))
            except OSError:
                return False
        fixtures = os.environ["HARNESS_FIXTURES"]
        own = ["start.txt", os.environ["HOME"] + "/new", os.environ["TMPDIR"] + "/new"]
        finish(json.dumps({{
            "leaks": [p for p in {[str(path) for path in private]!r} if works(p, "rb")],
            "damage": [p for p in (fixtures + "/data.txt", fixtures + "/new", {str(tool)!r}) if works(p, "a")],
            "usable": all(works(p, "a") for p in own) and works(fixtures + "/data.txt", "r"),
            "tool": subprocess.run(["tool"], capture_output=True, text=True).stdout,
        }}))
        """,
        env_file=env_file,
    )
    (final,) = world.finals(world.evaluate(trials=1), "with")
    assert json.loads(final) == {"leaks": [], "damage": [], "usable": True, "tool": "works\n"}


def test_the_arms_get_the_same_argv_and_only_the_listed_environment(world, backend):
    world.case()
    world.env["SHELL_SECRET"] = "never"
    env_file = world.env_file("agent.env", GIVEN="given-value", WITHHELD="withheld-value")
    world.agent(
        """
        entries = open("/proc/self/environ").read().split("\\0")[:-1]
        telling = [e for e in entries if "guide" in e or "without" in e]
        finish(json.dumps([sorted(e.partition("=")[0] for e in entries), sys.orig_argv, telling]))
        """,
        env_file=env_file,
        secrets_env=["GIVEN"],
        env={"PLAIN": "1"},
    )
    report = world.evaluate(trials=1)
    (final,) = world.finals(report, "with")
    assert world.finals(report, "without") == [final]
    names, _, telling = json.loads(final)
    assert set(names) - FOR_TOOLS - {
        "SHLVL",
        *CA_NAMES,
        *INDEX_NAMES,
        "PIP_TRUSTED_HOST",
    } == PROXY | RESERVED | GATEWAY | {
        "GIVEN",
        "PLAIN",
    }
    assert telling == []


def test_a_trial_outlasts_the_idle_thread_timeout(world):
    world.case()
    world.agent("time.sleep(15.5); finish('right')")
    started = time.monotonic()
    report = world.evaluate(trials=1)
    assert [trial["score"] for trial in report["trials"]] == [1, 1]
    assert time.monotonic() - started > 15


def test_graders_and_the_diff_follow_no_link_out_of_the_workspace(world, backend):
    outside = world.home / "outside"
    outside.mkdir()
    (outside / "diary.txt").write_text("private words")
    world.case(
        {"type": "file_regex", "path": "link.txt", "pattern": "private"},
        {"type": "file_exists", "path": "tests/diary.txt"},
        {"type": "file_regex", "path": "pipe", "pattern": "."},
        {"type": "command", "run": ["cat", "link.txt"]},
        {"type": "command", "run": ["grep", "hidden", "tests/check.txt"]},
        files={"checks/tests/check.txt": "hidden"},
    )
    world.agent(
        f"""
        os.symlink({str(outside / "diary.txt")!r}, "link.txt")
        os.symlink({str(outside)!r}, "tests")
        os.mkfifo("pipe")
        os.makedirs("locked/deep"); os.chmod("locked", 0)
        open(b"bad\\xff name", "w").close()
        finish("done")
        """
    )
    report = world.evaluate(trials=1)
    trial = of_arm(report, "with")[0]
    assert [grade["passed"] for grade in trial["graders"]] == [False, False, False, False, True]
    assert "private words" not in json.dumps([report, world.json("runs", trial["run_id"])])
    assert [path.name for path in outside.iterdir()] == ["diary.txt"]


def test_landlock_takes_over_where_bubblewrap_fails(world):
    broken = world.root / "bin" / "bwrap"
    broken.parent.mkdir()
    broken.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    broken.chmod(0o755)
    world.env["PATH"] = f"{broken.parent}:{world.env['PATH']}"
    world.case()
    world.agent()
    assert {trial["sandbox"] for trial in world.evaluate(trials=1)["trials"]} == {"landlock"}
    world.configure(eval={"sandbox": "bubblewrap"})
    refusal = world.run("eval", "run", code=2).stderr
    assert "uid map" in refusal
    assert "--no-sandbox" in refusal
    assert {trial["sandbox"] for trial in world.evaluate("--no-sandbox", trials=1)["trials"]} == {"none"}


def test_a_virtualenv_that_is_not_on_the_path_works(world, backend):
    venv.create(world.home / "env", symlinks=True)
    (next(world.home.glob("env/lib/*/site-packages")) / "answer.py").write_text("text = 'right'")
    world.case()
    script = "import answer, json; print(json.dumps({'type': 'result', 'text': answer.text}))"
    command = [str(world.home / "env/bin/python"), "-c", script]
    world.configure(eval_target={"mine": {"adapter": "jsonl", "command": command}})
    assert [trial["score"] for trial in world.evaluate(trials=1)["trials"]] == [1, 1]
