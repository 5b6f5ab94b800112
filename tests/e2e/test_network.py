"""A trial's way out. Every server here is the test's own, in the tests' network namespace."""

import json
import os
import subprocess
import sys
from pathlib import Path

import trustme

from tests.support.private_network import company_proxy, file_server, publish
from tests.support.real_agents import KEY
from tests.support.world import PRELUDE, Switch, of_arm, wait_until, write_files

FETCH = "curl --silent --show-error --fail --max-time 20"
HAS_SKILL = '[ -e "$HOME/.agents/skills/guide" ]'


def test_tools_work_through_the_users_own_proxy_indexes_and_certificates(world, tmp_path):
    authority, site = trustme.CA(), tmp_path / "site"
    authority.cert_pem.write_to_path(ca := world.home / "company.pem")
    publish(site)
    subprocess.run([sys.executable, "-m", "venv", world.home / "env"], check=True)
    with (
        file_server(site, tls=authority.issue_cert("files.test")) as secure,
        file_server(site) as plain,
        company_proxy({"files.test": secure.server_address, "plain.test": plain.server_address}) as proxy,
    ):
        address = f"http://me:proxy-word-1234@127.0.0.1:{proxy.server_address[1]}"
        world.env |= {"https_proxy": address, "HTTP_PROXY": address, "NO_PROXY": plain.server_address[0]}
        world.env |= dict.fromkeys(("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"), str(ca))
        world.env["PATH"] = f"{world.home}/env/bin:{world.env['PATH']}"
        pip = (
            f"\ufeff[global]\r\nindex-url = http://{plain.place}/simple\r\ntrusted-host = {plain.place}\r\ncert = {ca}"
        )
        npm = f"registry=https://files.test/npm/\ncafile={ca}\n//files.test/:_authToken=npm-word-1234\n"
        write_files(world.home, {".config/pip/pip.conf": pip, ".npmrc": npm})
        world.case(timeout_seconds=120)
        world.shell_agent(
            f"""
            {HAS_SKILL} || {{ finish wrong; exit; }}
            exec 3>&1 >&2; set -ex
            {FETCH} https://files.test/page http://plain.test/page http://{plain.place}/page
            PATH=/usr/bin:$PATH git clone -q https://files.test/.git clone
            pip download -q --disable-pip-version-check tiny
            npm install --no-audit --no-fund --no-update-notifier --fetch-retries=0 tiny
            node -e 'fetch("https://files.test/page").then(r => process.exit(r.ok ? 0 : 1))'
            finish "$(echo *.whl node_modules/*) $(env | grep -c word-1234 || :)" >&3
            """
        )
        report = world.evaluate(trials=1)
    trial = of_arm(report, "with")[0]
    assert trial["reason"] is None, world.json("runs", trial["run_id"])["stderr"]
    run = world.json("runs", trial["run_id"])
    assert run["final"] == "tiny-1-py3-none-any.whl node_modules/tiny 0"
    assert run["hosts"] == [plain.place, "files.test:443", "plain.test:80"]
    assert {head.split()[1] for head in proxy.seen} == {"files.test:443", "http://plain.test:80/page"}
    assert all("Proxy-Authorization: Basic bWU6cHJveHktd29yZC0xMjM0\r\n" in head for head in proxy.seen)


def test_an_agent_from_the_command_line_takes_the_users_proxy_to_its_model(world, serve, real_program):
    real_program("claude")
    model = serve(lambda seen: "right")
    with company_proxy({"model.test": model.server_address}) as proxy:
        world.env |= {"HTTP_PROXY": f"127.0.0.1:{proxy.server_address[1]}"}
        world.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": "http://model.test"}
        world.case()
        report = world.evaluate("--agent", "claude-code", trials=1)
    assert [trial["score"] for trial in report["trials"]] == [1, 1]


