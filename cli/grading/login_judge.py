"""A judge on an agent's own login. The daemon runs that program as it runs a trial, with no tools and no files."""

import trio
from msgspec.structs import replace

from cli.budget import Account
from cli.client import Client, offer_files
from cli.grading.judge import Judge, JudgeReply, Schema
from cli.text import ON_EXTRA_USAGE, usage_limit
from protocol.adapters import ADAPTERS
from protocol.errors import OUTAGES, DaemonError, InputError, Missing, ModelApiError
from protocol.messages.runs import Agent, Caps, Isolation, Prepare, Probes, RunTrial, WorkspaceSpec
from protocol.messages.treatments import Treatment
from protocol.models.questions import Question
from protocol.records import Run, Trial, new_id

MOST_TURNS = 3  # An agent asks its model to go on after an answer that is empty or cut off.
FIRST_WAIT_SECONDS = 5


class LoginJudge(Judge):
    def __init__(self, name: str, agent: Agent, isolation: Isolation, backend: str) -> None:
        target = agent.target
        secrets = {f"JUDGE_{variable}": value for variable, value in agent.secrets.items()}
        super().__init__(name, target.base_url or f"the login of {target.adapter}", secrets)
        self._agent, self._isolation, self._backend = agent, isolation, backend
        self._is_charged = False  # For extra usage, which the user has not allowed.

    async def connect(self, client: Client) -> None:
        self._client = client
        self._ready = await client.ask(Prepare(self._isolation, self._backend, self._agent))

    async def _send(self, question: Question, schema: Schema | None, account: Account) -> JudgeReply:
        """It gets no schema: Claude Code would turn that into a tool, and ask twice."""
        for attempt in range(self.retries + 1):
            if self._is_charged:
                raise ModelApiError(f"{self.model} is {ON_EXTRA_USAGE}", "setup")
            try:
                run, final = await self._run(question, account)
            except (DaemonError, InputError) as error:
                raise ModelApiError(f"{self.model} cannot be run: {error}", "setup") from None
            if run.outcome == "success":
                return JudgeReply(final)
            if run.error_class == "refusal" or run.outcome == "turn_cap":
                return JudgeReply(lack="refusals" if run.error_class else "empty or cut off")
            if run.outcome == "cancelled" and not run.error_class:
                raise Missing(run.reason or "the run was interrupted")
            error_class = "timeout" if run.outcome == "timed_out" else run.error_class or "transport"
            if error_class not in OUTAGES or run.gave_up or run.resets_at or attempt == self.retries:
                break
            await trio.sleep(FIRST_WAIT_SECONDS * 2**attempt)
            if not account.has_money:
                raise Missing("the cost cap was reached")
        if run.resets_at:
            raise ModelApiError(f"{self.model} is at {usage_limit(run.resets_at)}", error_class)
        raise ModelApiError(f"{self.model}: {run.reason}", error_class)

    async def _run(self, question: Question, account: Account) -> tuple[Run, str]:
        before = account.spent_usd

        def charge_up_to(run: Run) -> None:
            account.charge(before + run.spent_usd - account.spent_usd)
            self.on_run(run)

        request = replace(self._request(question), shared_cap=account.budget.shared_cap)
        result = await self._client.ask(request, charge_up_to)
        self._is_charged |= result.run.on_extra_usage and self._agent.stops_at_extra_usage
        charge_up_to(result.run)
        if result.run.cost_usd is None and result.run.turns:
            account.charge(None)
        return result.run, result.raw_final or (result.detail.final if result.detail else "")

    def _request(self, question: Question) -> RunTrial:
        target, nothing = self._agent.target, offer_files(self._client, {})
        recipe = ADAPTERS[target.adapter].judge
        assert recipe and target.model
        asking = recipe(question, target.model)
        target = replace(target, args=asking.args, env=target.env | asking.env)
        return RunTrial(
            kind="judge",
            name=f"judge/{self.model}",
            trial=Trial(
                suite_run_id="",
                case="",
                run_id=new_id(),
                adapter=target.adapter,
                model=target.model,
                agent_version=self._ready.agent_version,
            ),
            agent=replace(self._agent, target=target),
            prompt=asking.prompt,
            caps=Caps(seconds=self.timeout, turns=MOST_TURNS),
            workspace=WorkspaceSpec(
                isolation=self._isolation,
                backend=self._ready.sandbox,
                scaffold=offer_files(self._client, asking.files),
                fixtures=nothing,
                checks=nothing,
                seconds=self.timeout,
            ),
            probes=Probes(),
            skips_queue=question.holds_up_a_trial,
            usage_limit_seconds=self.usage_limit_seconds,
            treatment=Treatment(catalog=nothing),
        )
