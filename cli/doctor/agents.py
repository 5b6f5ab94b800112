"""Starts each sandbox, and each agent's program inside one."""

from cli import agents
from cli.doctor import Finding
from cli.session import Session
from protocol.adapters import ADAPTERS, adapter_named
from protocol.config import Config
from protocol.errors import HarnessError
from protocol.messages.runs import Prepare


async def check(session: Session, config: Config) -> list[Finding]:
    try:
        sandbox = (await session.ask(Prepare(agents.isolation(config), config.eval.sandbox))).sandbox
    except HarnessError as error:
        return [Finding("sandbox", "fail", str(error))]
    findings = [Finding("sandbox", "ok", f"{sandbox} started a process")]
    for name, target in config.eval_target.items():
        findings.append(await _try_agent(session, config, agents.Choice(name, target)))
    if not config.eval_target:
        installed = [name for name in ADAPTERS if (p := adapter_named(name).program) and agents.find_program(p)]
        for name in installed:
            findings.append(await _try_agent(session, config, agents.choose_targets(config, [], name, None)[0]))
        if not installed:
            hint = adapter_named("claude-code").install_hint
            findings.append(
                Finding("agents", "warn", f"none is on PATH. Install one (`{hint}`), or try `harness demo`")
            )
    return findings


async def _try_agent(session: Session, config: Config, choice: agents.Choice) -> Finding:
    name = f"agent {choice.name}" if choice.from_shell else f"target {choice.name}"
    try:
        chosen = agents.resolve_agent(choice, config)
        ready = await session.ask(Prepare(agents.isolation(config, chosen), config.eval.sandbox, chosen.agent))
    except HarnessError as error:
        return Finding(name, "warn" if choice.from_shell else "fail", str(error).replace("\n", ". "))
    detail = f"version {ready.agent_version} runs in the sandbox" if ready.agent_version else "its program is there"
    if chosen.agent.secrets:
        detail += f", with {', '.join(chosen.agent.secrets)} (not tried: that would cost money)"
    if ready.cost_known is False:
        model = choice.target.model
        return Finding(name, "warn", f'{detail}. No cost cap can hold until you add [budget.prices."{model}"]')
    return Finding(name, "ok", detail)