def test_a_trial_that_meets_a_407_from_the_users_proxy_has_no_score(world):
    with company_proxy({}, status=407) as proxy:
        world.env["HTTPS_PROXY"] = f"127.0.0.1:{proxy.server_address[1]}"
        world.case()
        world.shell_agent(f"{FETCH} https://files.test; finish wrong")
        report = world.evaluate(trials=1, code=3)
    assert {(trial["score"], "407" in trial["reason"]) for trial in report["trials"]} == {(None, True)}


def test_tests_that_need_a_server_outlast_a_killed_command(world, serve):
    """The grader asks the switch until it is on, and needs the server that the setup left."""
    switch = Switch(serve, False)
    waiting = f"{PRELUDE}while not {switch.read}: time.sleep(0.1)"
    check = {"type": "command", "run": [os.path.realpath(sys.executable), "-c", waiting]}
    world.case(check, setup=["sh", "-c", "sleep 100 &"], timeout_seconds=60)
    world.shell_agent("finish done")
    options = ("--fixed", "--trials=1", "--concurrency=2")
    process = world.start("eval", "run", *options)
    wait_until(lambda: {seen.model for seen in switch.server.seen} == {"with", "without"})
    process.kill()
    process.wait()
    switch.value = True
    [killed] = world.json("eval", "list")["suite_runs"]
    world.run("eval", "run", "--resume", killed["suite_run_id"], code=1)
    assert [trial["score"] for trial in world.json("eval", "show", killed["suite_run_id"])["trials"]] == [1, 1]


def test_a_fail_with_a_refused_address_is_inconclusive_until_it_is_named(world, tmp_path):
    write_files(tmp_path / "site", {"page": "right"})
    with file_server(tmp_path / "site") as private, file_server(tmp_path / "site", "127.0.0.1") as local:
        fetch = f"{FETCH} --noproxy '*' {private.place}/page; {FETCH} localhost:{local.server_port}/page"
        checks = {"type": "command", "run": ["sh", "-c", f"grep -q skill done && [ $({fetch}) = rightright ]"]}
        world.shell_agent(f"if {HAS_SKILL}; then echo skill > done; fi; finish done")
        names = [private.place, f"localhost:{local.server_port}"]

        world.case(checks)
        [result] = world.evaluate(code=1)["results"]
        assert result["verdict"] == "inconclusive"
        assert [word for word in (private.place, "`allow_hosts`", "`deny_hosts`") if word not in result["reason"]] == []

        for forbidding in ({"network": "none"}, {"deny_hosts": [private.place]}):
            world.case(checks, **forbidding)
            assert world.evaluate(code=1)["verdict"] == "fail"
        assert private.seen == local.seen == []

        suite = world.suite({"eval_target": "mine"}, [{"input": "Go", "expected": "right", "grader": "contains"}])
        world.shell_agent(f"if {HAS_SKILL}; then echo skill > done; fi; finish $({FETCH} {private.place}/page)")
        plain = world.json("suite", "run", suite, code=1)
        assert (plain["verdict"], private.place in plain["reason"]) == ("inconclusive", True)

        for settings, everywhere in (({"network": "host"}, []), ({}, names), ({"network": "none"}, names)):
            world.configure(eval={"allow_hosts": everywhere})
            world.case(checks, **settings)
            assert [trial["score"] for trial in of_arm(world.evaluate(trials=1), "with")] == [1], settings


def test_a_closed_port_on_the_trials_loopback_is_no_refusal_and_a_limit_is_named(world, tmp_path):
    with file_server(tmp_path, "127.0.0.1") as local:
        place = f"localhost:{local.server_port}"
        call = f"""printf '{{"type":"tool_call","tool":"Bash","output":"%s"}}\\n' "$({FETCH} {place} 2>&1)" """
        world.shell_agent(f"if [ -e big ]; then head -c 3000000 /dev/zero > big; else {call}; fi; finish wrong")
        world.case()
        world.case(name="full", setup=["touch", "big"], max_disk_mb=1)
        report = world.evaluate("--fixed", trials=1, code=1)
    [result] = report["results"]
    assert [trial["refused_hosts"] for trial in report["trials"]] == [[]] * 4
    assert "2 trials kept more than 1 MB on disk; raise `max_disk_mb` if it needs that." in result["notes"]


