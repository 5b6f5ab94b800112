"""Tries the sandbox and the agent's program for real, before anything is spent."""

import re
import sys

from msgspec.structs import replace
from trio.to_thread import run_sync

from actors.execution.proof import FIXTURES, broken_promises
from actors.execution.trial_folders import HostPaths, open_sandbox, run_command
from actors.sandbox import AUTOMATIC
from actors.sandbox.network import Network
from protocol.adapters import ADAPTERS
from protocol.errors import InputError
from protocol.messages.runs import Agent, Prepare, Readiness
from protocol.models.prices import price
from protocol.records import Usage

PROBE_SECONDS = 60
# A coding agent's run. At $3 and $15 for a million tokens it costs $0.44, the median of published trials.
USUAL_RESPONSES, USUAL_RESPONSE = 16, Usage(input=100, cache_read=30_000, cache_write=2_850, output=500)

_LINUX_FIX = (
    "Install bubblewrap (`apt install bubblewrap`; on Ubuntu 24.04 also "
    "`sysctl kernel.apparmor_restrict_unprivileged_userns=0`), or use Linux 6.2 or newer with Landlock."
)
_SRT_FIX = "Install Anthropic's sandbox runtime: `npm install -g @anthropic-ai/sandbox-runtime`"


async def prepare(request: Prepare, paths: HostPaths) -> Readiness:
    ready = await _proven_backend(request, paths)
    if request.agent is None:
        return ready
    version = await _version(request, request.agent, ready.sandbox, paths)
    usual = await _usual_cost(request.agent)
    return replace(ready, agent_version=version, cost_known=_cost_known(request.agent, usual), usual_cost_usd=usual)


async def _proven_backend(request: Prepare, paths: HostPaths) -> Readiness:
    if request.backend == "none":
        return Readiness(sandbox="none", has_own_loopback=False)
    # What has no case, such as a judge on an agent's login, has no image either.
    is_free = request.backend == "auto" or (request.backend == "container" and not request.isolation.container)
    candidates = AUTOMATIC if is_free else (request.backend,)
    problems, files = [], {"fixtures": FIXTURES}
    for backend in candidates:
        async with open_sandbox(paths, request.isolation, backend, files, network=Network(mode="none")) as sandbox:
            broken = await broken_promises(sandbox, paths)
        if not broken:
            open_ways = tuple(sandbox.leaves_open())
            return Readiness(sandbox=backend, has_own_loopback=sandbox.has_own_loopback, leaves_open=open_ways)
        problems.append(f"{backend}: {', and '.join(broken)}")
    fix = advice("auto" if is_free else request.backend, sys.platform)
    raise InputError(
        f"no sandbox works here ({'; '.join(problems)}). {fix} "
        "--no-sandbox runs the agent with your own access to every file."
    )


def advice(backend: str, platform: str) -> str:
    if backend == "container":
        return "Check the engine, and its arguments under [container]."
    if platform == "darwin":
        return f'{_SRT_FIX}, and leave `sandbox` at "auto". With Docker or Podman, a case can name an `image` instead.'
    return f"{_SRT_FIX}. On Linux it needs bubblewrap, socat and ripgrep." if backend == "srt" else _LINUX_FIX


async def _version(request: Prepare, agent: Agent, backend: str, paths: HostPaths) -> str | None:
    if ADAPTERS[agent.target.adapter].program is None:
        return None
    program = agent.target.program()
    async with open_sandbox(paths, request.isolation, backend, {}) as sandbox:
        result = await run_command(sandbox, [program, "--version"], agent.target.env, PROBE_SECONDS)
    if result.exit_code != 0:
        raise InputError(
            f"`{program} --version` fails in the sandbox: {result.output.strip()[-500:] or 'no output'}\n"
            "If it needs files outside its installation, list them in the target's `expose`."
        )
    # Warnings about the fresh HOME may come first, and their paths differ from run to run.
    last_line = result.output.strip().rpartition("\n")[2]
    version = re.search(r"\d+\.\d+[\w.+-]*", last_line)
    return version[0] if version else last_line[:100] or None


async def _usual_cost(agent: Agent) -> float | None:
    if (model := agent.target.model) is None:
        return None
    names = (model, ADAPTERS[agent.target.adapter].model_aliases.get(model.lower().removesuffix("[1m]")))
    cost = await run_sync(price, USUAL_RESPONSE, names, agent.prices, agent.target.base_url)
    return cost and cost.usd * USUAL_RESPONSES


def _cost_known(agent: Agent, usual_cost: float | None) -> bool | None:
    reports_cost = ADAPTERS[agent.target.adapter].reports_cost
    if agent.target.model is None or reports_cost is None or (reports_cost and not agent.target.base_url):
        return reports_cost or None
    return usual_cost is not None
