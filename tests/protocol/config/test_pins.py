import pytest
import tomlkit

from protocol.config import load_config
from protocol.config.pins import ModelPin
from protocol.config.targets import Target
from protocol.errors import InputError

API = {"base_url": "http://gateway.test/v1", "env_file": "model.env", "api_key": "${MODEL_KEY}"}
PIN = {"route": "litellm", "model": "lab/coder"}


@pytest.fixture
def load(tmp_path):
    def load(**tables):
        (tmp_path / "harness.toml").write_text(tomlkit.dumps(tables))
        return load_config(tmp_path / "harness.toml")

    return load


@pytest.mark.parametrize(
    ("target", "pin", "problem"),
    [
        ({"model": "lab/coder"}, {}, "`model` or `model_pin`, not both"),
        ({"base_url": "http://a.test"}, {"gateway_url": "http://b.test"}, "not both"),
        ({}, {}, "needs `model_pin.gateway_url`"),
        ({"adapter": "codex"}, {}, "takes no pin"),
        ({}, {"route": "anthropic"}, "only the route litellm or openrouter"),
        ({"adapter": "claude-code"}, {"route": "openrouter", "providers": ["a"]}, "anthropic or litellm"),
        ({}, {"route": "openrouter"}, "needs `providers`"),
        ({}, {"route": "bedrock"}, "must be one of"),
        ({}, {"allow_fallbacks": True}, "can only be false"),
        ({}, {"providers": ["a"]}, "only be enforced on the openrouter route"),
        ({}, {"gateway_url": "https://me:secret@a.test"}, "no credentials"),
        ({}, {"modle": "x"}, "did you mean `model`"),
    ],
)
def test_a_pin_that_cannot_hold_does_not_load(load, target, pin, problem):
    with pytest.raises(InputError, match=f"harness.toml.*eval_target.t.*{problem}"):
        load(eval_target={"t": {"adapter": "crush", "model_pin": PIN | pin} | target})


def test_the_model_apis_key_is_lent_only_to_the_relay_and_for_its_own_endpoint(load):
    targets = {
        "same": {"adapter": "claude-code", "model_pin": PIN},
        "elsewhere": {"adapter": "crush", "model_pin": PIN | {"gateway_url": "http://other.test/v1"}},
        "unrelayed": {"adapter": "jsonl", "command": ["agent"], "model_pin": PIN},
    }
    config = load(model_api=API, eval_target=targets, harness={"daily": {"harness": "pi", "model_pin": PIN}})
    found = {n: (t.model, t.base_url, t.secrets_env) for n, t in (config.eval_target | config.harness).items()}
    assert found == {
        "same": ("lab/coder", "http://gateway.test", ("MODEL_KEY",)),
        "elsewhere": ("lab/coder", "http://other.test/v1", None),
        "unrelayed": ("lab/coder", None, None),
        "daily": ("lab/coder", "http://gateway.test/v1", ("MODEL_KEY",)),
    }


@pytest.mark.parametrize("names", [["MODEL_KEY"], ["*"]])
@pytest.mark.parametrize(("table", "key"), [("eval_target", "adapter"), ("harness", "harness")])
def test_no_table_can_give_an_agent_the_model_apis_key(load, table, key, names):
    with pytest.raises(InputError, match=f"`{table}.t.secrets_env` would give the agent MODEL_KEY"):
        load(model_api=API, **{table: {"t": {key: "pi", "env_file": "./model.env", "secrets_env": names}}})


@pytest.mark.parametrize(
    ("served", "accepted"),
    [
        *(
            (name, True)
            for name in ("lab/coder", "litellm/lab/coder", "openai/lab/coder", "lab/coder-20260131", "listed")
        ),
        *((name, False) for name in ("coder", "Lab/Coder", "lab/coder-mini", "lab/coder-2026", "x/y/lab/coder")),
    ],
)
def test_only_the_pinned_name_is_accepted(served, accepted):
    assert (ModelPin(**PIN, accept_served=("listed",)).mismatch(served, None) is None) == accepted


def test_attesting_the_model_alone_leaves_out_the_provider_and_nothing_else():
    pin = ModelPin(route="openrouter", model="m", providers=("a",), attest="model")
    assert (pin.mismatch("m", "B"), pin.missing("m", None)) == (None, None)
    assert pin.missing(None, "A")


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"model": "anthropic/claude", "base_url": "http://a.test/v1"}, ("OPENAI_API_KEY",)),
        ({"model": "anthropic/claude"}, ("ANTHROPIC_API_KEY", "ANTHROPIC_OAUTH_TOKEN")),
        ({"model": "groq/llama"}, ("GROQ_API_KEY",)),
    ],
)
def test_only_the_key_of_the_models_provider_is_taken_from_the_shell(settings, names):
    assert Target(adapter="pi", **settings).credentials() == names


@pytest.mark.parametrize(
    ("judge", "same"),
    [("z-ai/glm-5", True), ("fast", True), ("GLM-5-20260901", True), ("served", True), ("z-ai/glm-5-air", False)],
)
def test_a_judge_is_known_as_a_targets_model_by_any_of_its_names(judge, same):
    pin = ModelPin(route="litellm", model="z-ai/glm-5", gateway_model="fast", accept_served=("served",))
    assert Target(adapter="crush", model=pin.model, model_pin=pin).runs_model(judge) is same


@pytest.mark.parametrize(
    ("table", "key"),
    [
        ({"adapter": "codex"}, "OPENAI_API_KEY"),
        ({"adapter": "chat"}, "OPENAI_API_KEY"),
        (
            {"adapter": "pi", "model_pin": ModelPin(route="openrouter", model="m", providers=("p",))},
            "OPENROUTER_API_KEY",
        ),
        ({"adapter": "codex", "base_url": "http://lab.test/v1"}, "OTHER"),
    ],
)
def test_a_provider_is_sent_its_own_key_whatever_the_order(tmp_path, table, key):
    env_file = tmp_path / "agent.env"
    env_file.touch(0o600)
    env_file.write_text("OTHER=1\nOPENAI_API_KEY=2\nOPENROUTER_API_KEY=3\n")
    assert next(iter(Target(**table, env_file=str(env_file), secrets_env=("*",)).read_secrets())) == key