def test_what_the_agent_leaves_running_is_gone_before_grading_unless_it_is_kept(world):
    """It calls its own server through the proxy too, as a tool that ignores NO_PROXY would."""
    serve = "python3 -I -S -m http.server --bind 127.0.0.1 80 >/dev/null 2>&1 &"
    world.shell_agent(f"{serve} until {FETCH} --noproxy '' localhost >/dev/null; do sleep 0.1; done; finish done")
    check = {"type": "command", "run": [*FETCH.split(), "localhost"]}
    world.case(check, timeout_seconds=60)
    world.case(check, name="kept", timeout_seconds=60, keep_running=True)
    setups = {"set-up": ["touch", "made"], "served": ["sh", "-c", "sleep 100 &"]}
    for name, setup in setups.items():
        world.case(check, name=name, timeout_seconds=60, setup=setup)
    report = world.evaluate(trials=1)
    assert {trial["outcome"] for trial in report["trials"]} == {"completed"}
    assert {(t["case"], t["score"]) for t in report["trials"]} == {
        ("one", 0),
        ("kept", 1),
        ("set-up", 0),
        ("served", 0),
    }

    # What a server held is not stored, so a case with one cannot be graded by another command.
    check["run"].append("--head")
    world.case(check | {"exit": 7}, name="kept", timeout_seconds=60, keep_running=True)
    for name, setup in setups.items():
        world.case(check | {"exit": 7}, name=name, timeout_seconds=60, setup=setup)
    again = world.json("eval", "show", world.json("eval", "regrade", report["suite_run_id"])["suite_run_id"])
    scores = {(trial["case"], trial["score"]) for trial in again["trials"]}
    assert scores == {("one", 0), ("kept", None), ("set-up", 1), ("served", None)}


def test_on_a_shared_loopback_no_case_is_graded_on_the_server_of_another(world):
    serve = "python3 -I -S -m http.server --bind 127.0.0.1 28112 2>/dev/null & sleep 2; kill -0 $!"
    fetch = "import urllib.request as r; print(r.urlopen('http://' + 'localhost:28112/name').read().decode())"
    for name in ("one", "two"):
        check = {"type": "command", "run": ["sh", "-c", f'[ "$(python3 -I -S -c "$0")" = {name} ]', fetch]}
        world.case(check, name=name, setup=["sh", "-c", f"echo {name} > name; {serve}"], network="host")
    world.agent()
    trials = world.evaluate(trials=1)["trials"]
    assert [trial["score"] for trial in trials if trial["score"] is not None] == [1] * 4
    assert any("fixed port" in (trial["reason"] or "") for trial in trials)


def test_a_machine_that_allows_no_namespace_runs_a_case_that_serves_alone_and_says_so(world):
    unit = world.root / "unit"
    unit.write_text("SystemCallFilter=~@reboot\nRestrictNamespaces=user mnt pid ipc\n")
    limits = Path(__file__).parents[1] / "support" / "unit_limits.py"
    world.case(setup=["sh", "-c", "python3 -I -S -m http.server --bind 127.0.0.1 28111 & sleep 1; kill -0 $!"])
    world.agent()
    harness = [sys.executable, limits, unit, Path(sys.executable).with_name("harness")]
    done = subprocess.run(
        [*harness, "eval", "run", "--private", "--fixed", "--trials=1", "--json"],
        env=world.env,
        cwd=world.repo,
        capture_output=True,
        text=True,
    )
    assert "a trial can reach this machine's services" in done.stderr
    assert "one listens on port 28111, so it runs alone" in done.stderr
    assert [(result["delta"], result["runs"]) for result in json.loads(done.stdout)["results"]] == [(1, 2)]
