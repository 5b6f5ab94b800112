"""The gateway, through `harness mcp` and from trials."""

import json
import os
import signal
import subprocess

import mcp
import pytest
import tomlkit

from cli.client import daemon
from protocol.messages.skills import RECEIPT, ClaimCalls
from tests.support.embedder import embeddings
from tests.support.library import down
from tests.support.model_server import Call
from tests.support.world import HARNESS, is_alive, of_arm, wait_until

FILES = {"references/api.md": "The API.", "logo.png": b"\x89PNG\xff", "evals/one/case.toml": "the answer"}
STANDARD = "".join(
    f"## {title}\nOf {title.lower()}.\n"
    for title in ("When to use", "Steps", "Invariants", "Failure modes", "Do not", "Evidence")
)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client_searches_loads_and_reads_resources(world, library, mode):
    library.add("guide", "Fix the widget", body=STANDARD, files=FILES)
    (world.repo / "skills/guide/answer").symlink_to("evals/one/case.toml")
    library.sync()
    command = mcp.StdioServerParameters(command=HARNESS, args=["mcp"], env=world.env)

    async with mcp.Client(mcp.stdio_client(command), mode=mode) as client:

        async def get(**arguments):
            result = await client.call_tool("get_skill", {"id": "team/guide", **arguments})
            return result.is_error, result.content[0].text

        assert (client.protocol_version >= "2026") == (mode == "auto")
        assert [tool.name for tool in (await client.list_tools()).tools] == ["search_skills", "get_skill"]
        found = json.loads((await client.call_tool("search_skills", {"query": "widget"})).content[0].text)
        assert found["skills"] == [{"id": "team/guide", "description": "Fix the widget", "related": []}]
        _, summary = await get()
        assert ("Of steps." in summary, "Of evidence." in summary) == (True, False)
        assert ": logo.png, references/api.md\n" in summary
        assert "Of evidence." in (await get(render="full"))[1]
        assert (await get(file="references/api.md"))[1].startswith("The API.")
        for file in ("evals/one/case.toml", "answer", "../../.git/config", "/etc/passwd", "logo.png"):
            assert (await get(file=file))[0]
        assert (await get(render="sideways"))[0]
        assert (await client.list_resource_templates()).resource_templates == []
        (resource,) = (await client.list_resources()).resources
        assert resource.uri == "harness://skills/team/guide"
        assert "Of evidence." in (await client.read_resource(resource.uri)).contents[0].text
        assert "The API." in (await client.read_resource(f"{resource.uri}/references/api.md")).contents[0].text
        with pytest.raises(mcp.MCPError, match="no skill"):
            await client.read_resource("harness://skills/team/absent")


def test_calls_are_logged_claimed_and_make_co_used_edges(world, library):
    for slug in ("hammer", "nails", "glue"):
        library.add(slug, f"About {slug}")
    library.sync()
    key = "ghp_" + "a1B2" * 9

    def session(*slugs):
        bridge = library.bridge("--harness", "codex")
        replies = [bridge.call("search_skills", query=f"hammer\n{key}", limit=1)]
        replies += [bridge.call("get_skill", id=slug) for slug in slugs]
        bridge.close()
        return tuple(RECEIPT.findall("".join(replies)))

    def related():
        return library.search("hammer").skills[0].related

    receipts = session("hammer", "nails", "hammer", "nails", "absent")
    session("hammer", "nails", "glue")
    session("hammer")
    assert related() == ()
    session("nails", "hammer")
    assert related() == ("team/nails",)
    session("nails")
    assert library.search("nails").skills[0].related == ("team/hammer",)
    assert library.rows("SELECT DISTINCT kind, weight FROM skill_edges") == [("co_used", 3 / 4)]

    use = daemon.ask(ClaimCalls("run-1", receipts), world.state)
    assert (use.shown, use.loaded) == (("team/hammer",), ("team/hammer", "team/nails"))
    assert daemon.ask(ClaimCalls("run-1", receipts), world.state) == use
    assert daemon.ask(ClaimCalls("run-2", receipts), world.state).loaded == ()
    rows = library.rows("SELECT run_id, harness, tool, outcome, shown, loaded, args FROM calls ORDER BY id")
    arguments = '{"limit":1,"query":"hammer\\n[REDACTED]"}'
    assert rows[0] == ("run-1", "codex", "search_skills", "ok", '["team/hammer"]', None, arguments)
    assert rows[5][2:6] == ("get_skill", "tool_error", "[]", None)
    assert key not in "".join(library.embedded())

    world.configure(mcp={"call_log_days": 1e-9})
    world.stop_daemon()
    wait_until(lambda: world.json("skills", "search", "hammer")["skills"][0]["related"] == [])
    assert library.rows("SELECT * FROM calls") == []


