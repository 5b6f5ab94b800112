"""Suites on a real Dask cluster: a scheduler and two workers on loopback, under mutual TLS."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
import uuid
from contextlib import closing

import psutil
import pytest
import trustme

from cli.client import daemon
from cli.planning import targets
from protocol import VERSION
from protocol.config import Config, load_config
from protocol.messages.control import RestartActor
from tests.support.asking import IS_BLUE, USER, asks_by_tool, owner
from tests.support.cluster import Cluster
from tests.support.model_server import Call, ServedBy, Status
from tests.support.private_network import file_server
from tests.support.world import ANSWER_IS_RIGHT, PRELUDE, is_alive, paths_now, processes_with, wait_until

KEYS = {"one": "first-workers-own-8841", "two": "second-workers-own-8841"}


def two_workers(root):
    cluster = Cluster(root)
    try:
        cluster.start_scheduler()
        variables = ("MY_LOGIN", "OPENAI_API_KEY", "ANTHROPIC_API_KEY")
        for worker in [cluster.start_worker(name, **dict.fromkeys(variables, key)) for name, key in KEYS.items()]:
            worker.announced()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    yield from two_workers(tmp_path_factory.mktemp("clüster 1"))


@pytest.fixture
def cluster(shared, world):
    shared.admit(world)
    return shared


@pytest.fixture
def own_cluster(tmp_path, world):
    """For tests that harm it."""
    for cluster in two_workers(tmp_path / "cluster"):
        cluster.admit(world)
        yield cluster


class Agents:
    """Agents that report each start, and the chosen ones of which then hang, with a child."""

    def __init__(self, world, serve, hanging):
        self.marker = f"86400.{uuid.uuid4().int % 10**12}"
        self.starts = []
        self._world = world

        def start(seen):
            self.starts.append(seen.body["model"])
            return str(self.starts.index(seen.body["model"]) + 1 in hanging)

        server = serve(start)
        world.case()
        world.agent(
            f"""
            reply = post("{server.url}/chat/completions", {{"model": os.environ["HARNESS_RUN_ID"]}})
            if reply["choices"][0]["message"]["content"] == "True":
                emit("turn", cost_usd=0.25)
                subprocess.run(["sleep", "{self.marker}"], start_new_session=True)
            finish("right" if has_skill and load() else "wrong")
            """
        )

    def hanging(self):
        return processes_with(self.marker)

    def start_suite(self, hanging=1, concurrency=1):
        command = self._world.start("eval", "run", "--concurrency", concurrency, "--json")
        wait_until(lambda: len(self.hanging()) == hanging)
        return command

    def report(self, command, code):
        out, err = command.communicate(timeout=120)
        assert command.returncode == code, err + out
        wait_until(lambda: not self.hanging())
        return self._world.json("eval", "show", json.loads(out)["suite_run_id"])


def runs_of(world):
    return {run["run_id"]: run for run in world.json("runs", "--limit", 100)["runs"]}


def without(record, *names):
    return {name: value for name, value in record.items() if name not in names}


def test_a_suite_gives_the_same_records_and_verdict_as_locally(world, shared):
    world.skill(files={"scripts/answer.txt": "right"})
    world.skill("other", "Another widget skill")
    graders = (
        ANSWER_IS_RIGHT,
        {"type": "file_regex", "path": "out", "pattern": 'password = "looks-like-one"'},
        {"type": "command", "run": ["sh", "check.sh"]},
    )
    files = {"scaffold/old": "x", "fixtures/f": "given", "checks/check.sh": "grep -q right out && test -f built"}
    for delivery in ("search", "project"):
        world.case(*graders, name=delivery, delivery=delivery, setup=["touch", "built"], files=files)
    world.agent(
        """
        found = sorted(hit["id"] for hit in json.loads(mcp("search_skills", query="widget"))["skills"])
        folder = os.path.dirname(mine) if has_skill and load() else ""
        if "skills/guide" in found:
            folder = mcp("get_skill", id="guide").partition("other files are in ")[2].partition(":")[0]
        answer = open(folder + "/scripts/answer.txt").read() if folder else "wrong"
        open("out", "w").write(answer + ' password = "looks-like-one"'); os.remove("old")
        finish(json.dumps([answer, found, projected, open(os.environ["HARNESS_FIXTURES"] + "/f").read()]))
        """
    )

    def measure():
        report = world.evaluate("skills/guide", "--fresh", "--concurrency", 4, trials=3, code=0)
        trials = sorted(report["trials"], key=lambda trial: (trial["case"], trial["arm"], trial["trial"]))
        runs = [world.json("runs", trial["run_id"]) for trial in trials if trial["trial"] == 1]
        for run in runs:
            run["events"] = [without(event, "at") for event in run["events"]]
        varying = ("suite_run_id", "run_id", "started_at", "wall_seconds", "worker")
        result = {name: report["results"][0][name] for name in ("verdict", "reason", "delta", "delta_se")}
        return result, [without(record, *varying) for record in (*trials, *runs)]

    local = measure()
    shared.admit(world)
    assert measure() == local
    assert local[0]["delta"] == pytest.approx(2 / 3)
    assert {run["worker"] for run in runs_of(world).values()} == {None, "one", "two"}


def test_a_worker_holds_a_trial_to_its_network_and_its_limits(world, cluster, tmp_path):
    with file_server(tmp_path) as private, file_server(tmp_path) as named, file_server(tmp_path, "127.0.0.1") as local:
        world.case(allow_hosts=[named.place], max_disk_mb=5)
        world.shell_agent(
            f"""
            for place in {private.place} {named.place} {local.place}; do curl --silent $place/ >/dev/null; done
            [ -e "$HOME/.agents/skills/guide" ] && head -c 9000000 /dev/zero > /tmp/big
            finish right
            """
        )
        trials = {trial["arm"]: trial for trial in world.evaluate(trials=1)["trials"]}
    assert (private.seen, named.seen, local.seen) == ([], ["/", "/"], [])
    assert (trials["without"]["score"], trials["without"]["refused_hosts"]) == (1, [private.place])
    assert "`max_disk_mb`" in trials["with"]["reason"]


def test_secrets_are_the_workers_own_and_stay_there(world, cluster, serve):
    listener = serve(lambda seen: "heard")
    # These would pass if the graders, on the daemon's machine, were sent the key.
    leaked = [{"type": "final_regex", "pattern": "8841"}, {"type": "file_regex", "path": "out", "pattern": "8841"}]
    world.case(ANSWER_IS_RIGHT, *leaked, {"type": "command", "run": ["cat", "out"]}, delivery="search")
    world.agent(
        f"""
        key = os.environ["MY_LOGIN"]
        post("{listener.url}/chat/completions", {{"model": key, "run": os.environ["HARNESS_RUN_ID"]}})
        open("out", "w").write(key); open(key, "w").close(); print(key, file=sys.stderr)
        echo = mcp(key)
        finish("right " + key + str([key in echo, "OPENAI_API_KEY" in os.environ]))
        """,
        env_file="not-on-this-machine.env",
        secrets_env=["MY_LOGIN"],
    )
    report = world.evaluate("--concurrency", 4, trials=2)
    runs = runs_of(world)
    assert {seen.body["run"]: seen.body["model"] for seen in listener.seen} == {
        run_id: KEYS[run["worker"]] for run_id, run in runs.items()
    }
    assert {tuple(grade["passed"] for grade in t["graders"]) for t in report["trials"]} == {(True, False, False, True)}
    assert world.finals(report, "with") == ["right [REDACTED][False, False]"] * 2
    assert not [path for path in world.state.iterdir() if path.is_file() and b"-own-8841" in path.read_bytes()]
    assert not [node for node in cluster.nodes.values() if "-own-8841" in node.output.read_text()]


def test_the_callers_secrets_are_not_read(world, cluster, monkeypatch):
    world.agent(env_file=world.env_file("agent.env", MY_LOGIN="the-callers-own"), secrets_env=["MY_LOGIN"])
    monkeypatch.setenv("OPENAI_API_KEY", "the-callers-own")
    config = load_config(world.config_file)
    choices = targets.choose_targets(config, ["mine"], ["chat"], "m")
    assert [targets.resolve_agent(choice, config).agent.secrets for choice in choices] == [{}, {}]


def test_an_agent_from_the_command_line_logs_in_with_the_workers_key(world, cluster, serve):
    model = serve(lambda seen: "right" if "The steps of guide" in seen.text else "wrong")
    world.env |= {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "the-callers-own"}
    world.case(delivery="search")
    report = world.evaluate("--agent", "chat", "--model", "m", trials=1)
    assert {trial["arm"]: trial["score"] for trial in report["trials"]} == {"with": 1, "without": 0}
    assert {seen.headers["authorization"] for seen in model.seen} <= {f"Bearer {key}" for key in KEYS.values()}
    model.script = lambda seen: Status(401)
    assert len(world.evaluate("--agent", "chat", "--model", "m", "--fresh", "--concurrency", 1, code=3)["trials"]) == 1


def test_no_nodes_key_is_readable_even_in_an_exposed_folder(world, cluster, backend):
    tls = world.config_file.parent / "tls"
    cluster.authority.private_key_pem.write_to_path(tls / "authority.key")
    private = [*tls.glob("*.key"), *cluster.root.glob("*/config/tls/*.key"), *cluster.root.glob("*/config/*.env")]
    assert len(private) == 7
    world.case()
    world.agent(
        f"""
        def readable(path):
            try: return bool(open(path).read())
            except OSError: return False
        finish(json.dumps([path for path in {list(map(str, [tls / "ca.pem", *private]))!r} if readable(path)]))
        """,
        expose=[str(tls), str(cluster.root)],
    )
    (final,) = world.finals(world.evaluate(trials=1), "with")
    assert json.loads(final) == [str(tls / "ca.pem")]


def test_a_run_that_stays_on_this_machine_has_the_key_sealed_too(world, cluster, monkeypatch):
    monkeypatch.setenv("HARNESS_CONFIG", str(world.config_file))
    isolation = targets.isolation(Config())
    assert isolation.cluster is None
    assert str(world.config_file.parent / "tls" / "node.key") in isolation.sealed


def test_a_real_agent_finds_a_skill_through_the_relay(world, cluster, serve, real_program):
    def model(seen):
        steps = [Call("search_skills", {"query": "fix the widget"})]
        steps += [Call("get_skill", {"id": "repo/guide"})] * ("repo/guide" in seen.text)
        if "repo/guide" not in seen.text:  # The control comes by the text in another way.
            steps.append(Call("shell", {"command": "echo .ediug fo spets ehT | rev"}))
        return [*steps, "right" if "repo/guide" in seen.text else "wrong"][seen.step]

    real_program("codex")
    world.case(delivery="search")
    target = {"adapter": "codex", "model": "gpt-5.5", "base_url": f"{serve(model).url}/v1"}
    world.configure(eval_target={"codex": target | {"env_file": "agent.env", "secrets_env": ["OPENAI_API_KEY"]}})
    trials = world.evaluate(trials=1)["trials"]
    assert {t["arm"]: (t["score"], t["control_exposed"]) for t in trials} == {"with": (1, False), "without": (0, True)}
    assert all(trial["agent_version"] and trial["skill_loaded"] and not trial["rests_on_trace"] for trial in trials)
    assert {t["arm"]: (t["skill_listed"], t["served_model"]) for t in trials}["with"] == (True, "gpt-5.5")


def test_the_command_plays_the_user_of_an_agent_on_a_worker(world, cluster, serve, real_program):
    real_program("claude")
    world.case(IS_BLUE, user=USER)
    world.judge(serve(owner))
    target = {"adapter": "claude-code", "base_url": serve(asks_by_tool).url, "secrets_env": ["ANTHROPIC_API_KEY"]}
    world.configure(eval_target={"claude": target | {"env_file": "agent.env"}})
    assert [trial["score"] for trial in world.evaluate(trials=1)["trials"]] == [1, 1]


def test_a_pin_holds_on_a_worker_with_that_workers_key(world, cluster, serve):
    model = serve(lambda seen: ServedBy("cheap-model", "right"))
    world.configure(
        model_api={"base_url": f"{model.url}/v1", "env_file": world.env_file("api.env", MY_LOGIN="the-callers-own-1")}
        | {"api_key": "${MY_LOGIN}"},
        eval_target={"ask": {"adapter": "chat", "model_pin": {"route": "litellm", "model": "dear-model"}}},
    )
    world.case()
    [trial] = world.evaluate("--concurrency", 1, code=3)["trials"]
    run = world.json("runs", trial["run_id"])
    assert (trial["score"], run["outcome"]) == (None, "model_mismatch")
    assert [seen.headers["authorization"] for seen in model.seen] == [f"Bearer {KEYS[run['worker']]}"]


def test_large_files_go_both_ways(world, cluster):
    big = os.urandom(12 * 2**20)
    world.case({"type": "file_regex", "path": "big", "pattern": "the end$"}, files={"scaffold/big": big})
    world.agent("open('big', 'ab').write(b'the end'); finish(str(os.path.getsize('big')))")
    report = world.evaluate(trials=1)
    assert [trial["score"] for trial in report["trials"]] == [1, 1]
    assert world.finals(report, "with") == [str(len(big) + 7)]


def test_what_the_workers_lack_is_said_before_anything_runs(world, cluster):
    world.case()
    world.agent(env_file="agent.env", secrets_env=["OTHER_LOGIN"])
    assert "two: env_file" in (said := world.run("eval", "run", code=2).stderr)
    assert "OTHER_LOGIN is not defined" in said
    world.agent()
    assert "without a sandbox" in world.run("eval", "run", "--no-sandbox", code=2).stderr
    assert not runs_of(world)


def test_only_a_certificate_of_the_clusters_authority_gets_in(world, cluster):
    for name, node in cluster.nodes.items():
        ports = [c.laddr.port for c in psutil.Process(node.process.pid).net_connections() if c.status == "LISTEN"]
        assert len(ports) == (1 if name == "scheduler" else 2)
        replies = sorted(http_reply(port) for port in ports)
        assert replies == ([b""] if name == "scheduler" else [b"", b"HTTP/1.1 401"])  # The gateway's relay.
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname = False
    cluster.authority.configure_trust(anonymous)
    with (
        socket.create_connection(("127.0.0.1", int(cluster.address.rpartition(":")[2])), 30) as plain,
        pytest.raises(OSError, match=r"certificate required|reset"),
    ):
        anonymous.wrap_socket(plain).recv(1)
    cluster.admit(world, authority=trustme.CA())
    world.case()
    world.agent()
    assert "need an unexpired certificate from the authority" in world.run("eval", "run", code=3).stderr


def http_reply(port):
    with socket.create_connection(("127.0.0.1", port), 30) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        try:
            reply = connection.recv(12)
        except ConnectionResetError:
            return b""
    return reply if reply.startswith(b"HTTP") else b""


def test_cancelling_ends_the_remote_processes_and_keeps_their_cost(world, cluster, serve):
    suite = Agents(world, serve, hanging={1, 2, 3, 4})
    command = suite.start_suite(hanging=4, concurrency=6)  # Two wait for a slot.
    command.send_signal(signal.SIGINT)
    report = suite.report(command, 3)
    assert [(run["outcome"], run["cost_usd"]) for run in runs_of(world).values()] == [("cancelled", 0.25)] * 4
    assert (report["verdict"], len(suite.starts)) == ("partial", 4)


def test_remote_processes_end_with_the_runs_actor_and_with_the_daemon(world, cluster, serve):
    suite = Agents(world, serve, hanging={1, 2})
    command = suite.start_suite()
    first = suite.hanging()
    daemon.ask(RestartActor("runs"), world.state)
    wait_until(lambda: suite.hanging() not in ([], first) and len(suite.hanging()) == 1)
    assert runs_of(world)[suite.starts[0]]["cost_usd"] == 0.25
    os.kill(world.daemon_pid(), signal.SIGKILL)
    suite.report(command, 3)
    folders = "harness-*/*/" + "[0-9a-f]" * 12  # Of trials. The kept results of earlier tests stay.
    wait_until(lambda: not any(paths_now(node.temp, folders) for node in cluster.nodes.values()))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_worker_gives_one_error_and_a_recorded_retry(world, own_cluster, serve, how):
    suite = Agents(world, serve, hanging={3})
    command = suite.start_suite()
    victim = runs_of(world)[suite.starts[2]]["worker"]
    own_cluster.nodes[victim].process.send_signal(how)
    report = suite.report(command, 0)
    (error,) = [trial for trial in report["trials"] if trial["outcome"] == "error"]
    (retry,) = [trial for trial in report["trials"] if trial["attempt"] > 1]
    assert (error["run_id"], error["score"], error["attempt"]) == (suite.starts[2], None, 1)
    assert (retry["arm"], retry["trial"], retry["outcome"]) == (error["arm"], error["trial"], "completed")
    assert f"the worker {victim}" in error["reason"]
    assert (error["cost_usd"], error["known_cost_usd"]) == (None if how == signal.SIGKILL else 0.25, 0.25)
    assert sorted(suite.starts) == sorted(trial["run_id"] for trial in report["trials"])
    assert len(suite.starts) == 11


def test_an_adaptive_cluster_starts_workers_and_a_task_that_dask_reruns_is_not_paid_for_again(world, tmp_path, serve):
    with closing(Cluster(tmp_path / "cluster")) as cluster:
        cluster.start_adaptive().admit(world)
        suite = Agents(world, serve, hanging={1})
        command = suite.start_suite()
        manager = psutil.Process(cluster.nodes["scheduler"].process.pid)
        (worker,) = set(manager.children()) & set(psutil.Process(suite.hanging()[0]).parents())
        worker.kill()
        trials = suite.report(command, 0)["trials"]
    (error,) = [trial for trial in trials if trial["outcome"] == "error"]
    assert error["run_id"] == suite.starts[0]
    assert "was lost during the run" in error["reason"]
    assert sorted(suite.starts) == sorted(trial["run_id"] for trial in trials)


def test_a_finished_agent_does_not_run_again_when_its_worker_dies_in_grading(world, own_cluster, serve):
    suite = Agents(world, serve, hanging=())
    first = serve(lambda seen: str(len(first.seen) == 1))
    check = f"""{PRELUDE}
