"""Gets one graded trial: pays for an answer, grades it, stores it, and retries an error on the record."""

import functools
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress

import trio
from msgspec.structs import replace

from cli.budget import Account, Budget
from cli.client import Client, ConnectionLost, DaemonGone, offer_files
from cli.engine.events import Note, OnEvent, Progress, Running, Scored
from cli.engine.pace import Pace
from cli.engine.vetting import JudgeVetting
from cli.engine.waiting import Waits
from cli.formats.case import Case
from cli.grading.grade import Grading
from cli.grading.graders.base import Evidence
from cli.grading.labels.file import label_key
from cli.grading.simulated_user import user_reply
from cli.planning.direct_targets import DirectAnswer, DirectTarget
from cli.planning.experiment import Experiment, Task
from cli.text import ON_EXTRA_USAGE, money, one_line
from protocol.errors import LASTING, ActorDied, DaemonError, InputError, Missing, ModelApiError
from protocol.files.trees import File
from protocol.messages.history import GetChanges, GetRun, SaveTrials
from protocol.messages.runs import CommandResult, Inspect, Probes, RunTrial, TrialResult, UserReply, WorkspaceSpec
from protocol.records import MAX_KEPT_TEXT_BYTES, MAX_SUMMARY_BYTES, Detail, Run, Trial, new_id, with_run
from protocol.reports.suites import MAX_KEPT_BYTES
from protocol.secrets.redaction import Redactor, head_and_tail
from protocol.system.proxies import index_secrets, network_settings

GRACE_SECONDS = 3
LOST_RUN_SECONDS = 60
SAVE_ANSWERS_SECONDS = 0.2
MESSAGE_FILE = ".final-message"