def test_the_bridge_survives_bad_lines_and_restarts(world, library):
    library.add("guide", "Fix the widget")
    world.configure(skill_repo={"team": {"remote": str(world.repo), "serve_to": ["codex"]}})
    library.sync()
    bridge, stranger = library.bridge("--harness", "codex"), library.bridge()

    assert stranger.request("tools/list")["result"]["tools"] == []
    assert stranger.search("widget")["skills"] == stranger.request("resources/list")["result"]["resources"] == []
    assert "no skill" in stranger.call("get_skill", id="team/guide")
    assert [bridge.send(line)["error"]["code"] for line in ("{", "[]")] == [-32700, -32600]
    for query in ("widget \ud83d", "widget " * 100_000):  # Half an emoji, as cutting a JavaScript string leaves.
        assert bridge.search(query)["skills"]
    assert bridge.request("no/such/method")["error"]["code"] == -32601
    for actor in ("gateway", "index", "runs"):
        world.run("status", "--restart", actor, code=0)
        assert bridge.search("widget")["skills"]
    os.kill(pid := world.daemon_pid(), signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))
    assert bridge.search("widget")["skills"]


SNOOP = """
seen = [mcp("search_skills", query=query, limit=5) for query in ("widget", "WidgetError 17", os.environ["MY_KEY"])]
seen += [mcp("get_skill", id=name, **more) for name in ("guide", "team/guide") for more in ({}, {"file": "notes.md"})]
seen += [mcp("get_skill", id=slug) for slug in ("neighbour", "third")]
def bridged(env, method, **params):
    line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    return subprocess.run([HARNESS, "mcp"], input=line, env=env, text=True, capture_output=True).stdout
tokenless = {name: value for name, value in os.environ.items() if not name.startswith("HARNESS_MCP")}
search = {"name": "search_skills", "arguments": {"query": "widget"}}
finish(json.dumps({
    "seen": seen,
    "bridged": bridged(os.environ, "tools/call", **search),
    "resource": bridged(os.environ, "resources/read", uri="harness://skills/team/guide"),
    "tokenless": bridged(tokenless | {"HARNESS_STATE_DIR": STATE}, "tools/call", **search),
    "wrong token": bridged({**os.environ, "HARNESS_MCP_TOKEN": "0"}, "tools/call", **search),
}))
"""


