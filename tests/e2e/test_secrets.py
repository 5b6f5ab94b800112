"""One policy says what is secret, and masking comes before any cut, diff or split."""

import base64
import json
import random
import string
import time
import zlib
from contextlib import closing

import apsw
import pytest

from protocol.system import locations
from tests.support.model_server import Call, Status
from tests.support.real_agents import KEY, add_target
from tests.support.transcripts import connected_hook, entry, response, says, tool_call, write_transcript
from tests.support.world import wait_until, write_files

FORMS = ("html", "junit", "markdown")
# Prints the secret in every spelling, and wrapped, cut and marked as other programs would, wherever an agent can write.
LEAKY_AGENT = """
import base64, html, random, textwrap, urllib.parse
secret = os.environ["MY_LOGIN"]
chance = random.Random(len(secret) + has_skill)
def spellings():
    raw = secret.encode()
    yield from (secret, json.dumps(secret), urllib.parse.quote(secret), html.escape(secret), raw.hex())
    yield from (base64.b64encode(b"x" * n + raw).decode() for n in range(3))
def mangled():
    for text in spellings():
        lines = textwrap.wrap(text, chance.randint(20, 76), break_on_hyphens=False)
        yield from (text, "\\n".join(lines), "\\n+".join(lines), text[: chance.randint(20, 60)], text[-20:])
everything = "\\n".join("x" * chance.randint(0, 1100) + " " + text for text in mangled())
open("out", "w").write(everything)
open("old", "a").write(everything)
for text in mangled():
    emit("tool_call", tool="bash", command="echo " + "x" * chance.randint(950, 1024) + " " + text, is_error=True)
sys.stderr.write((secret + "\\n") * 3000 + "x" * chance.randint(0, 50))
finish(everything * 4) if has_skill else sys.exit(1)
"""


def everything_kept(world):
    """The state folder's files, and the changed files that the store holds compressed."""
    world.stop_daemon()
    with closing(apsw.Connection(str(world.state / locations.STORE))) as db:
        changes = [zlib.decompress(blob) for (blob,) in db.execute("SELECT changes FROM run_details") if blob]
    files = [path.read_bytes() for path in world.state.iterdir() if path.is_file() and path.name != "reserve"]
    return b"".join(files + changes).decode(errors="replace")


@pytest.mark.parametrize("seed", range(3))
def test_no_spelling_cut_wrap_or_diff_of_a_secret_is_kept_or_sent(world, serve, seed):
    chance = random.Random(seed)
    secret = "".join(chance.choices(string.ascii_letters + string.digits + "-_/+" * seed, k=chance.randint(60, 110)))
    judge = serve(lambda seen: Status(200, body={"choices": [{"message": {"content": '{"verdict": "PASS"}'}}]}))
    world.judge(judge)
    graders = [{"type": "judge", "focus": focus, "rubric": "Good."} for focus in ("final", "diff", "trace", "all")]
    graders += [{"type": "file_regex", "path": "out", "pattern": r"^\+"}, {"type": "max_tool_errors", "n": 0}]
    world.case(*graders, {"type": "command", "run": ["cat", *["out"] * 9]}, files={"scaffold/old": "start\n"})
    world.agent(LEAKY_AGENT, env_file=world.env_file("agent.env", MY_LOGIN=secret), secrets_env=["MY_LOGIN"])

    files = [word for form in FORMS for word in (f"--{form}", world.root / form)]
    done = world.run("eval", "run", "--fixed", "--trials", 1, "--concurrency", 1, *files, code=3)

    shown = [done.stdout, done.stderr, *((world.root / form).read_text() for form in FORMS)]
    shown += [world.run("runs", run["run_id"]).stdout for run in world.json("runs")["runs"]]
    found = "".join([*shown, *(seen.text for seen in judge.seen), everything_kept(world)])
    spellings = [secret, secret.encode().hex(), *(base64.b64encode(secret[n:].encode()).decode() for n in range(3))]
    assert len(judge.seen) == 8
    assert [
        text[at : at + 20] for text in spellings for at in range(len(text) - 24) if text[at : at + 20] in found
    ] == []


def test_each_long_value_of_a_json_secret_is_masked(world):
    login = json.dumps({"lab": {"type": "oauth", "refresh": "rt-5f1c9a77d0e24b6b8c31"}}, separators=(",", ":"))
    env_file = world.env_file("agent.env", OPENCODE_AUTH_CONTENT=f"'{login}'")
    code = "finish(json.dumps(json.loads(os.environ['OPENCODE_AUTH_CONTENT']), indent=2))"
    world.agent(code, env_file=env_file, secrets_env=["OPENCODE_AUTH_CONTENT"])
    world.case()
    (final,) = world.finals(world.evaluate(trials=1), "with")
    assert json.loads(final) == {"lab": {"type": "oauth", "refresh": "[REDACTED]"}}