if "True" in str(post("{first.url}/chat/completions", {{"model": "m"}})["choices"]):
    subprocess.run(["sleep", "{suite.marker}"])
"""
    run = [os.path.realpath(sys.executable), "check.py"]
    world.case(ANSWER_IS_RIGHT, {"type": "command", "run": run}, files={"checks/check.py": check})
    command = suite.start_suite()
    own_cluster.nodes[runs_of(world)[suite.starts[0]]["worker"]].process.kill()
    report = suite.report(command, 0)
    assert [(trial["outcome"], trial["graders"][1]["passed"]) for trial in report["trials"]] == [
        ("completed", True)
    ] * 10
    assert len(suite.starts) == 10


def test_a_command_that_the_workers_lack_is_no_failed_check(world, cluster, serve):
    suite = Agents(world, serve, hanging=())
    world.case({"type": "command", "run": ["workers-own-agent"]})
    install_agent(world, "1.0")
    report = world.evaluate("--concurrency", 1, code=3)
    assert "one, two: the program `workers-own-agent` is not on its PATH" in report["results"][0]["reason"]
    assert (report["trials"], suite.starts) == ([], [])


def test_a_worker_can_join_while_a_suite_runs(world, own_cluster, serve):
    suite = Agents(world, serve, hanging={1, 2, 3, 4})
    suite.start_suite(hanging=4, concurrency=5)
    own_cluster.start_worker("late")
    wait_until(lambda: len(suite.starts) > 4)
    assert runs_of(world)[suite.starts[4]]["worker"] == "late"


def test_a_daemon_that_loses_its_worker_as_it_stops_still_stops_cleanly(world, own_cluster, serve):
    suite = Agents(world, serve, hanging={1})
    command = suite.start_suite()
    for name in KEYS:
        own_cluster.nodes[name].process.send_signal(signal.SIGSTOP)
    os.kill(pid := world.daemon_pid(), signal.SIGTERM)
    time.sleep(1)  # It now waits for the worker to end the trial.
    own_cluster.close()
    wait_until(lambda: not is_alive(pid))
    assert world.log() == ""
    assert [trial["outcome"] for trial in suite.report(command, 3)["trials"]] == ["error"]


def test_losing_the_scheduler_gives_a_partial_run_that_resumes(world, own_cluster, serve):
    suite = Agents(world, serve, hanging={5})
    command = suite.start_suite()
    own_cluster.nodes["scheduler"].process.kill()
    report = suite.report(command, 3)
    assert report["verdict"] == "partial"
    assert f"scheduler at {own_cluster.address} cannot be reached" in report["results"][0]["reason"]
    assert [trial["outcome"] for trial in report["trials"]].count("completed") == 4

    own_cluster.start_scheduler()
    for name in KEYS:
        own_cluster.nodes[name].announced(times=2)
    world.run("eval", "run", "--resume", report["suite_run_id"], code=0)
    trials = world.json("eval", "show", report["suite_run_id"])["trials"]
    assert sorted(trial["outcome"] for trial in trials) == ["completed"] * 10 + ["error"]
    assert sorted(suite.starts) == sorted(trial["run_id"] for trial in trials)


def test_workers_of_another_version_or_with_another_agent_get_no_trial(world, tmp_path):
    cluster = Cluster(tmp_path / "cluster")
    try:
        cluster.start_scheduler().admit(world)
        for name, version in {"plain": "1.0", "newer agent": "2.0", "no agent": None, "old": "1.0"}.items():
            install_agent(cluster.node(name), version)
        workers = [
            cluster.start_plain_worker("plain"),
            cluster.start_plain_worker("old", "import protocol; protocol.VERSION = '0.0.1'"),
            cluster.start_worker("newer agent", slots=1),
            cluster.start_worker("no agent"),
        ]
        for worker in workers:
            worker.announced()
        world.case()
        world.configure(eval_target={"mine": {"adapter": "jsonl", "command": ["workers-own-agent"]}})
        report = world.evaluate("--concurrency", 4, trials=3)
        assert [trial["outcome"] for trial in report["trials"]] == ["completed"] * 6
        assert world.finals(report, "with") == ["1.0"] * 3
        assert {run["worker"] for run in runs_of(world).values()} == {"plain"}
        said = world.run("doctor", code=0).stdout
        assert "3 workers with 5 slots" in said
        assert f"worker old: refused: it has Harness 0.0.1, and this is {VERSION}" in said
        assert "leaves out no agent: the program workers-own-agent is not found" in said
        assert "leaves out newer agent: it has version sha256:" in said
        assert "Dask's HTTP pages are open" in said
    finally:
        cluster.close()


def install_agent(node, version):
    folder = node.home / "bin"
    folder.mkdir()
    node.env["PATH"] = f"{folder}:{node.env['PATH']}"
    if version:
        (folder / "workers-own-agent").write_text(f"""#!/bin/sh\necho '{{"type": "result", "text": "{version}"}}'\n""")
        (folder / "workers-own-agent").chmod(0o755)