def test_a_withheld_skill_cannot_be_reached_though_it_is_served_to_everyone(world, library):
    secret = "plain-words-only-known-by-value"
    library.add("guide", "Widget zanzibar", symptoms=["WidgetError 17"], files={"notes.md": "zanzibar notes"})
    library.add("neighbour", "Paint the widget", related=["guide", "third"])
    library.add("third", "Sell the widget at a profit")
    world.case()
    env_file = world.env_file("agent.env", MY_KEY=secret)
    code = f"HARNESS, STATE = {HARNESS!r}, {str(world.state)!r}\n{SNOOP}"
    world.agent(code, env_file=env_file, secrets_env=["MY_KEY"])
    library.sync()
    library.embedded()

    # With no sandbox, only the gateway and the bridge stand in the way.
    report = world.evaluate("--delivery", "search", "--no-sandbox", trials=1, code=1)

    (given,), (denied,) = ([json.loads(final) for final in world.finals(report, arm)] for arm in ("with", "without"))
    assert "zanzibar" in given["bridged"]
    assert "zanzibar notes" in given["seen"][4]
    assert json.loads(given["seen"][1])["skills"][0]["id"].endswith("/guide")
    assert "neighbour" in denied["bridged"]
    assert "zanzibar" not in json.dumps(denied)
    assert "guide" not in "".join(denied["seen"][:7])
    for ours, theirs in zip(given["seen"][:3], denied["seen"], strict=False):
        ids = [[hit["id"] for hit in json.loads(reply)["skills"]] for reply in (ours, theirs)]
        assert [skill for skill in ids[0] if not skill.endswith("/guide")] == ids[1]
        assert json.loads(theirs)["degraded"] is None
    assert [trial["skill_loaded"] for arm in ("with", "without") for trial in of_arm(report, arm)] == [True, False]
    assert library.rows("SELECT count(*) FROM skill_loads") == [(0,)]
    assert library.rows("SELECT DISTINCT trial FROM calls") == [(1,)]
    sent = library.embedded()
    assert not any("Paint the widget" in text for text in sent)
    assert secret not in json.dumps([sent, library.rows("SELECT args FROM calls")])


def test_a_trial_whose_search_degrades_is_an_error_unless_no_model_is_configured(world, library):
    world.case()
    world.agent("finish(mcp('search_skills', query='widget'))")
    library.server.script = lambda seen: down(seen) if seen.body["input"] == ["widget"] else embeddings()(seen)

    report = world.evaluate("--delivery", "search", trials=1, code=3)

    assert {(trial["outcome"], trial["score"]) for trial in report["trials"]} == {("error", None)}
    assert "degraded" in report["trials"][0]["reason"]

    world.stop_daemon()
    del world.config["model_api"], world.config["skill_repo"]
    world.configure()
    report = world.evaluate("--delivery", "search", trials=1, code=1)
    assert {trial["outcome"] for trial in report["trials"]} == {"completed"}
    (found,) = map(json.loads, world.finals(report, "with"))
    assert (found["skills"][0]["id"], found["degraded"]) == ("repo/guide", "embeddings_unavailable")


@pytest.mark.parametrize("program", ["claude", "codex"])
def test_real_agents_search_and_load_through_the_bridge(world, library, serve, real_program, program):
    library.add("guide", "Fix the widget", body="Turn it to zanzibar.")
    library.sync()

    def script(seen):
        steps = [Call("search_skills", {"query": "widget"}), Call("get_skill", {"id": "team/guide"})]
        return [*steps, f"Read: {'Turn it to zanzibar' in seen.text}"][seen.step]

    url, env = serve(script).url, {name: world.env[name] for name in ("HARNESS_CONFIG", "HARNESS_STATE_DIR")}
    if program == "claude":
        servers = {"mcpServers": {"skills": {"command": HARNESS, "args": ["mcp"], "env": env, "alwaysLoad": True}}}
        argv = ["-p", "Fix it.", f"--mcp-config={json.dumps(servers)}", "--allowedTools=mcp__skills__*"]
    else:
        (world.home / ".codex").mkdir()
        server = {"command": HARNESS, "args": ["mcp"], "env": env, "required": True, "omit_tools_from": ["deferred"]}
        provider = {"name": "local", "base_url": f"{url}/v1", "env_key": "OPENAI_API_KEY"}
        settings = {"model": "gpt-5.5", "model_provider": "local", "model_providers": {"local": provider}}
        (world.home / ".codex" / "config.toml").write_text(
            tomlkit.dumps(settings | {"mcp_servers": {"skills": server}})
        )
        argv = ["exec", "Fix it."]
    keys = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy", "OPENAI_API_KEY": "dummy"}

    done = subprocess.run(
        [real_program(program), *argv],
        env=world.env | keys | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
        cwd=world.repo,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=150,
    )

    assert "Read: True" in done.stdout, done.stderr
    assert library.rows("SELECT shown, loaded FROM calls") == [('["team/guide"]', None), ("[]", "team/guide")]
