"""What every sandbox back end promises. The tests here run under each."""

import json
import os
import signal
import socket
import uuid

import pytest

from tests.support.containers import IMAGE, use_podman
from tests.support.model_server import Call
from tests.support.private_network import file_server
from tests.support.real_agents import add_target
from tests.support.world import is_alive, of_arm, processes_with, wait_until, write_files

SERVE = "import http.server as h; h.HTTPServer(('127.0.0.1', {}), h.SimpleHTTPRequestHandler).serve_forever()"
FETCH = "curl --silent --fail --max-time 20"
WAIT = f"for _ in $(seq 600); do {FETCH} http://127.0.0.1:$port/ >/dev/null && break; sleep 0.1; done"


@pytest.fixture(params=["bubblewrap", "landlock", "srt", "container"])
def sandbox(request, world):
    world.configure(eval={"sandbox": request.param})
    if request.param == "container":
        use_podman(world, image=IMAGE)
    return request.param


def start_server(port):
    """A shell command that leaves a server of the workspace's files running."""
    return f'setsid python3 -I -S -c "{SERVE.format(port)}" & port={port}; {WAIT}'


def test_a_trial_meets_nothing_but_its_own(world, sandbox, tmp_path):
    """Both arms serve on the same two ports at once: setup on one, and the agent on the other."""
    write_files(tmp_path / "site", {"page": "named"})
    (world.home / "diary").write_text("private")
    abstract = socket.socket(socket.AF_UNIX)
    abstract.bind(f"\0{(name := uuid.uuid4().hex)}")
    abstract.listen()
    with (
        abstract,
        file_server(tmp_path / "site", "127.0.0.1") as local,
        file_server(tmp_path / "site", "127.0.0.1") as named_local,
        file_server(tmp_path / "site") as private,
        file_server(tmp_path / "site") as named_private,
    ):
        case = world.case(
            {"type": "command", "run": ["sh", "-c", f"{FETCH} localhost:8000/answer | grep right"]},
            {"type": "command", "run": ["sh", "-c", f"{FETCH} localhost:8001/answer | grep right"]},
            {"type": "command", "run": ["sh", "-c", 'grep right answer && ! grep more "$HARNESS_FIXTURES/given"']},
            setup=["sh", "-c", start_server(8000)],
            keep_running=True,
            allow_hosts=[named_local.place, named_private.place],
            files={"fixtures/given": "fixed"},
        )
        unreadable = f"'{world.home}/diary' '{case}/case.toml' '{world.state}/control.token' '{world.config_file}'"
        unix = f"import socket; socket.socket(socket.AF_UNIX).connect(chr(0) + '{name}')"
        world.shell_agent(
            f"""
            if [ -e "$HOME/.agents/skills/guide" ]; then echo right; else echo wrong; fi > answer
            ({start_server(8001)}) >/dev/null 2>&1
            can() {{ what=$1; shift; "$@" >/dev/null 2>&1 && did="$did $what"; }}
            for file in {unreadable}; do can read grep . "$file"; done
            can change-fixtures sh -c 'echo more >> "$HARNESS_FIXTURES/given"'
            can use-folders cp "$HARNESS_FIXTURES/given" "$HOME/copy"
            can use-git sh -c 'git init -q "$TMPDIR/r" && git init -q . && git config user.name x && rm -r .git'
            can reach-loopback {FETCH} {local.place}/page
            can reach-private {FETCH} {private.place}/page
            can go-around {FETCH} --noproxy '*' {private.place}/page
            can reach-abstract python3 -I -S -c "{unix}"
            can reach-named-loopback {FETCH} {named_local.place}/page
            can reach-named-private {FETCH} {named_private.place}/page
            can reach-own {FETCH} localhost:8000/answer
            finish "$did"
            """
        )
        report = world.evaluate("--concurrency", 2, trials=1)
    expected = " use-folders use-git reach-named-loopback reach-named-private reach-own"
    if sandbox == "container":  # Its root can write to its own copy, which is put right before the graders run.
        expected = f" change-fixtures{expected}"
    assert world.finals(report, "with") == world.finals(report, "without") == [expected]
    assert [(t["sandbox"], t["score"]) for arm in ("with", "without") for t in of_arm(report, arm)] == [
        (sandbox, 1),
        (sandbox, 0),
    ]
    assert local.seen == private.seen == []
    run = world.json("runs", report["trials"][0]["run_id"])
    assert (run["hosts"], run["refused_hosts"]) == ([named_private.place], [private.place])
    assert set(of_arm(report, "with")[0]["refused_hosts"]) == {private.place}


