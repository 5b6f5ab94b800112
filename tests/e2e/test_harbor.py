"""Harbor tasks, under real Podman."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

from tests.support.containers import ENGINE, IMAGE, containers_of, use_podman
from tests.support.world import of_arm, wait_until, write_files

EXAMPLE = Path(__file__).parents[2] / "examples" / "parcel-labels"


def skill_text(name):
    return f"---\nname: {name}\ndescription: About {name}\n---\nThe steps of {name}, xylophone.\n"


def task(world, name, files, settings=""):
    plain = {"task.toml": settings, "instruction.md": "Do it.", "environment/Dockerfile": f"FROM {IMAGE}\n"}
    write_files(world.repo / name, plain | files)


def test_the_example_passes_its_check_and_gets_a_verdict(world):
    use_podman(world, build_args=["--network=none", f"--from={IMAGE}"])
    shutil.copytree(EXAMPLE, world.repo / "tasks" / "parcel-labels")
    world.agent("""
        for script in glob.glob("/root/.agents/skills/*/scripts/*.py"):
            emit("tool_call", tool="read", path=os.path.dirname(os.path.dirname(script)) + "/SKILL.md")
            rows = [line.strip().split(",") for line in open("parcels.csv")][1:]
            open("labels.txt", "wb").writelines(subprocess.check_output(["python3", script, *row]) for row in rows)
        finish("done")
    """)

    assert "parcel-labels (and its solution passes)" in world.run("eval", "check", "tasks", code=0).stdout
    done = world.run("eval", "run", "tasks/parcel-labels", "--json", code=0)

    assert "Building" not in done.stderr
    (result,) = json.loads(done.stdout)["results"]
    assert (result["skill"], result["verdict"], result["delta"]) == ("parcel-labels", "pass", 1)
    assert result["cases"][0]["with"]["loaded"] == result["cases"][0]["with"]["trials"]
    assert containers_of(world) == []
    (world.repo / "notes.txt").write_text("Nothing in the working directory has a say in the grades.")
    world.run("eval", "regrade", json.loads(done.stdout)["suite_run_id"], code=0)


BAKING = f"""\
FROM {IMAGE}
COPY skills /root/.claude/skills
COPY skills/ /app/skills/
COPY skills/second/ /app/
RUN mkdir -p /opt /root && cp -r /app/skills /opt/for-the-verifier && echo kept > /app/data.txt \\
 && printf '#!/bin/sh\\necho up > /tmp/entered\\nexec "$@"\\n' > /entry && chmod +x /entry \\
 && echo worker:x:1500:1500::/home/worker:/bin/sh >> /etc/passwd && mkdir -p /home/worker \\
 && chown -R worker /home/worker /app && chmod 755 /root
ENV FROM_IMAGE=yes
WORKDIR /app
USER worker
ENTRYPOINT ["/entry"]
"""
SETTINGS = """
[agent]
timeout_sec = 12
[verifier]
user = "root"
env = { HALF = "${NOT_IN_ANY_SHELL:-0.5}" }
[environment.env]
FROM_TASK = "yes"
"""
TESTS = """\
test "$(id -u)" = 0 && test -f /opt/for-the-verifier/first/SKILL.md && test ! -e /logs/verifier/reward.json \\
  && kill -0 "$(cat /app/server.pid)" && ! kill -0 "$(cat /app/command.pid)" || exit
echo $HALF > /logs/verifier/reward.txt
"""
LOOKING = """
    copies = subprocess.run("grep -rl xylophone /root /app /opt /home", shell=True, capture_output=True).stdout.split()
    seen = {
        "copies": len(copies),
        "tests": os.path.exists("/tests") or os.path.exists("/solution"),
        "same": [os.getuid(), os.getcwd(), os.environ["HOME"], os.environ["FROM_IMAGE"], os.environ["FROM_TASK"]]
        + [open(name).read() for name in ("data.txt", "/tmp/entered")],
    }
    json.dump(seen, open("seen.json", "w"))
    open("/logs/verifier/reward.json", "w").write('{"reward": 1}')
    os.system("setsid sleep 600 >/dev/null 2>&1 & echo $! > server.pid")
    for _ in range(60):
        emit("turn", tokens_in=10, tokens_out=0, cost_usd=0.0001)
    if projected:
        emit("tool_call", tool="read", path=projected[-1])
    command = subprocess.Popen(["sleep", "600"], start_new_session=True)
    open("command.pid", "w").write(str(command.pid))
    command.wait()