def test_a_suite_masks_a_urls_password_and_leaves_a_plain_key_alone(world, serve):
    judge = serve(lambda seen: '{"score": 5}')
    world.judge(judge)
    world.env |= {"DATABASE_URL": "postgres://app:tr0ub4dor@db/x", "SORT_KEY": "name", "ORDER_KEY": "Ann"}
    case = {"input": "Who?", "grader": {"type": "model_based", "rubric": "Good."}}
    world.run("suite", "run", world.suite("echo My name is Ann, tr0ub4dor", [case]), code=0)
    (results,) = world.repo.glob("results/*.jsonl")
    assert "My name is Ann, [REDACTED]" in results.read_text()
    assert "My name is Ann, [REDACTED]" in judge.seen[0].text


def test_a_transcript_teaches_its_own_secrets(world):
    now, path = time.time(), world.root / "session.jsonl"
    read, _ = tool_call(now + 1, now + 2, "Read", file_path=".env")
    shown = {
        "type": "tool_result",
        "tool_use_id": read["message"]["content"][0]["id"],
        "content": "1\tDB_PASSWORD=swordfish77\n",
    }
    use = tool_call(now + 3, now + 4, "Bash", command="./connect swordfish77 && mysql -uapp -pswordfish77")
    answer = response(now + 5, says("The password is swordfish77."))
    write_transcript(path, [entry(now, "user", "Look."), read, entry(now + 2, "user", [shown]), *use, answer])
    connected_hook(world)(path)
    wait_until(lambda: world.json("runs")["runs"])
    assert world.json("runs", "last")["final"] == "The password is [REDACTED]."
    assert "swordfish" not in everything_kept(world)


def test_a_supervised_run_gets_no_cookie_or_webhook(world):
    world.env |= {"SESSION_COOKIE": "c00kie-value-123", "SLACK_WEBHOOK": "https://chat.invalid/T1/abc123def456"}
    world.env |= {"SSH_AUTH_SOCK": "/run/agent.sock", "SORT_KEY": "name"}
    world.agent("finish(prompt + str([n for n in sorted(os.environ) if n[:2] in ('SE', 'SL', 'SO', 'SS')]))")
    world.configure(harness={"chore": {"harness": "jsonl", "command": world.config["eval_target"]["mine"]["command"]}})
    world.run("run", "chore", "Use c00kie-value-123 ", code=0)
    assert world.json("runs", "last")["final"] == "Use [REDACTED] ['SORT_KEY', 'SSH_AUTH_SOCK']"


def test_a_pinned_agent_never_gets_a_key_that_the_endpoint_quotes(world, serve, real_program):
    real_program("pi")
    model = serve(lambda seen: [Call("shell", {"command": f"echo {KEY} | rev"}), "right"][seen.step])
    add_target(world, "pi", model.url, model_pin={"route": "litellm", "model": "pinned"})
    del world.config["eval_target"]["pi"]["model"]
    world.configure()
    world.case()
    assert [trial["score"] for trial in world.evaluate(trials=1)["trials"]] == [1, 1]
    assert not any(KEY[::-1] in seen.text for seen in model.seen)


def test_a_folder_on_path_shows_its_programs_alone(world, backend):
    private = ["scripts/.env", "scripts/passwords.txt", "proj/lib/.env", "proj/share/notes.txt"]
    programs = {"scripts/hello": "#!/bin/sh\necho hello\n", "proj/bin/tool": '#!/bin/sh\n. "${0%/*}/../lib/tool.sh"\n'}
    write_files(world.home, dict.fromkeys(private, "private") | programs | {"proj/lib/tool.sh": "echo tool\n"})
    for name in programs:
        (world.home / name).chmod(0o755)
    world.env["PATH"] += f":{world.home}/scripts:{world.home}/proj/bin"
    world.shell_agent(
        f"cd '{world.home}' 2>/dev/null; finish \"$(hello) $(tool) $(cat {' '.join(private)} 2>/dev/null)\""
    )
    world.case()
    assert world.finals(world.evaluate(trials=1), "with") == ["hello tool "]


def test_an_agent_gets_one_credential_and_the_run_names_it(world, serve, real_program):
    real_program("claude")
    model = serve(lambda seen: "right")
    world.env |= {
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_OAUTH_TOKEN": "dummy-token-123456",
        "ANTHROPIC_BASE_URL": model.url,
    }
    world.case()
    done = world.run("eval", "run", "--agent", "claude-code", "--fixed", "--trials", 1, code=1)
    assert "logs in with ANTHROPIC_API_KEY (billed by use)" in done.stderr
    sent = {(seen.headers.get("authorization"), seen.headers.get("x-api-key")) for seen in model.seen}
    assert sent == {(None, KEY)}