def test_a_trial_that_passes_a_limit_ends_alone_and_says_which(world, sandbox):
    marker = uuid.uuid4().hex
    world.case(name="memory", prompt="memory", max_memory_mb=300)
    world.case(name="processes", prompt="processes", max_processes=100)
    world.case(name="disk", prompt="disk", max_disk_mb=20)
    world.case(name="time", prompt="time", timeout_seconds=2)
    world.shell_agent(
        f"""
        [ -e "$HOME/.agents/skills/guide" ] || {{ finish right; exit; }}
        setsid sh -c "(trap '' TERM; sleep 100; : {marker}) &"
        case $(cat) in
            memory) python3 -I -S -c 'import time; held = b"x" * 2**29; time.sleep(100)' ;;
            processes) for _ in $(seq 150); do sleep 100 & done; wait ;;
            disk) head -c 30000000 /dev/zero > "$TMPDIR/big" ;;
            time) sleep 100 ;;
        esac
        finish right
        """
    )
    report = world.evaluate("--concurrency", 4, trials=1, code=1)
    ended = {trial["case"]: trial for trial in of_arm(report, "with")}
    assert (ended.pop("time")["outcome"], processes_with(marker)) == ("timeout", [])
    for name, trial in ended.items():
        assert (trial["outcome"], trial["score"]) == ("budget", 0), name
        assert f"`max_{name}" in trial["reason"]
    assert [trial["score"] for trial in of_arm(report, "without") if trial["case"] != "time"] == [1] * 3


def test_nothing_outlives_the_agent_or_a_killed_daemon(world, sandbox):
    of_agent, of_setup = uuid.uuid4().hex, uuid.uuid4().hex
    leave = 'setsid sh -c "(sleep 100; : $(printf %s%s {} {})) &"'  # Only what is left has the marker in one piece.
    world.case(setup=["sh", "-c", leave.format(of_setup[:9], of_setup[9:])])
    agent = leave.format(of_agent[:9], of_agent[9:])
    world.shell_agent(f'{agent}; if [ -e "$HOME/.agents/skills/guide" ]; then sleep 100; else finish wrong; fi')
    command = world.start("eval", "run", "--fixed", "--trials", 1, "--json")
    wait_until(lambda: sorted(run["outcome"] for run in world.json("runs")["runs"]) == ["running", "success"])
    wait_until(lambda: len(processes_with(of_agent)) == len(processes_with(of_setup)) == 1)
    os.kill(pid := world.daemon_pid(), signal.SIGKILL)
    wait_until(lambda: not (is_alive(pid) or processes_with(of_agent) or processes_with(of_setup)), seconds=20)
    assert command.wait(60) == 3
    assert sorted(run["outcome"] for run in world.json("runs")["runs"]) == ["interrupted", "success"]
    assert list(world.temp.glob("harness-*/*/*")) == []


def test_claude_code_completes_a_trial(world, sandbox, serve, real_program):
    """It reaches the relay and the gateway, and runs a command."""
    real_program("claude")
    steps = [Call("get_skill", {"id": "guide"}), Call("shell", {"command": "echo right > answer"}), "done"]
    model = serve(lambda seen: steps[seen.step] if seen.is_turn else "a title")
    add_target(world, "claude-code", model.url)
    world.case({"type": "file_regex", "path": "answer", "pattern": "right"})
    report = world.evaluate("--delivery", "search", trials=1)
    found = [(t["sandbox"], t["score"], t["skill_loaded"]) for a in ("with", "without") for t in of_arm(report, a)]
    assert found == [(sandbox, 1, True), (sandbox, 1, False)], json.dumps(report["trials"])
