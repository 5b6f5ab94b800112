"""The way from an agent to its model: where the relay sends its requests, and what it holds in place of the key."""

import re
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from protocol.adapters import ADAPTERS
from protocol.messages.runs import Agent
from protocol.models import logins
from protocol.models.providers import ANY_KEY, PROVIDERS

KEY_VARIABLE = "HARNESS_MODEL_KEY"

_MOVES_A_PROVIDER = re.compile(r"\w+_(BASE_URL|API_ENDPOINT)|OPENCODE_CONFIG\w*")
_KIND_OF_KEY = re.compile(r"sk-ant-oat|")  # Pi tells a login from an API key by this.


class Route(NamedTuple):
    url: str
    has_version: bool  # A provider's own address ends in its API's version. Agents differ in whether they add one.
    key_name: str | None = None

    def url_of(self, version: str, path: str) -> str:
        return self.url.rstrip("/") + ("" if self.has_version else version) + path


def route_of(agent: Agent) -> Route | None:
    """None if the agent must go to its model by itself."""
    target, adapter = agent.target, ADAPTERS[agent.target.adapter]
    settings = target.env | agent.secrets
    if not target.is_relayed() or logins.cloud_of(target.adapter, settings):
        return None
    own_key = next((name for name in target.credentials() if name in agent.secrets), None)
    first = next(iter(agent.secrets), None)
    if adapter.has_fixed_key_names:  # It also reads its address from the environment.
        url = target.base_url or settings.get(adapter.base_url_variable or "")
        key_name = own_key or (first if target.model_pin and target.model_pin.route != "anthropic" else None)
    else:
        url, key_name = target.base_url, first if target.base_url or target.model_pin else own_key
    if key_name in logins.UNRELAYABLE and not target.model_pin:
        return None
    if key_name == logins.CODEX_LOGIN and logins.is_managed(agent.secrets[key_name]):
        return None
    if url:
        return Route(url, False, key_name)
    if target.model_pin:
        return Route(PROVIDERS[target.model_pin.route].url, True, key_name)
    is_moved = adapter.many_providers and any(map(_MOVES_A_PROVIDER.fullmatch, settings))
    if key_name is None or is_moved or not logins.UNRELAYABLE.isdisjoint(agent.secrets):
        return None
    provider = "chatgpt" if key_name == logins.CODEX_LOGIN else adapter.provider or (target.model or "").split("/")[0]
    return Route(PROVIDERS[provider].url, True, key_name) if provider in PROVIDERS else None


def behind_relay(agent: Agent, route: Route, relay_url: str) -> tuple[Agent, Mapping[str, str]]:
    """The agent as it is to be launched, and the real value behind each stand-in that it holds."""
    target, adapter = agent.target, ADAPTERS[agent.target.adapter]
    address = adapter.base_url_variable if adapter.has_fixed_key_names else None
    withheld = (route.key_name, address, *((*ANY_KEY, *adapter.credentials) if target.model_pin else ()))
    given = {name: value for name, value in agent.secrets.items() if name not in withheld}
    real: dict[str, str] = {}
    if name := route.key_name:
        key = agent.secrets[name]
        if name == logins.CODEX_LOGIN:
            stand_in, real = logins.codex_stand_in(key)
        else:
            stand_in = "".join(_KIND_OF_KEY.findall(key)[:1]) + secrets.token_hex(16)
            real = {stand_in: key}
        if target.model_pin and not (adapter.has_fixed_key_names and name in adapter.credentials):
            name = adapter.credentials[0] if adapter.has_fixed_key_names else KEY_VARIABLE
        given = {name: stand_in, **given}
    elif adapter.has_fixed_key_names:  # The endpoint takes no key, but the agent asks nothing without one.
        given = {adapter.credentials[0]: secrets.token_hex(16), **given}
    env = {name: value for name, value in target.env.items() if name != address}
    target = replace(target, env={**adapter.relayed_env, **env})
    if adapter.many_providers and route.has_version and not target.model_pin:
        return replace(agent, target=target, secrets=given, provider_url=relay_url), real
    return replace(agent, target=replace(target, base_url=relay_url), secrets=given), real
