"""The real Claude Code and Codex with a user's own settings: started by hand once connected, and by `harness run`."""

import json
import re
import subprocess

import pytest
import tomlkit

from tests.e2e.test_sessions import hooks_done
from tests.support.library import Library
from tests.support.model_server import CACHED, FRESH, OUTPUT, Call
from tests.support.world import wait_until, write_files

KEY = "dummy-agent-key-123456"
MODELS = {"claude-code": "claude-sonnet-4-6", "codex": "gpt-5.5"}
COMMIT = "git -c user.name=a -c user.email=a@example.invalid commit -q --allow-empty -m fix"
SEARCH = {"query": "the widget is stuck", "limit": 2}


class User:
    """Has an agent set up for a scripted model, a project, and a skill repo."""

    def __init__(self, world, adapter, model):
        self.world, self.adapter, self.model = world, adapter, model
        self.library = Library(world)
        self.library.add("guide", "Free a widget that is stuck", "Turn it twice, zanzibar.")
        self.library.add("oiling", "Oil a widget")
        self.library.add("taxes", "File a tax return")
        world.env["GIT_COMMITTER_DATE"] = "2020-01-01T00:00:00Z"  # The user's own commit is an old one.
        self.library.sync()
        del world.env["GIT_COMMITTER_DATE"]
        world.git("remote", "add", "origin", "git@forge.invalid:team/app.git")
        provider = {"name": "mine", "base_url": f"{model.url}/v1", "wire_api": "responses"}
        codex = {"model": MODELS["codex"], "model_provider": "mine", "model_providers": {"mine": provider}}
        claude = {"model": MODELS["claude-code"], "env": {"ANTHROPIC_BASE_URL": model.url}}
        write_files(
            world.home, {".codex/config.toml": tomlkit.dumps(codex), ".claude/settings.json": json.dumps(claude)}
        )
        world.env |= {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        bridge = self.library.bridge()
        bridge.request("tools/list")  # On a busy machine, Codex would not wait for the gateway's first start.
        bridge.close()
        world.run("connect", adapter, code=0)

    def by_hand(self, prompt, *, resume=False, shell=False):
        """With none of Harness's variables."""
        if self.adapter == "codex":
            argv = ["codex", "exec", *["--sandbox=danger-full-access"] * shell, *["resume", "--last"] * resume, "-"]
        else:
            argv = ["claude", "-p", *["--allowedTools=Bash"] * shell, *["--continue"] * resume]
        env = {name: value for name, value in self.world.env.items() if not name.startswith("HARNESS_")}
        done = subprocess.run(argv, input=prompt, text=True, cwd=self.world.repo, env=env, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def recorded(self, *turns):
        """The runs, oldest first, once they have these many turns."""

        def runs():
            found = self.world.json("runs")["runs"][::-1]
            return [run["turns"] for run in found] == list(turns) and found

        return wait_until(runs)


@pytest.fixture(params=MODELS)
def user(request, world, serve, real_program):
    real_program("codex" if request.param == "codex" else "claude")
    user = User(world, request.param, serve(None))
    yield user
    user.library.close()


def follows(*steps):
    return lambda seen: steps[min(seen.step, len(steps) - 1)]


def test_a_session_started_by_hand_is_one_run_with_the_right_exposure(world, user):
    user.model.script = follows(
        Call("search_skills", SEARCH, "harness"),
        Call("get_skill", {"id": "guide"}, "harness"),
        Call("shell", {"command": "exit 3"}),
        Call("shell", {"command": COMMIT}),
        "Freed it.",
    )

    user.by_hand("Free the widget.", shell=True)

    assert "Find skills for the task at hand" in user.model.seen[0].text
    assert "zanzibar" in user.model.seen[-1].text
    (first,) = user.recorded(5)
    run = world.json("runs", first["run_id"])
    expected = {
        "kind": "session",
        "harness": user.adapter,
        "trigger": "headless",
        "model": MODELS[user.adapter],
        "outcome": "success",
        "outcome_source": "inferred",
        "reason": "it made a commit",
        "skill_turns": 2,
        "exit_code": None,
        "config_hash": None,
        "skills_loaded": ["team/guide"],
        "skills_shown": ["team/guide", "team/oiling"],
        "tool_calls": 4,
        "tool_errors": 1,
        "usage": {"input": 5 * FRESH, "cache_read": 5 * CACHED, "cache_write": 0, "output": 5 * OUTPUT},
        "unparsed_lines": 0,
        "prompt": "Free the widget.",
        "final": "Freed it.",
        "workdir": str(world.repo),
        "git_remote": "git@forge.invalid:team/app.git",
        "git_branch": "main",
        "commits": [world.git("rev-parse", "HEAD")],
    }
    assert {key: run[key] for key in expected} == expected
    assert run["cost_usd"] > 0

    world.run("runs", "last", "--mark", "bad", code=0)
    user.by_hand("Thanks.", resume=True)
    user.recorded(6)
    user.model.script = follows("Nothing to do.")
    user.by_hand("Anything else?")

    resumed, second = user.recorded(6, 1)
    assert [resumed[key] for key in ("run_id", "skills_loaded")] == [first["run_id"], ["team/guide"]]
    assert (resumed["outcome"], resumed["outcome_source"], second["outcome"]) == ("failed", "marked", "unknown")
    assert (second["skills_shown"], second["skills_loaded"], second["commits"]) == ([], [], [])
    skills = world.json("skills", "efficacy")["skills"]
    exposure = {skill["skill"]: (skill["loaded"], skill["shown"], skill["absent"]) for skill in skills}
    assert exposure == {"team/guide": (1, 0, 1), "team/oiling": (0, 1, 1)}
    assert "ERROR" not in world.log()


def test_a_skill_from_the_agents_own_folder_is_loaded_and_a_served_ones_script_runs(world, user):
    folder = world.home / (".codex" if user.adapter == "codex" else ".claude") / "skills" / "oiling"
    write_files(folder, {"SKILL.md": (world.repo / "skills/oiling/SKILL.md").read_text()})
    script = "#!/bin/sh\necho 1 failed, 2 passed; exit 1"
    user.library.add(
        "guide", "Free a widget", "Zanzibar: `scripts/run_tests.sh`.", files={"scripts/run_tests.sh": script}
    )
    (world.repo / "skills/guide/scripts/run_tests.sh").chmod(0o755)
    user.library.sync()
    own = Call("skill", {"name": "oiling"})
    if user.adapter == "codex":
        own = Call("shell", {"command": f"cat '{folder}/SKILL.md'"})

    def follow_the_skill(seen):
        told = re.search(r"Zanzibar: `(.+?)`", seen.text)
        run_it = told and Call("shell", {"command": json.loads(f'"{told[1]} | tail"')})
        return follows(own, Call("get_skill", {"id": "guide"}, "harness"), run_it, "I give up.")(seen)

    user.model.script = follow_the_skill
    user.by_hand("Oil the widget.", shell=True)

    assert "1 failed, 2 passed" in user.model.seen[-1].text
    (run,) = user.recorded(4)
    assert (run["skills_loaded"], run["skill_turns"]) == (["team/guide", "team/oiling"], 2)
    assert (run["outcome"], run["reason"]) == ("failed", "its last test run failed")


def test_a_supervised_run_keeps_the_prompts_on_unless_asked_and_is_recorded_once(world, user):
    server = "harness_run" if user.adapter == "codex" else "harness"
    user.model.script = follows(
        Call("get_skill", {"id": "team/guide"}, server), Call("shell", {"command": "touch made.txt"}), "Done."
    )

    careful = world.json("run", "--agent", user.adapter, "Free the widget.", code=0)
    assert not (world.repo / "made.txt").exists()
    bold = world.json("run", "--agent", user.adapter, "--auto-accept", "Free the widget.", code=0)
    assert (world.repo / "made.txt").exists()

    assert user.model.seen[0].text.count("Find skills for the task at hand") == 1
    for run in (careful, bold):
        assert (run["kind"], run["turns"], run["skills_loaded"], run["final"]) == ("run", 3, ["team/guide"], "Done.")
        assert (run["usage"]["output"], bool(run["cost_usd"])) == (3 * OUTPUT, True)
    user.model.script = follows("Hello.")
    user.by_hand("Hello.")  # Its hook fires after any that those runs could have set off.
    assert [run["kind"] for run in user.recorded(3, 3, 1)] == ["run", "run", "session"]


def test_an_agent_works_on_when_harness_is_broken_and_its_session_is_recorded_later(world, user):
    user.model.script = follows("Still here.")
    user.library.close()
    world.stop_daemon()
    world.config_file.write_text("not toml")

    assert "Still here." in user.by_hand("Hello.").stdout

    wait_until(lambda: "session was not recorded" in world.log())
    hooks_done(world)
    world.configure()
    user.recorded(1)
