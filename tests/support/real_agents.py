"""The six real agent programs, as targets on a scripted model, and a way to run one trial of each in this process."""

import json
import os
from base64 import urlsafe_b64encode

import trio
from msgspec.structs import replace

from actors.execution.access import Access
from actors.execution.trial import TrialRun
from actors.execution.trial_folders import HostPaths
from protocol.adapters.base import Gateway
from protocol.config.targets import Target
from protocol.files.trees import File, digest
from protocol.messages.control import Upload
from protocol.messages.runs import Agent, Caps, Isolation, Probes, RunTrial, WorkspaceSpec
from protocol.messages.treatments import Treatment
from protocol.models.prices import Price
from protocol.records import Run, Trial
from protocol.skills import parse_skill

KEY = "dummy-agent-key-123456"
# Each adapter's program, model, key and what follows the host in its base URL.
AGENTS = {
    "claude-code": ("claude", "claude-sonnet-4-6", "ANTHROPIC_API_KEY", ""),
    "codex": ("codex", "gpt-5.5", "OPENAI_API_KEY", "/v1"),
    "crush": ("crush", "lab/coder:8b", "LAB_KEY", "/v1"),
    "gemini": ("gemini", "gemini-2.5-pro", "GEMINI_API_KEY", ""),
    "opencode": ("opencode", "lab/coder:8b", "LAB_KEY", "/v1"),
    "pi": ("pi", "lab/coder:8b", "LAB_KEY", "/v1"),
}
PRICE = {"input_per_mtok": 3, "cache_read_per_mtok": 0.3, "output_per_mtok": 15}
PATIENCE = 240  # No test waits this long: a fault that did would be a timeout, which fails it.


def add_target(world, adapter, url, name=None, **more):
    _, model, key, suffix = AGENTS[adapter]
    env_file = world.env_file(f"{adapter}.env", **{key: KEY})
    table = {"adapter": adapter, "model": model, "base_url": url + suffix, "env_file": env_file, "secrets_env": [key]}
    world.configure(eval_target={name or adapter: table | more})


def skill(slug, description, body, more=""):
    text = f"---\nname: {slug}\ndescription: {description}\n{more}---\n{body}\n"
    return replace(parse_skill(text, "repo", slug), files={"SKILL.md": File(text.encode())})


class Trials:
    """Runs trials with no daemon: a suite would pay for many of each. The skill under test is repo/widget."""

    def __init__(self, folder, find_program, gateway_url):
        self._paths = HostPaths(folder / "scratch" / "runs", ())
        self._find_program = find_program
        self._gateway = Gateway(gateway_url, "gateway-token")

    async def of_each(self, url, adapters=AGENTS, **options):
        return await self.together({adapter: {"adapter": adapter, "url": url, **options} for adapter in adapters})

    async def together(self, trials):
        results = {}

        async def run(name):
            results[name] = await self.one(**trials[name])

        async with trio.open_nursery() as nursery:
            for name in trials:
                nursery.start_soon(run, name)
        return results

    async def one(
        self,
        adapter,
        url=None,
        *,
        prompt="Fix the widget.",
        target=(),
        secrets=None,
        skills=(),
        delivery="project",
        usage_limit_seconds=0,
        **caps,
    ):
        name, model, key, suffix = AGENTS[adapter]
        program, catalog = self._find_program(name), digest(skills)
        table = {"model": model, "base_url": url and url + suffix, "outage_seconds": 1, **dict(target)}
        isolation = Isolation(path=os.environ["PATH"], programs=(program,))
        request = RunTrial(
            name=adapter,
            trial=Trial(suite_run_id="", repo="repo", skill="widget", case="one", adapter=adapter, trial=1),
            agent=Agent(
                target=Target(adapter=adapter, executable=program, **table),
                secrets={key: KEY} if secrets is None else secrets,
                prices={model: Price(**PRICE)},
            ),
            prompt=prompt,
            caps=Caps(**{"seconds": PATIENCE} | caps),
            workspace=WorkspaceSpec(
                isolation=isolation, backend="bubblewrap", scaffold="", fixtures="", checks="", seconds=60
            ),
            probes=Probes(),
            treatment=Treatment(catalog=catalog, delivery=delivery),
            usage_limit_seconds=usage_limit_seconds,
        )
        run = Run(run_id=adapter, name=adapter, sandbox="bubblewrap", started_at=0, agent_version="9.8.7")
        uploads = {"": Upload(key=""), catalog: Upload(key=catalog, skills=tuple(skills))}
        attempt = TrialRun(request, uploads, run, Access(self._gateway), self._paths)
        return await attempt.carry_out(_keep_nothing, trio.CancelScope())


async def _keep_nothing(*record):
    """The result has all that a test needs."""


def turns_only(script):
    return lambda seen: script(seen) if seen.is_turn else "A title"


def write_codex_login(folder, expires_at=4e9, plan="pro"):
    """As `codex login` leaves it. The access token's signature is KEY."""
    claims = {"exp": expires_at, "https://api.openai.com/auth": {"chatgpt_plan_type": plan}}
    signed = "".join(
        f"{urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip('=')}." for part in ({"a": 1}, claims)
    )
    tokens = {"id_token": f"{signed}id", "access_token": signed + KEY, "refresh_token": "never-taken"}
    folder.mkdir(exist_ok=True)
    (folder / "auth.json").write_text(json.dumps({"tokens": tokens | {"account_id": "account-1234"}}))
    return folder / "auth.json"
