"""Which credential an agent gets, and where the relay takes it."""

import json
import os
import time

import pytest

from cli.planning.targets import Choice, choose_targets, resolve_agent
from protocol.agents.routes import behind_relay, route_of
from protocol.config import Config
from protocol.config.targets import Target
from protocol.errors import InputError
from protocol.messages.runs import Agent
from protocol.models import logins
from tests.support.real_agents import KEY, write_codex_login

GATEWAY = "https://gateway.test"


@pytest.mark.parametrize(
    ("table", "secrets", "url"),
    [
        ({"adapter": "claude-code"}, ["ANTHROPIC_API_KEY"], "https://api.anthropic.com/v1"),
        ({"adapter": "claude-code", "env": {"ANTHROPIC_BASE_URL": GATEWAY}}, ["ANTHROPIC_AUTH_TOKEN"], GATEWAY),
        ({"adapter": "claude-code", "env": {"CLAUDE_CODE_USE_VERTEX": "1"}}, ["ANTHROPIC_API_KEY"], None),
        ({"adapter": "claude-code", "relay": False}, ["ANTHROPIC_API_KEY"], None),
        ({"adapter": "claude-code"}, ["FORGE_TOKEN"], None),
        ({"adapter": "codex"}, ["CODEX_ACCESS_TOKEN"], None),
        ({"adapter": "pi", "model": "groq/m"}, ["GROQ_API_KEY"], "https://api.groq.com/openai/v1"),
        ({"adapter": "pi", "model": "mistral/m"}, ["MISTRAL_API_KEY"], None),
        ({"adapter": "pi", "model": "m", "base_url": GATEWAY}, ["LAB_KEY"], GATEWAY),
        # That key is the gateway's, and must not go to the provider.
        ({"adapter": "opencode", "model": "openai/m", "env": {"OPENAI_BASE_URL": GATEWAY}}, ["OPENAI_API_KEY"], None),
        ({"adapter": "jsonl", "command": ("mine",), "base_url": GATEWAY}, ["LAB_KEY"], None),
    ],
)
def test_a_key_goes_only_where_the_agent_would_have_sent_it(table, secrets, url):
    agent = Agent(target=Target(**table), secrets=dict.fromkeys(secrets, KEY) | {"TASK_TOKEN": "for-the-task"})
    route = route_of(agent)
    assert (route and route.url) == url
    if route:
        launched, real = behind_relay(agent, route, "http://relay")
        assert real == {launched.secrets[secrets[0]]: KEY} and launched.secrets["TASK_TOKEN"] == "for-the-task"
        assert KEY not in str(launched.secrets) and GATEWAY not in str(launched.target)


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    def agent_for(adapter, table=None, **shell):
        for name in ("claude", "codex", "gemini"):
            (tmp_path / name).touch(mode=0o755)
        monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "PATH": str(tmp_path), **shell})
        configured = table and Choice("mine", Target(adapter=adapter, **table))
        return resolve_agent(configured or choose_targets(Config(), [], [adapter], None)[0], Config())

    return agent_for


def test_codex_takes_its_own_login_before_a_key_while_that_is_good(resolve, tmp_path):
    file = write_codex_login(tmp_path / ".codex")
    before, chosen = file.read_bytes(), resolve("codex", OPENAI_API_KEY="billed-by-use")
    assert list(chosen.secrets) == [logins.CODEX_LOGIN] and file.read_bytes() == before
    assert json.loads(chosen.secrets[logins.CODEX_LOGIN])["tokens"]["refresh_token"] == ""
    assert "never-taken" not in logins.files_of({logins.CODEX_LOGIN: file.read_text()})[".codex/auth.json"]
    assert "list prices" in " ".join(chosen.login_notes())
    assert resolve("codex", OPENAI_BASE_URL=GATEWAY).secrets == {}
    write_codex_login(tmp_path / ".codex", expires_at=time.time() - 1)
    assert list(resolve("codex", OPENAI_API_KEY="billed-by-use").secrets) == ["OPENAI_API_KEY"]
    for text in (file.read_text(), "", "[]", '{"tokens": {"access_token": 1}}'):
        file.write_text(text)
        with pytest.raises(InputError, match="codex login"):
            resolve("codex")


def test_bedrock_gets_the_keys_of_one_profile(resolve, tmp_path):
    (tmp_path / ".aws").mkdir()
    profiles = "[default]\naws_access_key_id=A\n\n[work]\nAWS_ACCESS_KEY_ID = B\naws_secret_access_key = b%\n"
    (tmp_path / ".aws/credentials").write_text(profiles, encoding="utf-8-sig", newline="\r\n")
    env = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "work"}
    for chosen in (resolve("claude-code", **env, AWS_REGION="r"), resolve("claude-code", {"env": env}, AWS_REGION="r")):
        assert chosen.secrets == {"AWS_ACCESS_KEY_ID": "B", "AWS_SECRET_ACCESS_KEY": "b%"}
        assert chosen.agent.target.env["AWS_REGION"] == "r"
    with pytest.raises(InputError, match=r"profile sso.*export-credentials"):
        resolve("claude-code", **env | {"AWS_PROFILE": "sso"})


@pytest.mark.parametrize(
    ("adapter", "switch"), [("claude-code", "CLAUDE_CODE_USE_VERTEX"), ("gemini", "GOOGLE_GENAI_USE_VERTEXAI")]
)
def test_vertex_gets_the_file_that_is_named(resolve, tmp_path, adapter, switch):
    with pytest.raises(InputError, match="gcloud auth"):
        resolve(adapter, **{switch: "true"})
    (tmp_path / "account.json").write_text("{}")
    env = {switch: "true", "GOOGLE_APPLICATION_CREDENTIALS": "~/account.json"}
    assert resolve(adapter, **env).secrets == resolve(adapter, {"env": env}).secrets == {logins.GOOGLE_LOGIN: "{}"}


def test_a_target_without_the_relay_takes_the_shells_key(resolve):
    assert resolve("claude-code", {"relay": False}, ANTHROPIC_API_KEY=KEY).secrets == {"ANTHROPIC_API_KEY": KEY}


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("", "CLAUDE_CODE_OAUTH_TOKEN"),
        ("https://api.anthropic.com", "CLAUDE_CODE_OAUTH_TOKEN"),
        (GATEWAY, "ANTHROPIC_API_KEY"),
    ],
)
def test_a_gateway_gets_its_own_key_and_not_the_users_login(resolve, url, name):
    both = {"CLAUDE_CODE_OAUTH_TOKEN": "a-login", "ANTHROPIC_API_KEY": KEY}
    assert list(resolve("claude-code", ANTHROPIC_BASE_URL=url, **both).secrets) == [name]
    assert list(Target(adapter="claude-code", env={"ANTHROPIC_BASE_URL": url}).with_one_credential(both)) == [name]


@pytest.mark.parametrize(("plan", "is_relayed"), [("plus", True), ("team", True), ("business", False), ("edu", False)])
def test_codex_on_an_employers_plan_keeps_its_login_so_that_their_policies_load(tmp_path, plan, is_relayed):
    login = {"CODEX_AUTH_JSON": write_codex_login(tmp_path, plan=plan).read_text()}
    assert (route_of(Agent(target=Target(adapter="codex"), secrets=login)) is not None) == is_relayed
