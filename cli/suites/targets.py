"""The systems under test: a command, a model or an agent. Each answers one input."""

import os
import shlex
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import trio

from cli.engine.grading import Scheme
from cli.engine.runner import Runner
from cli.graders.base import Missing
from cli.judge import find_endpoint
from cli.session import ConnectionLost
from cli.suites.definition import Suite, SuiteCase
from cli.suites.model import Outcome
from cli.terminal import note
from protocol.config import Config
from protocol.errors import ActorDied, InputError, ModelApiError
from protocol.messages.runs import CommandResult, TrialResult
from protocol.messages.suites import MAX_OUTPUT_BYTES, Finished, RunCommand
from protocol.prices import price
from protocol.records import Usage

if TYPE_CHECKING:
    from protocol.model_api import ModelApi

TIMEOUT_SECONDS = 120
CONCURRENCY = 4
CUSTOM_SECONDS = 60
SHOWN_CHARS = 2000
FAILURES_IN_A_ROW = 8  # Each after its own retries. By then the API is down.


@dataclass(frozen=True, slots=True)
class Answer:
    """Raw."""

    outcome: Outcome
    text: str = ""
    reason: str | None = None
    seconds: float = 0.0
    usage: Usage | None = None
    cost_usd: float | None = None
    agent: TrialResult | None = None


class Target:
    name: str
    secrets: Mapping[str, str] = {}
    concurrency = CONCURRENCY

    async def prepare(self, runner: Runner, suite_run_id: str) -> None:
        """Find out, at no cost, whether it can run."""

    async def answer(self, runner: Runner, case: SuiteCase, scheme: Scheme, repeat: int, attempt: int) -> Answer:
        raise NotImplementedError


def find_target(suite: Suite, config: Config, *, no_sandbox: bool) -> Target:
    table = suite.settings.target
    if table.command:
        return CommandTarget(suite, table.command)
    if table.model:
        return ModelTarget(suite, table.model, config)
    from cli.suites.agent_target import AgentTarget

    return AgentTarget(suite, config, no_sandbox=no_sandbox)


class Caller:
    """Has the daemon run commands in this process's directory and environment."""

    def __init__(self) -> None:
        self._directory = os.getcwdb()
        self._env = b"\0".join(b"=".join(pair) for pair in os.environb.items())

    async def run(
        self, runner: Runner, argv: tuple[str, ...], stdin: str, seconds: float, env: Mapping[str, str]
    ) -> Finished:
        request = RunCommand(
            argv=argv,
            directory=self._directory,
            env=self._env + "".join(f"\0{name}={value}" for name, value in env.items()).encode(),
            stdin=stdin.encode(errors="replace"),
            seconds=seconds,
        )
        done = await runner.session.ask(request)
        if len(done.stderr) > SHOWN_CHARS:  # The daemon cut its start, perhaps through a secret.
            done = msgspec.structs.replace(done, stderr=runner.redactor.text(done.stderr)[-SHOWN_CHARS:])
        return done

    async def check(self, runner: Runner, argv: tuple[str, ...], stdin: str, env: Mapping[str, str]) -> CommandResult:
        """For `custom` graders."""
        if runner.interrupted:
            raise Missing("the run was interrupted")
        try:
            done = await self.run(runner, argv, stdin, CUSTOM_SECONDS, env)
        except (InputError, ConnectionLost, ActorDied) as error:
            raise Missing(str(error)) from None
        if done.ended == "withdrawn":
            raise Missing("the run was interrupted")
        output = done.stdout.decode(errors="replace") + done.stderr
        return CommandResult(argv=argv, exit_code=done.exit_code, output=output)


class CommandTarget(Target):
    def __init__(self, suite: Suite, argv: tuple[str, ...]) -> None:
        if shutil.which(argv[0]) is None:
            raise InputError(
                f"{suite.file}: `target.command`: the program `{argv[0]}` is not found, or not executable. "
                "It runs in the current directory, with no shell"
            )
        self.name = shlex.join(argv)
        self._argv = argv
        self._caller = Caller()

    async def answer(self, runner: Runner, case: SuiteCase, scheme: Scheme, repeat: int, attempt: int) -> Answer:
        seconds = case.settings.timeout or TIMEOUT_SECONDS
        try:
            done = await self._caller.run(runner, self._argv, case.settings.input, seconds, {})
        except (ConnectionLost, ActorDied) as error:
            return Answer("error", reason=str(error))
        text = done.stdout.decode("utf-8-sig", errors="replace")
        if done.ended == "withdrawn":
            return Answer("error", text, "the run was interrupted", done.seconds)
        if done.ended == "timeout":
            return Answer("timeout", text, f"no answer in {seconds:g} s", done.seconds)
        if done.ended:
            start = runner.redactor.text(text, SHOWN_CHARS)
            return Answer("crashed", start, f"its output is over {MAX_OUTPUT_BYTES // 2**20} MiB", done.seconds)
        if done.exit_code:
            return Answer("crashed", text, f"exited with {done.exit_code}\n{done.stderr}".strip(), done.seconds)
        return Answer("answered", text, None, done.seconds)


class ModelTarget(Target):
    def __init__(self, suite: Suite, model: str, config: Config) -> None:
        table = suite.settings.target
        self.name = model
        self._base_url, self._key = find_endpoint(config, model, "the target")
        self.secrets = {"MODEL_API_KEY": self._key} if self._key else {}
        self._system = [{"role": "system", "content": table.system}] if table.system else []
        options = {"temperature": table.temperature, "max_tokens": table.max_tokens}
        self._options = {name: value for name, value in options.items() if value is not None}
        self._prices = config.budget.prices
        self._apis: dict[float, ModelApi] = {}  # By timeout.
        self._failures = 0

    async def prepare(self, runner: Runner, suite_run_id: str) -> None:
        if await trio.to_thread.run_sync(price, Usage(), [self.name], self._prices) is None:
            note(f"The cost of {self.name} is unknown, so only the number of cases bounds it (set [budget.prices])")

    async def answer(self, runner: Runner, case: SuiteCase, scheme: Scheme, repeat: int, attempt: int) -> Answer:
        from protocol.model_api import ModelApi

        seconds, started = case.settings.timeout or TIMEOUT_SECONDS, time.monotonic()
        if seconds not in self._apis:
            self._apis[seconds] = ModelApi(self._base_url, self._key, timeout=seconds, retry_timeouts=False)
        messages = [*self._system, {"role": "user", "content": case.settings.input}]
        with runner.interruptible():
            try:
                reply = await self._apis[seconds].chat(self.name, messages, **self._options)
            except ModelApiError as error:
                self._failures += error.error_class in ("transport", "quota")
                if error.error_class in ("auth", "setup") or self._failures >= FAILURES_IN_A_ROW:
                    runner.stop(f"the target gave no answer: {error}")
                outcome: Outcome = "timeout" if error.error_class == "timeout" else "error"
                return Answer(outcome, reason=str(error), seconds=time.monotonic() - started)
            self._failures = 0
            cost = price(reply.usage, (reply.model, self.name), self._prices) if reply.usage else None
            return Answer(
                "answered", reply.text, None, time.monotonic() - started, reply.usage, cost.usd if cost else None
            )
        return Answer("error", reason="the run was interrupted")
