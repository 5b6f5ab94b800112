"""[eval_target.*]: what a trial runs as."""

import ipaddress
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from protocol import secrets
from protocol.adapters import ADAPTERS
from protocol.adapters.base import Settings
from protocol.config.models import check_url
from protocol.config.pins import ModelPin
from protocol.files.decoding import Amount, Positive, Text, suggest
from protocol.models.prices import OLLAMA_PORT
from protocol.models.providers import ANY_KEY, keys_of, maker_of
from protocol.secrets.redaction import Redactor
from protocol.system.confinement import NetworkMode, check_hosts

_ROUTES_OF_API = {"chat": ("litellm", "openrouter"), "messages": ("anthropic", "litellm"), None: ()}
_SET_BY_HARNESS = re.compile(r"HOME|TMPDIR|PWD|PATH|HARNESS_.*")


class Target(Settings, frozen=True, kw_only=True):
    model_pin: ModelPin | None = None
    executable: Text | None = None
    continue_args: tuple[str, ...] | None = None  # For jsonl: with these added, the command goes on with its last run.
    secrets_env: tuple[str, ...] | None = None
    expose: tuple[str, ...] = ()
    network: NetworkMode | None = None
    allow_hosts: tuple[str, ...] = ()
    deny_hosts: tuple[str, ...] = ()
    max_cost_usd: Amount | None = None
    max_tokens: Positive | None = None
    relay: bool | None = None  # On, but for a jsonl agent, which has to be written for it.
    outage_seconds: Positive = 120

    def __post_init__(self) -> None:
        if self.adapter not in ADAPTERS:
            raise ValueError(f"unknown adapter `{self.adapter}`; {suggest(self.adapter, ADAPTERS)}")
        if self.adapter == "jsonl" and not self.command:
            raise ValueError("the jsonl adapter needs `command`, the agent's program and arguments")
        if self.adapter != "jsonl" and self.command:
            raise ValueError("`command` is for the jsonl adapter; use `executable` and `args`")
        if self.adapter != "jsonl" and self.continue_args is not None:
            raise ValueError("`continue_args` is for the jsonl adapter")
        if self.context_tokens and self.adapter in ("gemini", "jsonl"):
            raise ValueError(f"`context_tokens`: the {self.adapter} adapter cannot be told its model's context size")
        if self.secrets_env and not self.env_file:
            raise ValueError("`secrets_env` needs the `env_file` that defines those names")
        check_url(self.base_url)
        check_hosts(self.allow_hosts, self.deny_hosts)
        if self.relay and self.adapter == "jsonl" and not self.base_url:
            raise ValueError("`relay` needs the `base_url` of the jsonl agent's model")
        if self.relay is False and self.model_pin and self.adapter != "jsonl":
            raise ValueError("`model_pin` is held by the relay, so `relay` cannot be false")
        if self.model_pin and self.adapter != "jsonl":  # That one names the model in its own trace.
            routes = _ROUTES_OF_API[ADAPTERS[self.adapter].api]
            if self.model_pin.route not in routes:
                takes = f"only the route {' or '.join(routes)}" if routes else "no pin; set `model`"
                raise ValueError(f"`model_pin`: the {self.adapter} adapter takes {takes}")
        elif self.adapter == "opencode" and self.model and "/" not in self.model and not self.base_url:
            raise ValueError(f"opencode needs the model's provider too, as in anthropic/{self.model}, or a `base_url`")
        for name in (*self.env, *(self.secrets_env or ())):
            if _SET_BY_HARNESS.fullmatch(name):
                raise ValueError(f"{name} is reserved: Harness sets it for each trial")
        for name, value in self.env.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
                raise ValueError(f"`env`: {name!r} cannot be an environment variable")
            is_path = name == "GOOGLE_APPLICATION_CREDENTIALS" and not value.lstrip().startswith("{")
            if not is_path and (secrets.secrets_among({name: value}) or Redactor().text(value) != value):
                raise ValueError(
                    f"`env.{name}` looks like a credential; put it in `env_file` and name it in `secrets_env`"
                )

    def args_to_continue(self) -> tuple[str, ...] | None:
        """None if it cannot continue a conversation."""
        return ADAPTERS[self.adapter].continue_args or self.continue_args

    def program(self) -> str:
        named = self.command[0] if self.command else None
        return self.executable or named or ADAPTERS[self.adapter].program or ""

    def is_relayed(self) -> bool:
        """Whether its trials' requests to the model are to go through Harness, if their route allows it."""
        return self.adapter != "jsonl" if self.relay is None else self.relay

    def is_relayed_at_home(self) -> bool:
        """Outside a trial the agent has the user's own login, so the relay is used only where it is needed."""
        return self.is_relayed() and bool(self.model_pin or (ADAPTERS[self.adapter].many_providers and self.base_url))

    def is_served_locally(self) -> bool:
        """By a server on this machine or its network, which is likely to answer one request at a time."""
        host = urlsplit(self.base_url or "").hostname or ""
        try:
            return not ipaddress.ip_address(host).is_global
        except ValueError:
            return bool(host) and ("." not in host or host.endswith((".local", ".lan", ".internal")))

    def is_billed(self, served_model: str | None) -> bool:
        """Whether somebody charges for its model: it is at its provider's address, or only a provider serves it."""
        if urlsplit(self.base_url or "").port == OLLAMA_PORT:
            return False
        is_at_a_provider = not self.base_url and bool(ADAPTERS[self.adapter].credentials)
        return is_at_a_provider or any(maker_of(model) for model in (served_model, self.model) if model)

    def url_secrets(self) -> dict[str, str]:
        """Some gateways take their token in the address."""
        parts = re.findall(r"[\w.~+=-]{16,}", urlsplit(self.base_url or "").path)
        return {
            f"BASE_URL_TOKEN_{number}": part
            for number, part in enumerate(parts)
            if not part.replace("-", "").islower() or re.search(r"\d", part)
        }

    def subscription_in(self, given: Mapping[str, str]) -> bool:
        return not given.keys().isdisjoint(ADAPTERS[self.adapter].subscriptions)

    def runs_model(self, model: str) -> bool:
        """Whether `model` looks like its own, by any of its names. Good for a warning, and too loose for a pin."""
        pin = self.model_pin
        names = (self.model, *((pin.gateway_model, *pin.accept_served) if pin else ()))
        return _family_name(model.removeprefix(f"{self.adapter}:")) in {_family_name(name) for name in names if name}

    def credentials(self) -> tuple[str, ...]:
        """Any one of these logs it in. No provider's key is among them that would go to another provider."""
        adapter = ADAPTERS[self.adapter]
        if self.model_pin and self.model_pin.route == "openrouter" and adapter.api:
            return keys_of("openrouter")
        if not adapter.many_providers:
            return adapter.credentials
        if self.base_url:
            return keys_of("openai")
        provider, slash, _ = (self.model or "").partition("/")
        logins = [name for name in adapter.credentials if name not in ANY_KEY]
        return (*keys_of(provider), *logins) if slash else adapter.credentials

    def with_one_credential(self, given: dict[str, str]) -> dict[str, str]:
        """Given two, an agent picks by itself, and may bill a key where a subscription is paid for already."""
        adapter = ADAPTERS[self.adapter]
        order = sorted(self.credentials(), key=lambda name: name not in adapter.subscriptions)
        url = self.base_url or self.env.get(adapter.base_url_variable or "")
        # A gateway's own key is the one that is meant for it. It must not be sent the user's login instead.
        if url and urlsplit(url).hostname != "api.anthropic.com":
            order.sort(key=lambda name: (name != "ANTHROPIC_AUTH_TOKEN", name in adapter.subscriptions))
        spare = [name for name in order if name in given][1:]
        return {name: value for name, value in given.items() if name not in spare}

    def login_hint(self) -> str:
        adapter = ADAPTERS[self.adapter]
        knows_provider = (self.model_pin and adapter.api == "chat") or (
            adapter.many_providers and "/" in (self.model or "")
        )
        return f"Set {' or '.join(self.credentials())}" if knows_provider else adapter.login_hint

    def secret_names(self) -> tuple[str, ...]:
        return ADAPTERS[self.adapter].default_secrets if self.secrets_env is None else self.secrets_env

    def read_secrets(self) -> dict[str, str]:
        if not self.env_file:
            return {}
        if self.secrets_env is None:
            values = secrets.read_env_file(Path(self.env_file))
            return self.with_one_credential({name: values[name] for name in self.secret_names() if values.get(name)})
        given = self.with_one_credential(secrets.select(Path(self.env_file), self.secrets_env))
        # The first is sent as the key. A provider's own address must never get another party's secret for that.
        own = () if self.base_url else self.credentials()
        return dict(sorted(given.items(), key=lambda secret: secret[0] not in own))


def _family_name(model: str) -> str:
    """Without its provider and its date."""
    return re.sub(r"-\d{4}-?\d\d-?\d\d$", "", model.rpartition("/")[2].lower())
