"""From a judge's name to a judge: a model on an endpoint, or an agent's program on its own login."""

import os
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

import msgspec

from cli.grading.api_judge import ApiJudge
from cli.grading.judge import Judge
from cli.grading.login_judge import LoginJudge
from cli.planning import targets
from cli.planning.targets import Choice
from protocol.adapters import ADAPTERS
from protocol.config import Config
from protocol.errors import InputError
from protocol.models.providers import PROVIDERS, Provider, keys_of, maker_of


def find_judge(config: Config, chosen: str | None, agents: Sequence[Choice] = (), no_sandbox: bool = False) -> Judge:
    """`agents` are those under test. A judge of the same program logs in as they do."""
    api = config.model_api
    name = chosen or config.eval.judge_model or (api.chat_model if api else None)
    if name is None:
        for choice in agents:
            if choice.from_shell and (judge := _own_judge(config, choice, no_sandbox)):
                return judge
        raise InputError(f"there are judge graders or a case's `user`, and no judge model. {_how_to_choose(agents)}")
    adapter, has_model, model = name.partition(":")
    if adapter in ADAPTERS and ADAPTERS[adapter].judge:
        model = model or ADAPTERS[adapter].judge_model
        name, login = f"{adapter}:{model}", _login(config, adapter, agents)
        # The target's own arguments, pin and caps are for its trials.
        own = {"model": model, "args": (), "model_pin": None}
        choice = replace(login, name=f"the judge {name}", target=msgspec.structs.replace(login.target, **own))
        agent, backend = targets.resolve_agent(choice, config), "none" if no_sandbox else config.eval.sandbox
        if backend == "container":  # That needs a case's image.
            backend = "auto"
        return LoginJudge(name, agent.agent, targets.isolation(config, agent), backend)
    if adapter in ADAPTERS and has_model and not api:
        able = " and ".join(each for each in ADAPTERS if ADAPTERS[each].judge)
        raise InputError(f"{adapter} cannot be a judge: only {able} can. For its provider's API, pass --judge {model}")
    if name.lower() in ADAPTERS["claude-code"].model_aliases and not (api or os.environ.get("OPENAI_BASE_URL")):
        raise InputError(f"{name} is Claude Code's name for a model, so pass --judge claude-code:{name.lower()}")
    own_key = config.eval.read_key()
    if chosen and not own_key and _only_embeds(config) and _is_hosted(name):
        return ApiJudge(name, *_provider(name, "the judge"), config.budget.prices)
    return ApiJudge(name, *find_endpoint(config, name, "the judge", own_key), config.budget.prices)


def _own_judge(config: Config, choice: Choice, no_sandbox: bool) -> Judge | None:
    """The agent's small model, on the same login or key. A server with models of its own judges with the agent's."""
    target, adapter = choice.target, ADAPTERS[choice.target.adapter]
    name, own_model = adapter.provider or "openai", target.model
    if adapter.many_providers and own_model and not target.base_url:
        name, _, own_model = own_model.partition("/")
    if name not in PROVIDERS:
        return None
    provider = PROVIDERS[name]
    is_theirs = not own_model or own_model in adapter.model_aliases or _provider_of(own_model) is not None
    small = adapter.judge_model or provider.small_model
    model = small if small and (not target.base_url or (is_theirs and not adapter.many_providers)) else own_model
    key = _in_shell(*keys_of(name))
    judge: Judge
    if adapter.judge:
        judge = find_judge(config, f"{target.adapter}:{model}", [choice], no_sandbox)
    elif model and (key or target.base_url):
        judge = ApiJudge(model, _chat_url(provider, target.base_url), key, config.budget.prices)
    else:
        return None
    judge.note = f"The judge is {judge.model}, on the same login as {choice.name}. --judge chooses another"
    return judge


def find_endpoint(config: Config, model: str, role: str, own_key: str | None = None) -> tuple[str, str | None]:
    """The base URL that serves `model`, and the key for it."""
    if api := config.model_api:
        return api.base_url, own_key or api.read_key()
    return _provider(model, role, own_key)


def _provider(model: str, role: str, own_key: str | None = None) -> tuple[str, str]:
    """The model's name picks the provider, so that a key is only ever sent to its own."""
    name = _provider_of(model) or "openai"
    provider, variable = PROVIDERS[name], keys_of(name)[0]
    if key := own_key or _in_shell(variable):
        return _chat_url(provider, os.environ.get(provider.url_variable or "")), key
    adapter = next((each for each in ADAPTERS if ADAPTERS[each].judge and ADAPTERS[each].provider == name), None)
    instead = f". On a subscription, pass --judge {adapter}:{model}" if adapter and role == "the judge" else ""
    raise InputError(f"{role} {model} needs {variable} in your shell, or [model_api] in the config{instead}")


def _chat_url(provider: Provider, moved_to: str | None) -> str:
    return (moved_to or provider.host).rstrip("/") + (provider.chat_path or provider.version)


def _provider_of(model: str) -> str | None:
    """A gateway at OPENAI_BASE_URL serves Google's models too, and any whose name has a provider before it."""
    name = None if "/" in model else maker_of(model)
    return "openai" if name == "google" and os.environ.get("OPENAI_BASE_URL") else name


def _only_embeds(config: Config) -> bool:
    """A server on this machine that was set up for search, and serves no hosted model."""
    api = config.model_api
    is_local = api and urlsplit(api.base_url).hostname in ("localhost", "127.0.0.1", "::1")
    return bool(api and is_local and api.embedding_model and not (api.chat_model or api.utility_model))


def _is_hosted(model: str) -> bool:
    name = _provider_of(model)
    return name is not None and bool(_in_shell(keys_of(name)[0]))


def _login(config: Config, adapter: str, agents: Sequence[Choice]) -> Choice:
    """That of an agent under test, else the shell's, else a configured target's."""
    (shell,) = targets.choose_targets(config, (), [adapter], None)
    configured = [Choice(name, target) for name, target in config.eval_target.items()]
    candidates = [*agents, *([shell] if _in_shell(*ADAPTERS[adapter].credentials) else []), *configured, shell]
    return next(choice for choice in candidates if choice.target.adapter == adapter)


def _in_shell(*variables: str) -> str | None:
    return next((value for variable in variables if (value := os.environ.get(variable, "").strip())), None)


def _how_to_choose(agents: Sequence[Choice]) -> str:
    able = [name for name in ADAPTERS if ADAPTERS[name].judge]
    subscribed = [name for name in able if any(map(os.environ.get, ADAPTERS[name].subscriptions))]
    for adapter in (*(choice.target.adapter for choice in agents), *subscribed):
        if adapter in able:
            return f"Pass --judge {adapter}:{ADAPTERS[adapter].judge_model}, which uses the login of {adapter}"
    for provider in PROVIDERS.values():
        if provider.family and os.environ.get(provider.keys[0]):
            return f"Pass --judge {provider.small_model}, which uses your {provider.keys[0]}"
    return (
        "Pass --judge claude-code:haiku to use that agent's login, or --judge MODEL to use your OPENAI_API_KEY, "
        "ANTHROPIC_API_KEY or GEMINI_API_KEY, or set [model_api] chat_model in the config"
    )
