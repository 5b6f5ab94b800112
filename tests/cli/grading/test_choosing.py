"""Which judge a name means, and where its key goes."""

import os

import pytest

from cli.planning.judges import find_judge
from cli.planning.targets import choose_targets
from protocol.config import Config
from protocol.errors import InputError
from protocol.files.decoding import decode

LOCAL = "http://127.0.0.1:11434/v1"


@pytest.fixture
def judge(monkeypatch, tmp_path):
    def find(name, variable=None, **config):
        monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), **({variable: "dummy-key"} if variable else {})})
        return find_judge(decode(Config, config, "harness.toml"), name)

    return find


@pytest.mark.parametrize(
    ("name", "variable", "advice"),
    [
        (None, "CLAUDE_CODE_OAUTH_TOKEN", "Pass --judge claude-code:haiku"),
        (None, "CODEX_ACCESS_TOKEN", "Pass --judge codex:"),
        (None, "GEMINI_API_KEY", "Pass --judge gemini-"),
        ("sonnet", "ANTHROPIC_API_KEY", "pass --judge claude-code:sonnet"),
        ("claude-haiku-4-5", "CLAUDE_CODE_OAUTH_TOKEN", "pass --judge claude-code:claude-haiku-4-5"),
        ("gemini-2.5-flash", "OPENAI_API_KEY", "needs GEMINI_API_KEY"),
        ("pi:some-model", "OPENAI_API_KEY", "pi cannot be a judge"),
    ],
)
def test_a_refusal_gives_the_option_for_the_login_at_hand(judge, name, variable, advice):
    with pytest.raises(InputError, match=advice):
        judge(name, variable)


def test_a_server_for_embeddings_gets_no_hosted_judge(judge):
    embeds = {"base_url": LOCAL, "embedding_model": "small"}
    assert "anthropic" in judge("claude-haiku-4-5", "ANTHROPIC_API_KEY", model_api=embeds).place
    assert judge("qwen3:8b", "OPENAI_API_KEY", model_api=embeds).place == LOCAL
    assert judge("claude-haiku-4-5", "ANTHROPIC_API_KEY", model_api=embeds | {"chat_model": "any"}).place == LOCAL


@pytest.mark.parametrize(
    ("agent", "variables", "model", "place"),
    [
        (
            "gemini",
            {"GEMINI_API_KEY": "key"},
            "gemini-3.8-flash",
            "https://generativelanguage.googleapis.com/v1beta/openai",
        ),
        (
            "pi:anthropic/claude-opus-5",
            {"ANTHROPIC_API_KEY": "key"},
            "claude-haiku-4-5",
            "https://api.anthropic.com/v1",
        ),
        ("opencode:xai/grok-4.7", {"XAI_API_KEY": "key"}, "grok-4.7", "https://api.x.ai/v1"),
        ("pi:coder:8b", {"OPENAI_BASE_URL": "http://localhost:11434/v1"}, "coder:8b", "http://localhost:11434/v1"),
    ],
)
def test_with_no_judge_named_the_agents_own_key_pays_for_a_small_one(monkeypatch, agent, variables, model, place):
    monkeypatch.setattr("os.environ", variables)
    judge = find_judge(Config(), None, choose_targets(Config(), (), [agent], None))
    assert (judge.model, judge.place, model in judge.note) == (model, place, True)