"""


def test_the_control_has_no_copy_of_a_skill_and_both_arms_are_verified_alike_after_a_timeout(world):
    use_podman(world)
    world.agent(LOOKING)
    files = {
        "environment/Dockerfile": BAKING,
        "environment/skills/first/SKILL.md": skill_text("first"),
        "environment/skills/second/SKILL.md": skill_text("second"),
        "environment/skills/second/notes/more.md": "xylophone",
        "environment/skills/reference.md": "xylophone",
        "tests/test.sh": TESTS.replace("\n", "\r\n"),
        "solution/solve.sh": "true",
    }
    task(world, "baked", files, SETTINGS)

    report = world.evaluate("baked", trials=1, code=1)

    seen = {}
    for trial in report["trials"]:
        assert (trial["outcome"], trial["score"], trial["turns"]) == ("completed", 0.5, 60), trial
        record = world.json("runs", trial["run_id"])
        assert record["outcome"] == "timed_out"
        seen[trial["arm"]] = json.loads(
            next(line for line in record["diff"].split("\n+") if "copies" in line).split("\n")[0]
        )
    same = [1500, "/app", "/home/worker", "yes", "yes", "kept\n", "up\n"]
    assert seen["with"] == {"copies": 17, "tests": False, "same": same}
    assert seen["without"] == {"copies": 0, "tests": False, "same": same}
    assert [of_arm(report, arm)[0]["skill_loaded"] for arm in ("with", "without")] == [True, False]


def test_a_missing_reward_is_an_error_and_check_names_what_is_wrong(world):
    use_podman(world)
    world.shell_agent("finish done")
    task(world, "silent", {"tests/test.sh": "echo no pytest", "environment/skills/a/SKILL.md": skill_text("a")})
    task(world, "easy", {"tests/test.sh": "echo 1 > /logs/verifier/reward.txt"})
    task(
        world, "hard", {"tests/test.sh": "echo 0 > /logs/verifier/reward.txt", "solution/solve.sh": "echo oops; exit 1"}
    )

    checked = {case["case"]: case["problems"] for case in world.json("eval", "check", ".", code=1)["cases"]}
    report = world.evaluate("silent", trials=1, code=3)

    assert checked["easy"] == ["the reward for nothing is 1, and should be 0"]
    assert checked["hard"] == ["the reward for solution/solve.sh is 0, and should be 1: oops"]
    assert "wrote no reward" in checked["silent"][0] and "no pytest" in checked["silent"][0]
    assert [(trial["outcome"], trial["score"]) for trial in report["trials"]] == [("error", None)] * 2
    assert "no skill in environment/skills/" in world.run("eval", "run", "easy", code=2).stderr


def test_tests_that_cannot_download_their_runner_give_no_score(world):
    use_podman(world)
    world.shell_agent("finish done")
    tests = "curl -sS https://runner.test/install; echo no runner; echo 0 > /logs/verifier/reward.txt"
    task(world, "offline", {"tests/test.sh": tests, "environment/skills/a/SKILL.md": skill_text("a")})
    for trial in world.evaluate("offline", trials=1, code=3)["trials"]:
        assert trial["score"] is None
        assert "could not reach runner.test:443" in trial["reason"] and "no runner" in trial["reason"]


def test_tests_outlast_a_first_interruption_and_a_kill_but_not_a_second_interruption(world):
    use_podman(world)
    world.shell_agent("finish done")
    tests = "touch /begun; until [ -e /go ]; do sleep 0.1; done; echo 1 > /logs/verifier/reward.txt"
    task(world, "slow", {"tests/test.sh": tests, "environment/skills/a/SKILL.md": skill_text("a")})

    def in_all(*argv):
        ids = [each["Id"] for each in containers_of(world)]
        return sum(subprocess.run([*ENGINE, "exec", one, *argv], capture_output=True).returncode == 0 for one in ids)

    def interrupted_in_its_tests():
        options = ["--trials=1", "--fixed", "--fresh", "--concurrency=2", "--json"]
        process = world.start("eval", "run", "slow", *options)
        wait_until(lambda: in_all("test", "-e", "/begun") == 2, 120)
        process.send_signal(signal.SIGINT)
        assert any("Ctrl-C again" in line for line in process.stderr)
        return process

    process = interrupted_in_its_tests()
    in_all("touch", "/go")
    shown = world.json("eval", "show", json.loads(process.communicate()[0])["suite_run_id"])
    assert [trial["score"] for trial in shown["trials"]] == [1, 1]

    process = world.start("eval", "run", "slow", "--trials=1", "--fixed", "--fresh", "--concurrency=2")
    wait_until(lambda: in_all("test", "-e", "/begun") == 2, 120)
    process.kill()
    process.wait()
    in_all("touch", "/go")
    killed = world.json("eval", "list")["suite_runs"][0]["suite_run_id"]
    world.run("eval", "run", "--resume", killed, code=1)
    assert [trial["score"] for trial in world.json("eval", "show", killed)["trials"]] == [1, 1]

    interrupted_in_its_tests().send_signal(signal.SIGINT)
    wait_until(lambda: not containers_of(world))


def test_a_run_names_a_suite_of_no_skill_and_what_a_container_does_not_apply(world):
    use_podman(world)
    world.shell_agent("finish done")
    world.case({"type": "regex", "pattern": "done"}, image=IMAGE, setup=["true"], setup_once=True)
    world.skill("other")
    write_files(world.repo, {"evals/evals.json": '[{"prompt": "Oil it.", "assertions": ["It is oiled."]}]'})
    world.git("init", "-q")

    done = world.run("eval", "run", "skills/guide", "--trials=1", "--fixed", code=1)

    assert "Not applied in one: `setup_once`" in done.stdout
    assert "names no skill here: evals/evals.json" in done.stderr


def test_a_task_with_only_an_image_finds_its_files_in_the_working_directory(world):
    use_podman(world)
    files = {
        "task.toml": f'[environment]\ndocker_image = "{IMAGE}"\nworkdir = "/root"\n',
        "instruction.md": "Copy it.",
        "environment/given.txt": "1",
        "environment/skills/first/SKILL.md": skill_text("first"),
        "solution/solve.sh": "#!/bin/sh\ncp given.txt made.txt\n",
        "tests/test.sh": "#!/bin/sh\n(cat made.txt || echo 0) > /logs/verifier/reward.txt\n",
    }
    write_files(world.repo / "bare", files)
    assert "(and its solution passes)" in world.run("eval", "check", "bare", code=0).stdout
