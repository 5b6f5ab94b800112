"""Cases that name an image, under real Podman. The conformance suite has what every back end promises."""

import json
import os
import shutil
import signal

from tests.support.containers import IMAGE, containers_of, use_podman
from tests.support.private_network import company_proxy, file_server
from tests.support.world import processes_with, wait_until, write_files

SHARED = "import os, sys; sys.exit(os.path.exists('old/a') or open('made').read() != 'by setup, by the agent')"


def test_files_go_in_and_out_and_an_edited_dockerfile_is_built_and_run_again(world):
    use_podman(world)
    world.agent("""
        import shutil
        shutil.rmtree("old")
        open("made", "a").write(", by the agent")
        open(os.environ["HARNESS_FIXTURES"] + "/given", "w").write("spoiled")
        open("huge", "w").truncate(2**30)
        os.symlink("/etc/passwd", "link")
        os.system("setsid sleep 600 & echo $! > left")
        mcp("get_skill", id="repo/guide")
        finish(" ".join([*sorted(os.listdir("/baked")), *map(os.path.basename, glob.glob("/trial/skills/*/*.sh"))]))
    """)
    world.skill(files={"tool.sh": "true"})
    files = {"scaffold/old/a": "a", "fixtures/given": "whole", "checks/hidden.py": SHARED, "solution/x": "", "data": ""}
    folder = world.case(
        {"type": "command", "run": ["python3", "hidden.py"]},
        {"type": "command", "run": ["sh", "-c", 'grep whole "$HARNESS_FIXTURES/given" && ! kill -0 "$(cat left)"']},
        {"type": "file_regex", "path": "made", "pattern": "by the agent"},
        {"type": "file_exists", "path": "huge"},
        {"type": "file_exists", "path": "link", "absent": True},
        {"type": "command", "run": ["only-in-the-image"]},
        setup=["sh", "-c", "printf 'by setup' > made"],
        dockerfile="Dockerfile",
        delivery="search",
        files=files | {"Dockerfile": f"FROM {IMAGE}\nCOPY . /baked\nRUN ln -s /bin/true /bin/only-in-the-image\n"},
    )

    report = world.evaluate(trials=1, code=1)

    assert [(trial["sandbox"], trial["score"]) for trial in report["trials"]] == [("container", 1)] * 2, report
    assert world.finals(report, "with") == ["Dockerfile data fixtures scaffold tool.sh"]
    assert world.finals(report, "without") == ["Dockerfile data fixtures scaffold"]
    again = world.run("eval", "run", "--fixed", "--trials", 1, "--json", code=1)
    assert json.loads(again.stdout)["results"][0]["reused"] == 2 and "Building" not in again.stderr
    write_files(folder, {"data": os.urandom(8)})
    edited = world.run("eval", "run", "--fixed", "--trials", 1, "--json", code=1)
    assert json.loads(edited.stdout)["results"][0]["reused"] == 0 and "STEP 2/3: COPY . /baked" in edited.stderr


def test_no_container_outlives_a_daemon_that_is_killed_with_its_engine_clients(world):
    use_podman(world)
    world.shell_agent("trap '' TERM; sleep 600")
    world.case(image=IMAGE)
    command = world.start("eval", "run", "--fixed", "--trials", 1, "--concurrency", 2)
    wait_until(lambda: [each["State"] for each in containers_of(world)] == ["running"] * 2)
    daemon = world.daemon_pid()
    one_client = max(processes_with(f"--label=test={world.root}\0"))

    for pid in (command.pid, daemon, one_client):
        os.kill(pid, signal.SIGKILL)

    wait_until(lambda: containers_of(world) == [])


def test_what_is_wrong_with_an_engine_or_an_image_is_said_before_any_trial(world):
    world.shell_agent("finish right")
    world.configure(container={"engine": ["no-such-engine"]})
    world.case(dockerfile="Dockerfile", files={"Dockerfile": f"FROM {IMAGE}\nRUN echo no such package; exit 7\n"})
    assert "no container engine answers (no-such-engine is not on PATH)" in world.run("eval", "run", code=2).stderr
    use_podman(world)
    said = world.run("eval", "run", code=2).stderr
    assert "case.toml: its image is not ready" in said and "no such package" in said
    assert world.json("runs")["runs"] == []


def test_arguments_for_a_cases_build_do_not_replace_the_base_of_the_agents_layer(world):
    use_podman(world, build_args=["--network=none", "--from", IMAGE, "--target=own"])
    shutil.copy("/bin/dash", shell := world.root / "agent-shell")
    answer = """printf '{"type": "result", "text": "%s"}\\n' "$(cat /baked)" """
    world.configure(eval_target={"mine": {"adapter": "jsonl", "command": [str(shell), "-c", answer]}})
    recipe = "FROM localhost/absent AS own\nRUN echo right > /baked\n"
    world.case({"type": "regex", "pattern": "right"}, dockerfile="Dockerfile", files={"Dockerfile": recipe})
    assert [trial["score"] for trial in world.evaluate(trials=1)["trials"]] == [1, 1]


def test_a_program_that_takes_no_proxy_reaches_a_host_by_its_name(world, tmp_path):
    use_podman(world)
    write_files(tmp_path / "site", {"page": "right"})
    with file_server(tmp_path / "site") as site, company_proxy({"files.test": site.server_address}) as proxy:
        world.env["ALL_PROXY"] = f"127.0.0.1:{proxy.server_address[1]}"
        world.case(image=IMAGE)
        world.shell_agent("finish $(for port in 80 443; do curl -sS --noproxy '*' http://files.test:$port/page; done)")
        assert world.finals(world.evaluate(trials=1), "with") == ["rightright"]