class TrialRunner:
    def __init__(self, experiment: Experiment, client: Client, budget: Budget, on_event: OnEvent) -> None:
        self.client = client
        self.on_event = on_event
        self.budget = budget
        self.budget.on_charge = self._on_charge
        self.pace = Pace(experiment.concurrency, is_served_locally=experiment.is_served_locally)
        self.stopped: str | None = None  # Why no further trial starts.
        self.is_capped = False  # It stopped for want of money.
        self.judge_vetting = JudgeVetting(client, experiment.judge, reuses=experiment.reuses)
        self._judge = experiment.judge
        self._waits = Waits(on_event, is_watched=experiment.is_watched)
        self._redactor = Redactor(
            {**index_secrets(network_settings()), **experiment.secrets, **(self._judge.secrets if self._judge else {})}
        )
        self._interrupted = False
        self._own_work: set[trio.CancelScope] = set()
        self._unsaved: list[Trial] = []
        self._done = self._errors = self._under_way = 0
        self._waiting: dict[int, int] = {}  # By comparison, the trials that it wants and has not begun.
        if self._judge:
            self._judge.redactor, self._judge.on_run = self._redactor, self._waits.note
            self._judge.usage_limit_seconds = self._waits.usage_limit_seconds
        for trial in experiment.earlier:
            if trial.score is not None and trial.spent_usd:
                self.budget.trial_costs[trial.target].add(trial.spent_usd)

    @asynccontextmanager
    async def running(self, interrupt: trio.Event | None) -> AsyncIterator[None]:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._end_trials_on, trio.Event() if interrupt is None else interrupt)
            nursery.start_soon(self.pace.watch_machine)
            finished = trio.Event()
            async with trio.open_nursery() as saving:
                saving.start_soon(self._save_answers, finished)
                yield
                finished.set()
            nursery.cancel_scope.cancel()

    def stop(self, reason: str) -> None:
        self.stopped = self.stopped or self._redactor.text(reason)

    def redacted(self, text: str) -> str:
        return self._redactor.text(text, 500)

    def stop_if_out_of_money(self) -> None:
        if self.budget.exhausted:
            self.is_capped = True
            self.stop(f"the cost cap of {money(self.budget.cap_usd)} was reached")

    def expect(self, comparison: int, trials: int) -> None:
        self._waiting[comparison] = trials
        self._tell_progress()

    def begin(self, comparison: int, trials: int) -> None:
        self._under_way += trials
        self.expect(comparison, max(0, self._waiting.get(comparison, 0) - trials))

    async def get_trial(
        self,
        task: Task,
        number: int,
        earlier: Trial | None,
        account: Account,
        record: Callable[[Trial], None],
        is_wanted: Callable[[], bool],
    ) -> Trial | None:
        """The last attempt, scored or not, after which the caller's place is given back. `record` hears of each."""
        trial, attempts = earlier, 0
        self.on_event(Running(task.template.measurement, +1))
        try:
            if trial and trial.ungraded and not self.stopped:
                record(trial := await self._grade_stored(task, trial, account))
            while task.source and attempts < task.attempts and is_wanted() and _needs_attempt(task, trial, attempts):
                if attempts and trial and not task.outline:
                    name = f"{trial.skill}/{trial.case}/{trial.arm}/{number}"
                    self.on_event(Note(f"retrying {name}: {one_line(trial.reason or '', 200)}"))
                if attempts and self.pace.running > self.pace.limit:  # The error has lowered the limit.
                    self.pace.leave_place()
                    await self.pace.take_place()
                    if not is_wanted():
                        break
                attempts += 1
                trial = await self._attempt(task, task.source, number, trial, account, record) or trial
                self.stop_if_out_of_money()
        except (DaemonError, InputError) as error:
            self.stop(str(error))
        finally:
            self.budget.close(account, is_typical=bool(attempts and trial and trial.score is not None))
            self.pace.leave_place()
            self.on_event(Running(task.template.measurement, -1))
        if trial and trial.score is not None:
            self.on_event(Scored(trial))
        self._done += bool(trial and (trial.score is not None or task.outline))
        self._under_way -= 1
        self._tell_progress()
        return trial

    async def _attempt(
        self,
        task: Task,
        source: RunTrial | DirectTarget,
        number: int,
        earlier: Trial | None,
        account: Account,
        record: Callable[[Trial], None],
    ) -> Trial | None:
        attempt, crashes = (earlier.attempt + 1, earlier.crashes) if earlier else (1, 0)
        trial = replace(task.template, trial=number, attempt=attempt, crashes=crashes, run_id=new_id())
        if isinstance(source, RunTrial):
            request = replace(
                source,
                name=f"{source.name}/{number}",
                trial=trial,
                shared_cap=self.budget.shared_cap,
                usage_limit_seconds=self._waits.usage_limit_seconds,
            )
            result = await self._run_agent(request, task.case, account)
        else:
            result = await self._ask_directly(source, task, trial, account)
        if result is None:
            return None
        run, detail = result.run, result.detail
        record(trial := _with_output(task, result.trial, detail))
        # On a shared loopback, a case's `setup` may fail only because another trial has its port.
        may_pass = run.error_class == "setup" and task.case.setup and self.pace.loopback.is_crowded
        if run.error_class in LASTING and not may_pass:
            what = "was refused by its model API" if run.error_class == "auth" else "cannot run"
            self.stop(f"the target {trial.target} {what}: {trial.reason}")
        elif run.on_extra_usage and isinstance(source, RunTrial) and source.agent.stops_at_extra_usage:
            self.stop(f"the target {trial.target} is {ON_EXTRA_USAGE}")
        elif outage := self._waits.reason_to_stop(run, trial.target):
            self.stop(outage)
        elif not self.stopped:
            with self._interruptible():
                await self._waits.sit_out(run)
        if trial.ungraded:  # Even with no findings: only now is the raw message at hand.
            evidence = Evidence(task.case.prompt, run, detail, result.findings, account, result.raw_final)
            record(trial := await self._grade(task, trial, evidence))
        elif task.outline:
            await self._save(trial)
        if trial.ungraded and task.workspace and result.findings is None and not self.stopped:
            record(trial := await self._grade_stored(task, trial, account))
        self._errors += trial.score is None and not (self._interrupted or (task.outline and trial.ungraded))
        return trial

    async def _run_agent(self, request: RunTrial, case: Case, account: Account) -> TrialResult | None:
        """It is paid for as it goes. None if it never began."""
        before, began, for_user = account.spent_usd, trio.current_time(), Account(self.budget, account.kind)

        def charge_up_to(run: Run) -> None:
            if run.cost_usd is not None or run.spent_usd:
                account.charge(before + run.spent_usd - account.spent_usd)
            self._waits.note(run)
            self.pace.heed_limits(run, began)
            if run.unanswered:
                answering.start_soon(self._play_user, case, run, for_user)

        outcome: TrialResult | DaemonError | InputError
        try:
            async with trio.open_nursery() as answering:
                try:
                    outcome = await self.client.ask(request, charge_up_to)
                except (DaemonError, InputError) as error:  # Raised outside, so that it is not in a group.
                    outcome = error
                answering.cancel_scope.relative_deadline = GRACE_SECONDS
            if isinstance(outcome, DaemonGone | InputError):
                raise outcome
            result = await self._result_from_store(request, outcome) if isinstance(outcome, DaemonError) else outcome
        finally:
            self._waits.forget(request.trial.run_id)
        if result:
            charge_up_to(result.run)
            self.pace.learn_from(request.trial, result.run, began)
        account.take_over(for_user)
        if result and for_user.charges:
            result = replace(result, trial=result.trial.with_judge_charges(for_user.charges))
            await self._save(result.trial)
        return result

    async def _play_user(self, case: Case, run: Run, account: Account) -> None:
        assert self._judge and case.user
        text = failure = None
        try:
            text = await user_reply(self._judge, case.user, case.prompt, run.unanswered, account)
        except (Missing, ModelApiError) as error:  # It has been retried. More trials would be paid for in vain.
            failure = self.redacted(str(error))
            self.stop_if_out_of_money()
            self.stop(f"the simulated user did not answer: {failure}")
        with suppress(DaemonError):  # The trial has ended with the connection.
            await self.client.ask(
                UserReply(run_id=run.run_id, text=text, failure=failure, shared_cap=self.budget.shared_cap)
            )

    async def _result_from_store(self, request: RunTrial, lost: DaemonError) -> TrialResult | None:
        with trio.move_on_after(LOST_RUN_SECONDS):
            with suppress(InputError):
                while (stored := await self.client.ask(GetRun(request.trial.run_id))).run.outcome == "running":  # noqa: ASYNC110
                    await trio.sleep(0.05)
                return TrialResult(run=stored.run, trial=with_run(request.trial, stored.run), detail=stored.detail)
            if isinstance(lost, ConnectionLost | ActorDied):
                return None
        raise lost

    async def _ask_directly(self, target: DirectTarget, task: Task, trial: Trial, account: Account) -> TrialResult:
        started_at = time.time()
        clock = time.monotonic()
        answer = DirectAnswer("cancelled", "", "the run was interrupted")
        with self._interruptible():
            answer = await target.answer(task.case, self._redactor)
        account.charge(answer.cost_usd)
        run = Run(
            run_id=trial.run_id,
            name="",
            started_at=started_at,
            wall_seconds=time.monotonic() - clock,
            outcome=answer.outcome,
            reason=answer.reason and head_and_tail(self._redactor.text(answer.reason), MAX_SUMMARY_BYTES),
            error_class=answer.error_class,
            usage=answer.usage,
            cost_usd=answer.cost_usd,
        )
        final = head_and_tail(self._redactor.text(answer.text), MAX_KEPT_TEXT_BYTES)
        detail = Detail(final=final, final_intact=final == answer.text)
        return TrialResult(run=run, trial=with_run(trial, run), detail=detail, raw_final=answer.text)

    async def _grade_stored(self, task: Task, trial: Trial, account: Account) -> Trial:
        """From what was kept of it. Grades that still hold are not paid for again."""
        run, findings = Run(run_id=trial.run_id, name="", started_at=trial.started_at), None
        detail: Detail | None = Detail(final=trial.output, final_intact=trial.output_intact)
        if trial.adapter:
            stored = await self.client.ask(GetRun(trial.run_id))
            run, detail = stored.run, stored.detail
        if task.workspace and task.graders.needs_workspace(trial):
            try:
                request = Inspect(workspace=task.workspace, probes=task.graders.probes, run_id=trial.run_id)
                findings = await self.client.ask(request)
            except DaemonError as error:
                self.stop(f"a kept workspace could not be rebuilt: {self._redactor.text(str(error), 500)}")
                return trial
        if findings:
            trial = replace(trial, refused_hosts=tuple(sorted({*trial.refused_hosts, *findings.refused_hosts})))
        evidence = Evidence(task.case.prompt, run, detail, findings, account)
        return await self._grade(task, _with_output(task, trial, detail), evidence)

    async def _grade(self, task: Task, trial: Trial, evidence: Evidence) -> Trial:
        evidence.judge, evidence.skill_loaded, evidence.redactor = self._judge, trial.skill_loaded, self._redactor
        evidence.shell, evidence.kept_files = task.shell, functools.partial(self.client.ask, GetChanges(trial.run_id))
        if task.workspace and not task.shell:
            evidence.shell = functools.partial(self._run_in_sandbox, task.workspace)
        grading = Grading(task.graders, trial, evidence)
        with self._interruptible():
            await grading.run(self._save)
        if grading.judge_failure:  # It has been retried. More answers would only pile up ungraded.
            self.stop(f"the judge gave no verdict: {grading.judge_failure}")
        self.stop_if_out_of_money()
        await self._save(graded := grading.result())
        return graded

    async def _run_in_sandbox(
        self, spec: WorkspaceSpec, argv: tuple[str, ...], stdin: str, env: Mapping[str, str]
    ) -> CommandResult:
        """A case's own command never runs outside one. It gets the case's files as they were before the agent."""
        message = {MESSAGE_FILE: File(stdin.encode(errors="replace"))}
        request = Inspect(
            workspace=replace(spec, env={**spec.env, **env}),
            probes=Probes(commands=(("/bin/sh", "-c", f'exec "$@" < {MESSAGE_FILE}', "sh", *argv),)),
            overlay=offer_files(self.client, message),
        )
        try:
            findings = await self.client.ask(request)
        except DaemonError as error:
            raise Missing(f"the command could not be run: {error}") from None
        assert findings is not None  # Only a stored run can have expired.
        return findings.commands[0]

    async def _save(self, trial: Trial) -> None:
        if trial.adapter:
            await self.client.ask(SaveTrials((trial,)))
        else:
            self._unsaved.append(trial)

    async def _save_answers(self, finished: trio.Event) -> None:
        """A command or a model can answer in a millisecond, so those answers are stored in batches."""
        while not finished.is_set() or self._unsaved:
            with trio.move_on_after(SAVE_ANSWERS_SECONDS):
                await finished.wait()
            batch, self._unsaved = tuple(self._unsaved), []
            try:
                if batch:
                    await self.client.ask(SaveTrials(batch))
            except DaemonError as error:
                self.stop(f"the answers cannot be stored: {error}")

    async def _end_trials_on(self, interrupt: trio.Event) -> None:
        await interrupt.wait()
        self._interrupted = True
        self.stop("the run was interrupted")
        self.client.withdraw_runs()
        for scope in self._own_work:
            scope.relative_deadline = GRACE_SECONDS

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        """For work in this process, which gets a moment to finish after an interruption."""
        with trio.move_on_after(GRACE_SECONDS if self._interrupted else float("inf")) as scope:
            self._own_work.add(scope)
            try:
                yield
            finally:
                self._own_work.discard(scope)

    def _on_charge(self) -> None:
        if self.budget.is_overdrawn:
            self.stop_if_out_of_money()
            self.client.withdraw_runs()
        self._tell_progress()

    def _tell_progress(self) -> None:
        expected = self._done + self._under_way + sum(self._waiting.values())
        self.on_event(Progress(self._done, expected, self._errors, self.budget.spent_usd, self.budget.cap_usd))


def _needs_attempt(task: Task, trial: Trial | None, made: int) -> bool:
    """A wrong answer is never retried: that would flatter the score."""
    if trial is None:
        return True
    if trial.ungraded:  # The run was sound. Only if its evidence has since been lost would another do better.
        return not made and not task.outline
    return trial.score is None or (bool(made and task.outline) and trial.outcome != "completed")


def _with_output(task: Task, trial: Trial, detail: Detail | None) -> Trial:
    """A plain suite's report shows each output, and knows it by a key under which a person can label it."""
    if task.outline is None or detail is None:
        return trial
    output, prompt, expected = head_and_tail(detail.final, MAX_KEPT_BYTES), task.case.prompt, task.outline.expected
    keys = (label_key(c.question, prompt, expected, detail.final) if c.question else None for c in task.outline.checks)
    intact = detail.final_intact and output == detail.final
    return replace(trial, output=output, output_intact=intact, label_keys=tuple(keys))