def test_dask_is_needed_only_with_a_cluster(world, tmp_path):
    missing = "import sys; sys.modules.update(dask=None, distributed=None, trio_asyncio=None, tornado=None)"
    with subprocess.Popen(
        [sys.executable, "-I", "-c", f"{missing}; from actors.main import main; main()"], env=world.env
    ) as without_dask:
        try:
            wait_until(world.daemon_pid)
            world.case(delivery="search")
            world.agent("finish(mcp('search_skills', query='widget'))")
            assert [trial["outcome"] for trial in world.evaluate(trials=1)["trials"]] == ["completed"] * 2
            Cluster(tmp_path).admit(world)
            assert "uv tool install '.[cluster]'" in world.run("eval", "run", code=2).stderr
        finally:
            without_dask.terminate()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"scheduler": "tcp://127.0.0.1:8786"}, "must start with tls://"),
        ({"scheduler": "tls://127.0.0.1:port"}, "must look like tls://HOST:8786"),
        ({"key_file": "tls/lost.key"}, "lost.key is not a file"),
        ({"ca_file": "tls/node.key"}, "holds no certificate"),
        ({"cert_file": "tls/ca.pem"}, "are not a certificate and its key"),
    ],
)
def test_a_bad_table_is_explained(world, tmp_path, change, said):
    Cluster(tmp_path).admit(world, **change)
    assert said in world.run("cluster", "worker", code=2).stderr
