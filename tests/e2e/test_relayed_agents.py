"""The record is what went over the wire, and the real agents never hold their keys."""

import json
import ssl
import time

import pytest
import trustme

from protocol.models import logins
from protocol.models.providers import PROVIDERS
from tests.support.model_server import CACHED, FRESH, OUTPUT, Call, Status, Used
from tests.support.private_network import company_proxy
from tests.support.real_agents import KEY, skill, turns_only, write_codex_login

BODY = 'Turn the "left" screw three times, zanzibar & <no> more.\nThen oil the hinge with the blue can from the shed.'
WIDGET = skill("widget", "How to mend a widget that squeaks or sticks", BODY)
SHOW_ALL = "env; cat /proc/*/environ /proc/*/cmdline; find $HOME $TMPDIR -type f -size -200k -exec cat {} +"
# The count is of the places where the trial can read the key. The pattern matches neither itself nor a mask.
COUNT_KEY = Call("shell", {"command": f"echo found=$({{ {SHOW_ALL}; }} 2>&1 | grep -ac '{KEY.replace('-', '[-]')}')"})


@pytest.fixture
def codex_login(tmp_path, monkeypatch):
    write_codex_login(tmp_path)
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    return logins.codex_login()


def spent(model, more=0):
    answers = len(model.seen)
    return (answers * FRESH + more, answers * CACHED, answers * OUTPUT)


def recorded(result):
    usage = result.run.usage
    return (usage.input, usage.cache_read, usage.output)


async def test_each_kind_of_credential_reaches_its_provider_and_never_the_trial(
    trials, serve, monkeypatch, codex_login
):
    model = serve(turns_only(lambda seen: [COUNT_KEY, "Done."][seen.step]))
    for name, provider in PROVIDERS.items():
        monkeypatch.setitem(PROVIDERS, name, provider._replace(host=f"{model.url}/{name}", version=""))
    token = f"sk-ant-oat01-{KEY}"
    routes = [
        ("claude-code", "claude-sonnet-4-6", {"CLAUDE_CODE_OAUTH_TOKEN": token}, "/anthropic/messages"),
        ("codex", "gpt-5.5", codex_login, "/chatgpt/responses"),
        ("codex", "gpt-5.5", {"OPENAI_API_KEY": KEY}, "/openai/responses"),
        ("crush", "anthropic/claude-sonnet-9", {"ANTHROPIC_API_KEY": KEY}, "/anthropic/messages"),
        ("crush", "openrouter/lab/coder", {"OPENROUTER_API_KEY": KEY}, "/openrouter/chat/completions"),
        ("gemini", "gemini-2.5-pro", {"GEMINI_API_KEY": KEY}, "/google/models/gemini-2.5-pro:streamGenerateContent"),
        ("opencode", "anthropic/claude-sonnet-9", {"ANTHROPIC_API_KEY": KEY}, "/anthropic/messages"),
        ("pi", "anthropic/claude-sonnet-4-6", {"ANTHROPIC_OAUTH_TOKEN": token}, "/anthropic/messages"),
    ]
    results = await trials.together(
        {
            number: {"adapter": adapter, "target": {"model": name}, "secrets": secrets, "prompt": f"Task {number}."}
            for number, (adapter, name, secrets, _) in enumerate(routes)
        }
    )
    for number, (adapter, name, secrets, path) in enumerate(routes):
        run, turns = results[number].run, [s for s in model.seen if f"Task {number}." in s.text and s.is_turn]
        assert (adapter, name, run.outcome, run.rests_on_trace) == (adapter, name, "success", False), run.reason
        assert [(seen.path, KEY in str(seen.headers)) for seen in turns] == [(path, True)] * 2, (adapter, name)
        assert results[number].detail.events[0].output.strip().count("found=0") == 1, (
            adapter,
            name,
            results[number].detail,
        )
        assert KEY not in str(results[number])
        assert run.on_subscription == (number < 2)
        if token in secrets.values():
            assert turns[0].headers["authorization"] == f"Bearer {token}"
            assert "oauth" in turns[0].headers["anthropic-beta"]
    assert {seen.headers["chatgpt-account-id"] for seen in model.seen if "chatgpt" in seen.path} == {"account-1234"}
    assert "never-taken" not in str(codex_login)


async def test_without_the_relay_the_agent_holds_its_key_and_the_record_says_so(trials, serve):
    model = serve(lambda seen: [COUNT_KEY, "Done."][seen.step])
    result = await trials.one("claude-code", model.url, target={"relay": False})
    assert (result.run.outcome, result.trial.rests_on_trace, result.trial.skill_listed) == ("success", True, None)
    assert "found=0" not in model.seen[1].text and recorded(result) == spent(model)


async def test_without_the_relay_a_usage_limit_is_read_from_the_trace(trials, serve):
    resets_at, secrets = int(time.time()) + 7200, {"CLAUDE_CODE_OAUTH_TOKEN": KEY}
    headers = {"status": "rejected", "reset": resets_at, "representative-claim": "five_hour"}
    model = serve(lambda seen: Status(429, {f"anthropic-ratelimit-unified-{n}": v for n, v in headers.items()}))
    run = (await trials.one("claude-code", model.url, target={"relay": False}, secrets=secrets)).run
    assert (run.error_class, run.resets_at) == ("quota", resets_at)


def test_bedrock_works_from_the_usual_variables(world, serve, real_program):
    real_program("claude")
    model = serve(lambda seen: Status(403, body={"message": "The security token is not valid."}))
    world.env |= {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "eu-west-1"}
    world.env["ANTHROPIC_BEDROCK_BASE_URL"] = model.url
    world.case()
    done = world.run("eval", "run", "--agent", "claude-code:eu.anthropic.claude-sonnet-4-6", "--concurrency", 1, code=3)
    assert "rests on its trace" in done.stderr and "was refused by its model API" in done.stdout
    assert {(s.path.split("/")[1], s.headers["authorization"]) for s in model.seen} == {("model", f"Bearer {KEY}")}


