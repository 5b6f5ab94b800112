"""Starts each sandbox, and each agent's program inside one."""

import os

from cli.client import Client
from cli.doctor import Diagnosis
from cli.planning import targets
from protocol.adapters import ADAPTERS
from protocol.agents.machine import find_program
from protocol.config import Config
from protocol.config.targets import Target
from protocol.errors import HarnessError
from protocol.messages.runs import Prepare
from protocol.models.providers import PROVIDERS


async def check(client: Client, config: Config) -> list[Diagnosis]:
    try:
        ready = await client.ask(Prepare(targets.isolation(config), config.eval.sandbox))
    except HarnessError as error:
        return [Diagnosis("sandbox", "fail", str(error))]
    findings = [Diagnosis("sandbox", "ok", f"{ready.sandbox} confined a test trial as it should")]
    findings += [Diagnosis("sandbox network", "warn", f"a trial can {what}") for what in ready.leaves_open]
    for name, target in config.eval_target.items():
        findings.append(await _try_agent(client, config, targets.Choice(name, target)))
        findings += _gaps(f"target {name}", target, on_workers=bool(config.cluster))
    for name, harness in config.harness.items():
        findings += _gaps(f"harness {name}", harness) if harness.adapter else []
    if not config.eval_target and not config.cluster:  # On a cluster, the agents are the workers'.
        installed = [name for name in ADAPTERS if (p := ADAPTERS[name].program) and find_program(p)]
        for name in installed:
            # Only the provider matters here: `--model` will name the model.
            provider = next((name for name in PROVIDERS if os.environ.keys() & PROVIDERS[name].keys), "anthropic")
            model = f"{provider}/MODEL" if ADAPTERS[name].needs_model else None
            findings.append(await _try_agent(client, config, targets.choose_targets(config, [], [name], model)[0]))
        if not installed:
            detail = f"none is on PATH. Install one (`{ADAPTERS['claude-code'].install_hint}`), or try `harness demo`"
            findings.append(Diagnosis("agents", "warn", detail))
    return findings


async def _try_agent(client: Client, config: Config, choice: targets.Choice) -> Diagnosis:
    name = f"agent {choice.name}" if choice.from_shell else f"target {choice.name}"
    try:
        chosen = targets.resolve_agent(choice, config)
        ready = await client.ask(Prepare(targets.isolation(config, chosen), config.eval.sandbox, chosen.agent))
    except HarnessError as error:
        return Diagnosis(name, "warn" if choice.from_shell else "fail", str(error).replace("\n", ". "))
    detail = f"version {ready.agent_version} runs in the sandbox" if ready.agent_version else "its program is there"
    if chosen.agent.secrets:
        detail += f", with {', '.join(chosen.agent.secrets)} (not tried: that would cost money)"
    if ready.cost_known is False and not choice.from_shell:
        model = choice.target.model
        return Diagnosis(name, "warn", f'{detail}. No cost cap applies until you add [budget.prices."{model}"]')
    return Diagnosis(name, "ok", detail)


def _gaps(name: str, target: Target, *, on_workers: bool = False) -> list[Diagnosis]:
    """What the agent cannot report, and the caps and pins that are weaker for it."""
    adapter, pin = ADAPTERS[target.adapter], target.model_pin
    relayed = target.is_relayed_at_home() if name.startswith("harness ") else target.is_relayed()
    findings = []
    if not adapter.reports_tokens and not relayed:
        cap = "`max_tokens` cannot hold" if target.max_tokens else "no `max_tokens` could hold"
        detail = (
            f"{target.adapter} does not report its tokens, so they are null, {cap}, and a saving shows only in the "
            "cost that it works out itself. Through the relay, Harness counts them"
        )
        findings.append(Diagnosis(f"{name} caps", "fail" if target.max_tokens else "warn", detail))
    if target.adapter == "jsonl" and (target.max_tokens or target.max_cost_usd):
        detail = "turn, token and cost caps apply only if it prints `turn` events with those figures"
        findings.append(Diagnosis(f"{name} caps", "ok", detail))
    if not adapter.reports_served_model and not relayed:
        fix = "A `model_pin` attests it" if adapter.api else "It takes no `model_pin`"
        detail = f"{target.adapter} does not say which model answered, so a swapped model would go unseen. {fix}"
        findings.append(Diagnosis(f"{name} model", "warn" if adapter.api else "ok", detail))
    if target.adapter == "opencode" and not on_workers and not find_program("rg"):
        detail = "`rg` is not on PATH, so OpenCode downloads it in each trial, or cannot load a skill. Install ripgrep"
        findings.append(Diagnosis(f"{name} skills", "warn", detail))
    if target.env_file and not target.secret_names() and target.secrets_env is None:
        detail = f"nothing in {target.env_file} reaches the agent until `secrets_env` names it"
        findings.append(Diagnosis(f"{name} secrets", "warn", detail))
    if pin:
        detail = f"every response must name {pin.model}"
        if pin.attests_provider:
            detail += f" and the provider {' or '.join(pin.providers)}"
        else:
            detail += "; only the model is attested, not the provider that serves it"
        if not relayed:
            detail += ". The agent reports that itself, in its `turn` events"
        elif pin.route == "litellm":
            detail += f". That is reported by the gateway at {target.base_url}, which may repeat the name it was given"
        findings.append(Diagnosis(f"{name} pin", "ok" if relayed else "warn", detail))
    return findings
