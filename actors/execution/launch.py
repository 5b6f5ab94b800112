"""Makes an agent's process, for a trial and for a supervised run alike."""

import os
from collections.abc import Mapping

from trio.to_thread import run_sync

from actors.execution.sandbox_services import through_its_door
from actors.runtime import folders
from actors.sandbox import Sandbox
from actors.sandbox.reaped import Reaped
from protocol.adapters import ADAPTERS
from protocol.adapters.base import Gateway, LaunchContext
from protocol.adapters.mcp_servers import McpServer
from protocol.files.trees import File
from protocol.messages.runs import Agent
from protocol.messages.stand_ins import HEADER
from protocol.messages.treatments import FILES_FOLDER, Treatment
from protocol.models.logins import GOOGLE_LOGIN, SECRET_FILES, files_of
from protocol.system.process import Process
from protocol.system.proxies import sparing_loopback


async def launch(
    agent: Agent,
    sandbox: Sandbox,
    gateway: Gateway,
    run_env: Mapping[str, str],
    *,
    max_turns: int | None,
    by_search: bool,
    treatment: Treatment | None = None,
    auto_accept: bool = True,
    own_env: Mapping[str, str] | None = None,
) -> Process:
    """`run_env` is set last. With `own_env` the agent has the user's environment and HOME, and no sandbox."""
    inside, target = sandbox.inside, agent.target
    treatment = treatment or Treatment(catalog="")
    variables = {**target.env, **agent.secrets, "HOME": str(inside.home)}
    gateway, spec = through_its_door(gateway, sandbox), sandbox.plan.spec
    servers = {name: server.filled(variables) for name, server in treatment.mcp_servers.items()}
    for name in treatment.stand_ins:
        servers[name] = McpServer(url=gateway.url, headers={"Authorization": f"Bearer {gateway.token}", HEADER: name})
    context = LaunchContext(
        target=target,
        program=target.program(),
        home=inside.home,
        fixtures=inside.fixtures,
        temp=inside.temp,
        version=agent.version,
        secret_names=tuple(agent.secrets),
        max_turns=max_turns,
        gateway=gateway,
        by_search=by_search,
        as_root=os.geteuid() == 0 or sandbox.plan.container is not None,
        own_home=own_env is not None,
        auto_accept=auto_accept,
        provider_url=agent.provider_url,
        instructions=treatment.instructions,
        mcp_servers=servers,
        plugin=inside.home / FILES_FOLDER if treatment.is_plugin else None,
    )
    recipe = ADAPTERS[target.adapter].launch(context)
    logins = files_of(agent.secrets)
    secrets = {name: value for name, value in agent.secrets.items() if name not in SECRET_FILES}
    if GOOGLE_LOGIN in agent.secrets:
        secrets["GOOGLE_APPLICATION_CREDENTIALS"] = str(inside.home / SECRET_FILES[GOOGLE_LOGIN])
    if files := {name: File(text.encode()) for name, text in (recipe.home_files | logins).items()}:
        await run_sync(folders.lay_over, sandbox.host.home, files)  # A setup step may have left links there.
    env = {**(spec.env if spec else {}), **recipe.env, **target.env, **secrets, **run_env}
    if own_env is not None:
        return Reaped(recipe.argv, sparing_loopback({**own_env, **env}), sandbox.host.workspace)
    sandbox.port_watch.agent_argv = recipe.argv
    return sandbox.process(recipe.argv, env, lingers=bool(sandbox.plan.spec and sandbox.plan.spec.keep_running))