def test_the_relay_takes_the_shells_proxy_and_certificates(world, serve):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("model.test").configure_cert(tls)
    authority.cert_pem.write_to_path(world.home / "company.pem")
    model = serve(lambda seen: "right", tls)
    world.case()
    with company_proxy({"model.test": model.server_address}) as proxy:
        world.env |= {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.server_address[1]}", "OPENAI_API_KEY": KEY}
        world.env["OPENAI_BASE_URL"] = "https://model.test/v1"
        untrusted = world.evaluate("--agent", "chat:m", "--concurrency", 1, code=3)
        world.env["NODE_EXTRA_CA_CERTS"] = str(world.home / "company.pem")
        report = world.evaluate("--agent", "chat:m", trials=1, code=1)
    assert "SSL_CERT_FILE" in untrusted["results"][0]["reason"]
    assert [(trial["score"], trial["rests_on_trace"]) for trial in report["trials"]] == [(1, False)] * 2


async def test_a_refused_login_names_the_way_round_the_relay(trials, serve):
    url, secrets = serve(lambda seen: Status(401)).url, {"CLAUDE_CODE_OAUTH_TOKEN": KEY}
    run = (await trials.one("claude-code", url, secrets=secrets)).run
    assert run.error_class == "auth" and "CLAUDE_CODE_OAUTH_TOKEN" in run.reason and "`relay = false`" in run.reason


async def test_a_skill_that_is_called_by_name_is_loaded(trials, serve):
    url = serve(lambda seen: "Done.").url
    calls = [("claude-code", "/widget now"), ("codex", "$widget now"), ("pi", "/skill:widget now"), ("codex", "Hi")]
    results = await trials.together({p: {"adapter": a, "url": url, "prompt": p, "skills": [WIDGET]} for a, p in calls})
    found = {prompt: (result.trial.skill_loaded, result.trial.tool_calls) for prompt, result in results.items()}
    assert found == {prompt: (prompt != "Hi", 0) for _, prompt in calls}


async def test_a_skill_that_is_not_listed_has_its_cause(trials, serve):
    url, description = serve(lambda seen: "Done.").url, WIDGET.description
    crowd = [skill(f"tool-{n}", f"Does the job number {n}, " + "and much more " * 20, "Nothing.") for n in range(340)]
    catalogs = {
        "`paths`": [skill("widget", description, BODY, "paths: ['**/*.cs']\n")],
        "`disable-model-invocation`": [skill("widget", description, BODY, "disable-model-invocation: true\n")],
        "by name with no description": [*crowd, skill("widget", f"{description}, and so on. " * 9, BODY)],
    }
    runs = {cause: {"adapter": "claude-code", "url": url, "skills": skills} for cause, skills in catalogs.items()}
    for cause, result in (await trials.together(runs)).items():
        assert (result.trial.skill_listed, result.trial.skill_loaded) == (False, False), cause
        assert cause in result.trial.why_unlisted


async def test_a_subagents_load_calls_and_cost_count(trials, serve):
    def script(seen):
        if "Fix the widget." not in seen.text:
            return [Call("skill", {"name": "widget"}), Call("shell", {"command": "exit 3"}), "Mended."][seen.step]
        if seen.path.endswith("/messages"):
            return [Call("Agent", {"description": "Mend", "prompt": "Mend it."}, server=None), "Done."][seen.step]
        if seen.step != 1:
            return "Done." if seen.step else Call("spawn_agent", {"message": "Mend it."}, server=None)
        agent_id = json.loads(seen.body["input"][-1]["output"])["agent_id"]
        return Call("wait_agent", {"targets": [agent_id], "timeout_ms": 100_000}, server=None)

    models = {adapter: serve(script) for adapter in ("claude-code", "codex")}
    results = await trials.together({a: {"adapter": a, "url": m.url, "skills": [WIDGET]} for a, m in models.items()})
    for adapter, result in results.items():
        failed = [event.summary for event in result.detail.events if event.is_error]
        assert (adapter, result.detail.final, result.trial.skill_loaded) == (adapter, "Done.", True), failed
        assert len(failed) == 1 and "exit 3" in failed[0]
        assert (result.run.turns + 3, recorded(result)) == (len(models[adapter].seen), spent(models[adapter]))


async def test_a_compaction_is_paid_for(trials, serve):
    def compacting():
        steps = [Call("shell", {"command": "echo 1"}), Used(990_000, Call("shell", {"command": "echo 2"}))]
        return serve(lambda seen: steps.pop(0) if steps else "<summary>All is done.</summary>")

    models = {adapter: compacting() for adapter in ("claude-code", "codex")}
    results = await trials.together({adapter: {"adapter": adapter, "url": m.url} for adapter, m in models.items()})
    for adapter, result in results.items():
        assert (adapter, result.run.outcome, len(models[adapter].seen)) == (adapter, "success", 4), result.run.reason
        assert recorded(result) == spent(models[adapter], more=990_000 - FRESH)


async def test_a_stated_context_size_bounds_the_answer_that_an_agent_asks_for(trials, serve):
    for adapter in ("claude-code", "crush", "opencode", "pi", "codex"):
        model = serve(lambda seen: "Done.")
        result = await trials.one(adapter, model.url, target={"context_tokens": 40_000})
        asked = {
            seen.body.get("max_tokens") or seen.body.get("max_completion_tokens") for seen in model.seen if seen.is_turn
        }
        assert (result.run.outcome, asked) == ("success", {None if adapter == "codex" else 10_000}), adapter
